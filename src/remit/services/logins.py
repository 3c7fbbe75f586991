"""Signing in to the dashboard: a single-use link is traded for a session."""

from datetime import datetime

from remit.domain.errors import Unauthenticated
from remit.services import keys, users, views
from remit.services.actors import Actor
from remit.services.idempotency import ShownOnce
from remit.settings import Settings
from remit.store import tables as t
from remit.store.transaction import Tx

DEFAULT_PORT = 8400
LINK_SECONDS = 3600
SESSION_SECONDS = 30 * 86400
_ADDRESS_FILE = "address"
_K = t.api_keys.c


class LoginLink(views.View):
    user: str
    url: ShownOnce
    expires_at: datetime


def note_address(settings: Settings, url: str) -> None:
    """Record where the server listens, so that links made by other commands have the right port."""
    if not settings.public_url:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.home / _ADDRESS_FILE).write_text(url, encoding="utf-8")


def base_url(settings: Settings) -> str:
    if settings.public_url:
        return settings.public_url.rstrip("/")
    noted = settings.home / _ADDRESS_FILE
    return noted.read_text(encoding="utf-8") if noted.exists() else f"http://127.0.0.1:{DEFAULT_PORT}"


def link(tx: Tx, actor: Actor, email: str | None = None) -> LoginLink:
    user = users.self_or_managed(tx, actor, email, "make a login link")
    tx.execute(t.api_keys.delete().where(_K.user_id == user.id, _K.kind != "key", _K.expires_at < tx.now))
    token, row = keys.issue(tx, "login", user, LINK_SECONDS)
    return LoginLink(user=user.email, url=f"{base_url(tx.settings)}/login/{token}", expires_at=row.expires_at)


def redeem(tx: Tx, token: str) -> str:
    """Use the link up, and return a session's token."""
    found = keys.authenticate(tx, "login", token)
    # Of two requests with one link, only one deletes it.
    if found is None or not tx.execute(t.api_keys.delete().where(_K.id == found.id)).rowcount:
        raise Unauthenticated("This login link was used or has expired. Get another with `remit users login-link`.")
    return keys.issue(tx, "session", tx.get(t.users, found.actor.user_id), SESSION_SECONDS)[0]


def end(tx: Tx, token: str) -> None:
    if found := keys.authenticate(tx, "session", token):
        tx.execute(t.api_keys.delete().where(_K.id == found.id))


def first_link(tx: Tx, actor: Actor) -> LoginLink | None:
    """A link for a server to print as it starts. None while the admin is signed in, since logs get passed around."""
    return (
        None
        if tx.exists(_K.user_id == actor.user_id, _K.kind == "session", _K.expires_at > tx.now)
        else link(tx, actor)
    )
