"""The log of a server or worker, on standard error: lines for a terminal, and JSON for anything else."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from remit.domain.text import printable

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


LogLevel = Annotated[Level, typer.Option(envvar="REMIT_LOG_LEVEL", help="At debug, each request is logged.")]


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment, message = datetime.fromtimestamp(record.created, UTC), record.getMessage().strip()
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD and value is not None}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            head = {"time": moment.isoformat(), "level": record.levelname.lower(), "logger": record.name}
            return json.dumps(
                {**head, "message": message, **fields, **({"trace": trace} if trace else {})}, default=str
            )
        words = [f"{moment.astimezone():%H:%M:%S}", message, *(f"{name}={value}" for name, value in fields.items())]
        return printable("\n".join(filter(None, [" ".join(words), trace])))


def start(level: Level) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=not sys.stderr.isatty()))
    # Libraries stay at warning: below it, they log URLs and bodies.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("remit").setLevel(level.upper())
