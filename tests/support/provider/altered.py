"""Replies with fields that the scripted provider never sets. It doesn't bill them."""

import json

from tests.support.provider import chat, messages, responses
from tests.support.provider.script import Page


def altered(seen, reply, *, usage=None, choice=None, message=None, **top):
    dialect = {"completions": chat, "responses": responses, "messages": messages}[seen.url.rpartition("/")[2]]
    body = dialect.write(seen, reply, min(reply.tokens, seen.max_output)) | top
    body["usage"] |= usage or {}
    if dialect is chat:
        body["choices"][0] |= choice or {}
        body["choices"][0]["message"] |= message or {}
    return Page(body=json.dumps(body).encode(), content_type="application/json")
