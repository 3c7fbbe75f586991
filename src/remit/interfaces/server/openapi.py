"""The OpenAPI document: what FastAPI derives, and what the guard and the error handlers add to every route."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from remit.interfaces.http.problems import MEDIA_TYPE, Problem

_PROBLEM = {"description": "A problem", "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a repeat of the request with this key returns the first result and changes nothing.",
    "schema": {"type": "string"},
}


def describe(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Problem"] = Problem.model_json_schema(mode="serialization")
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["paths"] = {path: item for path, item in document["paths"].items() if path.startswith("/api/")}
    document["security"] = [{"key": []}]
    for item in document["paths"].values():
        for method, operation in item.items():
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _PROBLEM, "503": _PROBLEM}
            if method != "get":
                operation.setdefault("parameters", []).append(_IDEMPOTENCY_KEY)
    return document
