"""The master key, and the values that it seals. Nothing here is returned by an interface."""

import base64
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa

from remit import inputs
from remit.domain.errors import Invalid
from remit.domain.masking import Masker
from remit.providers import catalog, headers
from remit.settings import Settings
from remit.store import tables as t
from remit.store.copies import sync
from remit.store.transaction import Tx

KEY_BYTES = 32
MAX_SECRET_BYTES = _MAX_KEY_FILE_BYTES = 64 * 1024
_MIN_MASKED_KEY = 8  # local servers take placeholder keys, which would match ordinary words
_SEALED = sa.select(t.secrets.c.name, t.secrets.c.value_blob).where(t.secrets.c.created_by == sa.bindparam("owner"))


def key_path(tx: Tx) -> Path:
    return tx.settings.home / "secrets.key"


def master_keys(tx: Tx) -> list[bytes]:
    """From the environment or the key file. The first seals. Any opens, so that a rotation can be cut short."""
    if tx.settings.secrets_key:
        text, source = tx.settings.secrets_key.get_secret_value(), "REMIT_SECRETS_KEY"
    else:
        data = inputs.read_bytes(_key_file(tx), _MAX_KEY_FILE_BYTES, "Restore the key file from your copy of it.")
        text, source = data.decode("utf-8-sig", "replace"), str(key_path(tx))
    return [_decode(each, source) for each in text.replace(",", " ").split() or [""]]


def sealing_key(tx: Tx) -> bytes:
    """For a transaction that will store a sealed value. It never mixes in a key that can't open the others."""
    _lock(tx)
    check(tx)
    return master_keys(tx)[0]


def check(tx: Tx) -> None:
    """Raises if secrets are stored and this process can't open them."""
    if blob := tx.scalar(sa.select(t.secrets.c.value_blob).limit(1)):
        unseal(master_keys(tx), blob)


def add_key(tx: Tx) -> None:
    """The first step of a rotation: put a new key at the top of the key file."""
    _lock(tx)
    check(tx)
    _write_keys(key_path(tx), [os.urandom(KEY_BYTES), *master_keys(tx)], os.replace)


def reseal(tx: Tx) -> int:
    """The second: seal every value with the first key. Returns how many there are."""
    _lock(tx)
    keys, rows = master_keys(tx), tx.all(sa.select(t.secrets.c.id, t.secrets.c.value_blob).order_by(t.secrets.c.id))
    for row in rows:
        tx.update(t.secrets, row.id, value_blob=seal(keys[0], unseal(keys, row.value_blob)))
    return len(rows)


def retire_keys(tx: Tx) -> Path:
    """The last, once that has committed: move the old keys to a file of their own, for earlier backups."""
    reseal(tx)  # another rotation may have added a key since
    (first, *old), path = master_keys(tx), key_path(tx)
    retired = path.with_name(f"{path.name}.until-{tx.now:%Y%m%dT%H%M%S.%f}")
    _write_keys(retired, old, os.link)
    _write_keys(path, [first], os.replace)
    return retired


def _lock(tx: Tx) -> None:
    if tx.postgres:
        tx.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext("remit.secrets"))))


def _key_file(tx: Tx) -> Path:
    """One is made only while no secret exists."""
    path = key_path(tx)
    if not path.exists():
        if tx.exists(t.secrets.c.id.is_not(None)):
            raise Invalid(
                f"Secrets are stored, but their key is missing. Restore {path}, or set REMIT_SECRETS_KEY.",
                code="secrets_key",
            )
        # A link never replaces the key that another process has just made.
        with contextlib.suppress(FileExistsError):
            _write_keys(path, [os.urandom(KEY_BYTES)], os.link)
    return path


def _write_keys(path: Path, keys: Sequence[bytes], put: Callable[[Path, Path], None]) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        draft.write_bytes(b"".join(base64.b64encode(key) + b"\n" for key in keys))
        sync(draft)
        put(draft, path)
    sync(path.parent)


def _decode(text: str, source: str) -> bytes:
    with contextlib.suppress(ValueError):
        key = bytes.fromhex(text) if len(text) == 2 * KEY_BYTES else base64.urlsafe_b64decode(text)
        if len(key) == KEY_BYTES:
            return key
    raise Invalid(
        f"{source} is not a key. It must be 32 bytes in base64 or hex, as `openssl rand -base64 32` prints.",
        code="secrets_key",
    )


def seal(key: bytes, value: str) -> bytes:
    """nonce(24) || ciphertext"""
    from nacl.secret import SecretBox

    return bytes(SecretBox(key).encrypt(value.encode()))


def unseal(keys: Sequence[bytes], blob: bytes) -> str:
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    for key in keys:
        with contextlib.suppress(CryptoError):
            return SecretBox(key).decrypt(blob).decode()
    raise Invalid(
        "The secrets key is not the one that the secrets were stored with. "
        "Restore secrets.key, or correct REMIT_SECRETS_KEY.",
        code="secrets_key",
    )


def masker(tx: Tx, owner_id: str) -> Masker:
    """Masks the operator's keys and all of the owner's secrets, revoked ones too: those may still work elsewhere."""
    values = [(name, key) for name, key in _operators_keys(tx.settings) if len(key) >= _MIN_MASKED_KEY]
    if rows := tx.all(_SEALED, {"owner": owner_id}):
        keys = master_keys(tx)
        values += [(row.name, unseal(keys, row.value_blob)) for row in rows]
    return _masker(tuple(values))


def _operators_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    yield from catalog.keys(settings)
    yield from (secret for provider in catalog.providers(settings).values() for secret in headers.secrets(provider))
    yield from headers.proxy_passwords()
    names = (server.bearer_token_env for server in settings.mcp_servers.values())
    yield from ((name, os.environ.get(name, "").strip()) for name in names if name)
    own = {"REMIT_SECRETS_KEY": settings.secrets_key, "REMIT_WEBHOOK_SECRET": settings.webhook_secret}
    yield from ((name, value.get_secret_value()) for name, value in own.items() if value)


_masker = lru_cache(maxsize=64)(Masker)
