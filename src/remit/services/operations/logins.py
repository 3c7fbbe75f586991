"""Signing in to the dashboard: a single-use link is traded for a session."""

from datetime import datetime

from remit.domain.errors import Unauthenticated
from remit.services.core import views
from remit.services.core.actors import Actor
from remit.services.core.idempotency import ShownOnce
from remit.services.operations import api_keys, users
from remit.settings import base_url
from remit.store import tables as t
from remit.store.transaction import Tx

LINK_SECONDS = 3600
SESSION_SECONDS = 30 * 86400
_K = t.api_keys.c


class LoginLink(views.View):
    user: str
    url: ShownOnce
    expires_at: datetime


def link(tx: Tx, actor: Actor, email: str | None = None) -> LoginLink:
    user = users.self_or_managed(tx, actor, email, "make a login link")
    tx.execute(t.api_keys.delete().where(_K.user_id == user.id, _K.kind != "key", _K.expires_at < tx.now))
    token, row = api_keys.issue(tx, "login", user, LINK_SECONDS)
    return LoginLink(user=user.email, url=f"{base_url(tx.settings)}/login/{token}", expires_at=row.expires_at)


def redeem(tx: Tx, token: str) -> str:
    """Use the link up, and return a session's token."""
    found = api_keys.authenticate(tx, "login", token)
    # Of two requests with one link, only one deletes it.
    if found is None or not tx.execute(t.api_keys.delete().where(_K.id == found.id)).rowcount:
        raise Unauthenticated("This login link was used or has expired. Get another with `remit users login-link`.")
    return api_keys.issue(tx, "session", tx.get(t.users, found.actor.user_id), SESSION_SECONDS)[0]


def end(tx: Tx, token: str) -> None:
    if found := api_keys.authenticate(tx, "session", token):
        tx.execute(t.api_keys.delete().where(_K.id == found.id))


def first_link(tx: Tx, actor: Actor) -> LoginLink | None:
    """A link for a server to print as it starts. None while the admin is signed in, since logs get passed around."""
    return (
        None
        if tx.exists(_K.user_id == actor.user_id, _K.kind == "session", _K.expires_at > tx.now)
        else link(tx, actor)
    )
