"""What a sandbox shows of the machine: the system, and enough of each installation on PATH for it to run."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
# Named one by one, since /etc also holds keys and services' passwords, which a worker may be able to read.
_ETC = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "os-release", "localtime", "timezone"),
    *("hosts", "resolv.conf", "protocols", "services", "mime.types", "locale.alias", "terminfo", "fonts"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies", "pki/ca-trust"),
    *("pki/tls/certs", "pki/tls/cert.pem", "python3*", "java*", "perl", "R", "texmf", "maven/m2.conf", "maven/logging"),
)
_PROGRAM_FOLDERS = ("bin", "sbin", "shims")
# What lies beside a folder of programs and belongs to them. The rest may be private, as in ~/.cargo and ~/.local.
_BESIDE = (
    *("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "conda-meta", "ssl/cacert.pem", "ssl/cert.pem"),
    *("version", "versions", "installs", "plugins", "pyenv.d", "rbenv.d", "Cellar", "opt"),
)
# And what only some installations have, each known by one of its files: Go, a JDK and Maven.
_KINDS = {
    "pkg/tool": ("pkg", "src", "go.env", "VERSION"),
    "bin/java": ("conf", "jmods", "release", "jre"),
    "bin/m2.conf": ("boot", "conf/logging"),
}
_HOMES = ("JAVA_HOME", "GOROOT", "VIRTUAL_ENV")


@lru_cache(maxsize=1)
def system() -> tuple[Path, ...]:
    found = [Path("/", name) for name in _SYSTEM] + [path for name in _ETC for path in Path("/etc").glob(name)]
    return tuple(path for path in found if path.exists())


def on_path(folder: Path) -> frozenset[Path]:
    """The installations on PATH, apart from those in the working folder, whose links agents can choose."""
    home = Path.home().resolve()
    # In a home folder they are mounted read-only, over the cover on their dot folder.
    hidden = [each for each in _search_path() if home.is_relative_to(folder) and str(each).startswith(f"{home}/.")]
    entries = [each for each in _search_path() if each in hidden or not leads_into(each, folder)]
    named = (Path(os.environ[name], "bin") for name in _HOMES if name in os.environ)
    entries += (each for each in named if each.is_absolute() and not leads_into(each, folder))
    # ~/.cargo/bin holds only stand-ins for what is there.
    return _installed(tuple(entries), home, Path(os.environ.get("RUSTUP_HOME") or home / ".rustup"))


def activated_in(folder: Path) -> list[Path]:
    """What may be virtualenvs of the folder, under any name."""
    return [each.parent for each in _search_path() if leads_into(each, folder)]


def for_virtualenv(environment: Path, folder: Path) -> Iterator[Path]:
    """What it has outside the folder, and the Python that it links to. No other link in there is followed."""
    real = Path(os.path.realpath(environment))
    for link in _chain((real if os.access(real / "pyvenv.cfg", os.R_OK) else environment) / "bin/python"):
        if link.match("bin/python*") and link.parent.resolve().name == "bin" and not leads_into(link, folder):
            yield from _installation(link.parent)


def leads_into(path: Path, folder: Path) -> bool:
    """Whether the way to a path passes through the folder, or through /proc, which can lead anywhere."""
    steps = [each.resolve() for each in (path, *path.parents)]
    return any(step.is_relative_to(folder) or step.is_relative_to("/proc") for step in steps)


def _search_path() -> list[Path]:
    return [Path(entry) for entry in os.get_exec_path() if Path(entry).is_absolute()]


def for_program(program: Path) -> Iterator[Path]:
    for path in _chain(program):
        packages = [parent for parent in path.parents if parent.name == "node_modules"]
        if packages:
            yield packages[-1]
        elif path.parent.name in _PROGRAM_FOLDERS:
            yield from _installation(path.parent)
        else:
            yield path


@lru_cache(maxsize=16)
def _installed(entries: tuple[Path, ...], home: Path, rustup: Path) -> frozenset[Path]:
    found = {rustup} if rustup.is_absolute() and not home.is_relative_to(rustup) else set()
    for entry in entries:
        if entry.is_dir() and not home.is_relative_to(entry.resolve()) and os.access(entry, os.R_OK):
            found.update(_installation(entry))
            if entry.resolve() not in (Path("/usr/bin"), Path("/usr/sbin")):  # thousands of links, all within /usr
                links = [each for each in entry.iterdir() if each.is_symlink() and _is_program(each)]
                found.update(path for link in links for path in for_program(link))
    return frozenset(path for path in found if os.access(path, os.F_OK))


def _installation(programs: Path) -> Iterator[Path]:
    yield programs
    prefix = programs.parent
    if programs.name in _PROGRAM_FOLDERS and prefix not in (Path.home(), Path("/")):
        private = prefix == Path.home() / ".local"
        names = _BESIDE if private else (*_BESIDE, "share", *_own_parts(prefix))
        present = [prefix / name for name in names if os.access(prefix / name, os.F_OK)]
        yield from (path for path in present if path.resolve().is_relative_to(prefix.resolve()))


def _own_parts(prefix: Path) -> Iterator[str]:
    return (name for marker, names in _KINDS.items() if os.access(prefix / marker, os.F_OK) for name in names)


def _chain(path: Path) -> Iterator[Path]:
    """A program, and each link on the way to its file."""
    if _is_program(path):
        yield path
        while path.is_symlink():
            path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
            yield path


def _is_program(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()
