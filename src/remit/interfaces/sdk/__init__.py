"""The Python API."""

from remit.interfaces.sdk.work import Remit

__all__ = ["Remit"]
