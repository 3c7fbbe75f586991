"""The user's package caches, as a sandbox shows them. Nothing that a command does changes one.

Each place here holds packages alone. The credentials lie beside it, as in ~/.cargo/credentials.toml, and stay hidden.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from string import Template
from xml.etree.ElementTree import ParseError

from remit.runtime.sandbox import cache_settings, toolchains
from remit.runtime.sandbox.mounts import Mount, Surroundings, repository
from remit.workspaces.jails.base import Jail
from remit.workspaces.repositories import is_plain


@dataclass(frozen=True)
class _Cache:
    places: Sequence[str]
    # Without overlays, these parts are shown read-only, and the tool puts its locks beside them.
    parts: Sequence[str] = ()
    downloads: bool = True  # whether the tool fails if it must add to a read-only cache
    read_only: bool = True  # whether a read-only one is of any use


def _usual(name: str) -> tuple[str, ...]:
    return f"$XDG_CACHE_HOME/{name}", f"~/Library/Caches/{name}"


_GRADLE_MODULES = "$GRADLE_USER_HOME/caches/modules-2"
_GRADLE_SHARED = Path("/var/tmp/gradle")
_CACHES = (
    _Cache(["$CARGO_HOME/registry", "$CARGO_HOME/git"]),
    _Cache(["$npm_config_cache/_cacache", "$npm_config_cache/_npx"]),
    _Cache(["$npm_config_store_dir", "$PNPM_HOME/store", "~/Library/pnpm/store"], ["v*/files", "v*/index"]),
    _Cache(["$PNPM_HOME/.tools", "~/Library/pnpm/.tools", "$COREPACK_HOME"], downloads=False),
    _Cache(_usual("pnpm"), ["metadata*"]),
    _Cache(["$YARN_CACHE_FOLDER", *_usual("yarn"), "~/Library/Caches/Yarn"]),
    _Cache(["$YARN_GLOBAL_FOLDER/cache"], downloads=False),  # Plug'n'Play runs packages from here
    _Cache(["$PIP_CACHE_DIR", *_usual("pip")], downloads=False),
    _Cache(["$UV_CACHE_DIR"], ["archive-v*", "wheels-v*", "simple-v*", "sdists-v*/pypi", "sdists-v*/index"]),
    _Cache(["$UV_PYTHON_INSTALL_DIR"], ["*python*", "pypy*"], downloads=False),
    _Cache([*_usual("pypoetry/virtualenvs"), "$XDG_DATA_HOME/virtualenvs"], downloads=False),
    _Cache(["$GOMODCACHE"]),
    _Cache(["$GOCACHE", *_usual("go-build")], read_only=False),
    _Cache(["$maven_repository", "~/.m2/wrapper"]),
    _Cache([_GRADLE_MODULES]),
    _Cache(["$GRADLE_USER_HOME/wrapper/dists"], ["*/*/*.ok", "*/*/*/"], downloads=False),
    _Cache(["$GRADLE_USER_HOME/jdks"], ["*/"], downloads=False),
    _Cache(["$PLAYWRIGHT_BROWSERS_PATH", *_usual("ms-playwright")], downloads=False),
)
# The variables that move a cache, which commands get too, and what each stands for when it isn't set.
_VARIABLES = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_DATA_HOME": "~/.local/share",
    "CARGO_HOME": "~/.cargo",
    "npm_config_cache": "~/.npm",
    "npm_config_store_dir": "~/.pnpm-store",
    "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
    "COREPACK_HOME": "$XDG_CACHE_HOME/node/corepack",
    "YARN_CACHE_FOLDER": "",
    "YARN_GLOBAL_FOLDER": "~/.yarn/berry",
    "PIP_CACHE_DIR": "",
    "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
    "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
    "GOPATH": "~/go",
    "GOMODCACHE": "$GOPATH/pkg/mod",
    "GOCACHE": "",
    "GRADLE_USER_HOME": "~/.gradle",
    "PLAYWRIGHT_BROWSERS_PATH": "",
}
# Clones of git dependencies. The address that one came from may hold a login.
_CLONES = {
    "$CARGO_HOME/git": ("db/*", "checkouts/*/*/.git"),
    "$GOMODCACHE": ("cache/vcs/*",),
    "$UV_CACHE_DIR": ("git-v*/db/*/.git", "git-v*/checkouts/*/*/.git"),
}
# Or each would ask its registry first, and fail or wait.
_OFFLINE = {"CARGO_NET_OFFLINE": "true", "npm_config_offline": "true", "UV_OFFLINE": "1", "GOPROXY": "off"}
_PNPM_SETTINGS = ("~/.config/pnpm/rc", "~/Library/Preferences/pnpm/rc")
_GO_SETTINGS = ("~/.config/go/env", "~/Library/Application Support/go/env")
_MAVEN_SETTINGS, _MAVEN_START = "~/.m2/settings.xml", "~/.mavenrc"


def show(outside: Surroundings, kind: type[Jail], *, network: bool) -> dict[str, str]:
    """Add them to what a command sees. Returns the variables that lead tools to them."""
    env = moved()
    places, mounts = _Places(outside.folder, env), []
    if gradle := places.existing("$GRADLE_USER_HOME"):  # Java ignores HOME, which srt moves
        env["GRADLE_USER_HOME"] = str(gradle)
    for cache in _CACHES:
        for path in dict.fromkeys(filter(None, map(places.existing, cache.places))):
            if kind.lends(path):
                mounts.append(Mount(path, "lend"))
            elif cache.places == [_GRADLE_MODULES]:  # Gradle has a variable for a cache that it can't lock
                env["GRADLE_RO_DEP_CACHE"] = str(_GRADLE_SHARED)
                mounts.append(Mount(_GRADLE_SHARED / path.name, "read", source=path))
            elif cache.read_only and not (network and cache.downloads):  # or an empty one serves it better
                parts = [each for part in cache.parts for each in path.glob(part)] if cache.parts else [path]
                mounts += [Mount(each, "read") for each in parts]
    outside.add([*mounts, *_settings(places, outside, offline=not network)])
    outside.add(list(_without_logins(places, outside)))
    # The folders around them are there for the tools' locks and logs.
    around = {_GRADLE_SHARED if name == "GRADLE_RO_DEP_CACHE" else places.find(f"${name}") for name in env}
    outside.fresh += (path for path in around if path and not outside.shows(path))
    return env | ({} if network else _OFFLINE)


def moved() -> dict[str, str]:
    """Where the user's environment or settings put caches."""
    npm = cache_settings.pairs("\n".join(_text(Path(file)) for file in (*_PNPM_SETTINGS, "~/.npmrc")))
    found = {"npm_config_cache": npm.get("cache"), "npm_config_store_dir": npm.get("store-dir")}
    for file in _GO_SETTINGS:
        found |= cache_settings.pairs(_text(Path(file)))
    given = {name: os.environ.get(name) or os.environ.get(name.upper()) or found.get(name) for name in _VARIABLES}
    return {name: str(Path(at).expanduser()) for name, at in given.items() if at and at.startswith(("/", "~/"))}


class _Places:
    def __init__(self, folder: Path, moved: Mapping[str, str]) -> None:
        self._folder, self._home = folder, Path.home().resolve()
        own = re.search(r"<localRepository>\s*(.*?)\s*<", _kept(Path(_MAVEN_SETTINGS), cache_settings.maven))
        self._values = {"maven_repository": own[1].replace("${user.home}", "~") if own else "~/.m2/repository"}
        for name, default in _VARIABLES.items():
            value = moved.get(name, "").split(os.pathsep)[0] or Template(default).substitute(self._values)
            self._values[name] = value

    def _name(self, place: str) -> str:
        name = Template(place).substitute(self._values)
        return f"{self._home}{name[1:]}" if name.startswith("~/") else name

    def existing(self, place: str, *, as_folder: bool = True) -> Path | None:
        return self.find(place) if os.access(self._name(place) + "/" * as_folder, os.R_OK) else None

    def find(self, place: str) -> Path | None:
        """Never one that agents could have chosen, or that holds the user's other files."""
        path = Path(self._name(place))
        with contextlib.suppress(OSError, RuntimeError):
            holds_more = any(each.is_relative_to(path.resolve()) for each in (self._home, self._folder))
            if path.is_absolute() and not (holds_more or toolchains.leads_into(path, self._folder)):
                return path if os.access(path, os.R_OK) or not path.exists() else None
        return None


def _settings(places: _Places, outside: Surroundings, *, offline: bool) -> Iterator[Mount]:
    files: dict[str, Callable[[str], str]] = {
        "~/.npmrc": cache_settings.npm,
        **dict.fromkeys(["$CARGO_HOME/config.toml", "$CARGO_HOME/config"], cache_settings.cargo),
        **dict.fromkeys(["$CARGO_HOME/credentials.toml", "$CARGO_HOME/credentials"], lambda _: ""),  # it may be in /usr
        **dict.fromkeys(_GO_SETTINGS, cache_settings.go),
        _MAVEN_SETTINGS: partial(cache_settings.maven, offline=offline),
    }
    made: list[str] = []  # those that it gets even if the user has none
    if places.existing("~/.m2"):  # Java ignores HOME, which srt moves
        files[_MAVEN_START] = lambda _: 'MAVEN_OPTS="$MAVEN_OPTS -Duser.home=$HOME"\n'
        made += (_MAVEN_SETTINGS, _MAVEN_START)
    if store := places.existing("$PNPM_HOME/store"):  # pnpm would pass over one that is on another mount
        files[_PNPM_SETTINGS[0]] = lambda _: f"store-dir={store}\n"
        made.append(_PNPM_SETTINGS[0])
    for place, keep in files.items():
        path = places.find(place) if place in made else places.existing(place, as_folder=False)
        if path and not any(map(path.is_relative_to, outside.named)):
            text = _kept(path, keep)
            if is_plain(path) if outside.shows(path) else text:
                yield Mount(path, "replace", text.encode())


def _without_logins(places: _Places, outside: Surroundings) -> Iterator[Mount]:
    for place, patterns in _CLONES.items():
        if top := places.existing(place):
            for clone in (each for pattern in patterns for each in top.glob(pattern) if outside.shows(each)):
                cleaned = (each for each in repository(clone.resolve(), top.resolve()) if each.kind == "replace")
                yield from (replace(each, path=top / each.path.relative_to(top.resolve())) for each in cleaned)


def _kept(path: Path, keep: Callable[[str], str]) -> str:
    try:
        return keep(_text(path))
    except (ValueError, ParseError):  # its tool can't read it either
        return ""


def _text(path: Path) -> str:
    with contextlib.suppress(OSError), path.expanduser().open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(1 << 20)
    return ""
