"""What a sandbox shows of package managers' own settings files.

A cache is looked up by its registry's address, so a tool needs that much. Only known keys are kept, and no logins.
"""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree import ElementTree

# A password may hold a slash, unlike a port's number. A query often holds a token.
_LOGIN = re.compile(r"""(?<=://)(?:[^/\s]+|[^/:\s]*:(?!\d+/)[^\s,|<"]*)@|\?[\w-]+=[^\s,|<"']*""")
_LINE = re.compile(r"(?m)^[ \t]*([\w@:.-]+)[ \t]*=[ \t]*(.*?)\s*$")
_NPM = re.compile(r"(@[\w.-]+:)?registry|cache|store-dir|legacy-peer-deps|ignore-scripts")
_GO = re.compile(r"GO(PATH|MODCACHE|PRIVATE|NOSUMDB|NOPROXY|SUMDB|PROXY|TOOLCHAIN)")
_CARGO = re.compile(r"source\..+\.(replace-with|registry|local-registry|directory)|registries\..+\.index|alias\..+")
_MAVEN = {
    "settings": ("localRepository", "mirrors", "profiles", "activeProfiles"),
    "profile": ("id", "activation", "repositories", "pluginRepositories"),
    "mirror": ("id", "mirrorOf", "url"),
}


def pairs(text: str) -> dict[str, str]:
    return dict(_LINE.findall(text))


def npm(text: str) -> str:
    return _lines(text, _NPM)


def go(text: str) -> str:
    return _lines(text, _GO)


def _lines(text: str, kept: re.Pattern[str]) -> str:
    # npm refuses a file that names a variable which isn't set.
    lines = (f"{key}={value}\n" for key, value in pairs(text).items() if kept.fullmatch(key) and "${" not in value)
    return _LOGIN.sub("", "".join(lines))


def cargo(text: str) -> str:
    kept = ((keys, value) for keys, value in _leaves(tomllib.loads(text)) if _CARGO.fullmatch(".".join(keys)))
    lines = (f"{'.'.join(map(_toml, keys))} = {_toml(value)}\n" for keys, value in kept)
    return _LOGIN.sub("", "".join(lines))


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _leaves(table: Mapping[str, Any], *above: str) -> Iterator[tuple[tuple[str, ...], object]]:
    for key, value in table.items():
        yield from _leaves(value, *above, key) if isinstance(value, dict) else [((*above, key), value)]


def maven(text: str, *, offline: bool = False) -> str:
    root = ElementTree.fromstring(text or "<settings/>")
    for element in root.iter():
        element.tag, element.attrib = element.tag.rpartition("}")[2], {}
    for element in list(root.iter()):
        if element.tag in _MAVEN:
            element[:] = [each for each in element if each.tag in _MAVEN[element.tag]]
    if offline:
        ElementTree.SubElement(root, "offline").text = "true"
    return _LOGIN.sub("", ElementTree.tostring(root, encoding="unicode"))
