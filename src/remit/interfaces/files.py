"""Reading the YAML and JSON files that people write."""

from pathlib import Path
from typing import Any

import orjson
import yaml

from remit.domain.errors import Invalid, TooLarge

MAX_FILE_BYTES = 32_000_000


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TooLarge(f"{path} is over {MAX_FILE_BYTES // 10**6} MB, the most that Remit reads. Split it.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Invalid(f"{path} can't be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_document(path: Path) -> Any:
    text = read_text(path)
    try:
        return orjson.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise Invalid(f"{path} can't be parsed: {' '.join(str(error).split())}") from None
