"""The master key, and the values that it seals. Nothing here is returned by an interface."""

import base64
import contextlib
import os
import tempfile
from functools import lru_cache
from pathlib import Path

import sqlalchemy as sa

from remit.domain.errors import Invalid
from remit.domain.masking import Masker
from remit.providers import catalog
from remit.store import tables as t
from remit.store.transaction import Tx

KEY_BYTES = 32
_MIN_MASKED_KEY = 8  # local servers take placeholder keys, which would match ordinary words
_SEALED = sa.select(t.secrets.c.name, t.secrets.c.value_blob).where(t.secrets.c.created_by == sa.bindparam("owner"))


def key_path(tx: Tx) -> Path:
    return tx.settings.home / "secrets.key"


def master_key(tx: Tx) -> bytes:
    """The key from the environment or the key file. One is made only while no secret exists."""
    if tx.settings.secrets_key:
        return _decode(tx.settings.secrets_key.get_secret_value(), "REMIT_SECRETS_KEY")
    path = key_path(tx)
    if not path.exists():
        if tx.exists(t.secrets.c.id.is_not(None)):
            raise Invalid(
                f"Secrets are stored, but their key is missing. Restore {path}, or set REMIT_SECRETS_KEY.",
                code="secrets_key",
            )
        _create(path)
    return _decode(path.read_text(encoding="ascii", errors="replace"), str(path))


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:  # mode 0600
        file.write(base64.b64encode(os.urandom(KEY_BYTES)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
        # A link never replaces the key that another process has just made.
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)


def _decode(text: str, source: str) -> bytes:
    text = text.strip()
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


def unseal(key: bytes, blob: bytes) -> str:
    from nacl.exceptions import CryptoError
    from nacl.secret import SecretBox

    try:
        return SecretBox(key).decrypt(blob).decode()
    except CryptoError:
        raise Invalid(
            "The secrets key is not the one that the secrets were stored with. "
            "Restore secrets.key, or correct REMIT_SECRETS_KEY.",
            code="secrets_key",
        ) from None


def masker(tx: Tx, owner_id: str) -> Masker:
    """Masks the provider keys and all of the owner's secrets, revoked ones too: those may still work elsewhere."""
    values = [(name, key) for name, key in catalog.keys(tx.settings) if len(key) >= _MIN_MASKED_KEY]
    if rows := tx.all(_SEALED, {"owner": owner_id}):
        key = master_key(tx)
        values += [(row.name, unseal(key, row.value_blob)) for row in rows]
    return _masker(tuple(values))


_masker = lru_cache(maxsize=64)(Masker)
