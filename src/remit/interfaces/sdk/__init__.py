"""The Python API."""

from remit.interfaces.sdk.client import Remit

__all__ = ["Remit"]
