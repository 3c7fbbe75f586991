"""What Remit needs of Python and the system, checked before any import could fail for want of it."""

import sys
from importlib import import_module
from types import TracebackType

OLDEST_SQLITE = (3, 35)  # for RETURNING
NEEDS_SQLITE = "Remit needs a Python with SQLite 3.35 or later"


def check() -> None:
    if sys.platform == "win32":
        _refuse("Remit doesn't run on Windows itself. Install it in WSL 2 (`wsl --install`), or on Linux or macOS.")
    try:
        import_module("_sqlite3")  # its age matters only to those who keep their data in it
    except ImportError as error:
        _refuse(f"{NEEDS_SQLITE}, and this one can't load it ({error}). Install another, such as one from uv or conda.")


def _refuse(line: str) -> None:
    """A program can catch it. If none does, it is shown without a traceback."""
    refusal, usual = ImportError(line), sys.excepthook

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if error is refusal:
            print(line, file=sys.stderr)
        else:
            usual(kind, error, trace)

    sys.excepthook = show
    raise refusal from None
