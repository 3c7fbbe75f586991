"""Sending the outbox to the webhook, signed as the Standard Webhooks specification describes."""

import base64
import contextlib
import hmac
import html
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

import orjson

from remit.domain.errors import Unavailable
from remit.services.execution import webhook_outbox
from remit.services.execution.webhook_outbox import Notification
from remit.settings import Settings
from remit.store.database import Database

log = logging.getLogger("remit.webhook")
_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 1
_REST_SECONDS = 0.1


def _signature(secret: str, notification_id: str, timestamp: str, body: bytes) -> str:
    key = base64.b64decode(secret.removeprefix("whsec_") + "==") if secret.startswith("whsec_") else secret.encode()
    digest = hmac.digest(key, f"{notification_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def _body(notification: Notification) -> dict[str, Any]:
    # Slack reads <!channel> and <url|label> as markup, and a model wrote part of the text.
    return {**notification.payload, "text": html.escape(notification.payload["text"], quote=False)}


def _post(settings: Settings, notification: Notification) -> str | None:
    """Returns what went wrong, if anything. That never quotes the URL, which is often a secret."""
    import httpx2

    body, timestamp = orjson.dumps(_body(notification)), str(int(time.time()))
    headers = {"content-type": "application/json", "webhook-id": notification.name, "webhook-timestamp": timestamp}
    try:
        if secret := settings.webhook_secret:
            headers["webhook-signature"] = _signature(secret.get_secret_value(), notification.name, timestamp, body)
        url = settings.webhook_url or ""
        with httpx2.stream("POST", url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            return None if response.is_success else f"the receiver answered {response.status_code}"
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        return f"{type(error).__name__}: check webhook_url and webhook_secret"


def send_due(db: Database) -> None:
    """Send what is due, oldest first. It stops at a failure, so that a dead receiver costs one timeout."""
    with contextlib.suppress(Unavailable):
        while db.read(webhook_outbox.any_due) and (notification := db.write(webhook_outbox.take)):
            problem = _post(db.settings, notification)
            retrying = db.write(webhook_outbox.settle, notification, problem)
            if problem:
                outlook = "A worker or server will try again." if retrying else "It won't be tried again."
                log.warning("The webhook for %s failed (%s). %s", notification.payload["event"], problem, outlook)
                return


@contextlib.contextmanager
def sending(db: Database) -> Iterator[None]:
    """Send from a thread while the block runs, and once more at its end."""
    if not db.settings.webhook_url:
        yield
        return
    changed, stopped = threading.Event(), threading.Event()

    def send_until_stopped() -> None:
        while not stopped.wait(_REST_SECONDS):
            changed.clear()
            try:
                send_due(db)
            except Exception:
                log.exception("Sending webhooks failed, and will be tried again.")
            changed.wait(_POLL_SECONDS)

    thread = threading.Thread(target=send_until_stopped, name="remit-webhook", daemon=True)
    thread.start()
    try:
        with db.changes.listening(changed.set):
            yield
    finally:
        stopped.set()
        changed.set()
        thread.join()
        send_due(db)
