"""Leaving out a server's tool whose schema would make a provider refuse every request."""

import logging
from functools import lru_cache

import jsonschema
import orjson

from remit.domain import tool_schemas
from remit.domain.text import one_line
from remit.runtime.core.tool import Tool

log = logging.getLogger("remit.tools")


def is_usable(tool: Tool) -> bool:
    return _check(tool.name, orjson.dumps(tool.parameters()))


@lru_cache(maxsize=4096)  # so it also warns only once
def _check(name: str, schema: bytes) -> bool:
    no_formats = jsonschema.FormatChecker(())  # a pattern may be in a dialect that Python doesn't read
    try:
        jsonschema.Draft202012Validator.check_schema(tool_schemas.portable(orjson.loads(schema)), no_formats)
    except jsonschema.SchemaError as error:
        problem = one_line(f"{error.json_path}: {error.message}", 300)
        log.warning(
            "The tool %s is left out, since its schema is not valid (%s). Correct it in its server.", name, problem
        )
        return False
    return True
