"""Errors, sorted by who must act. Callers read `code`; people read the message, which names a remedy."""


class RemitError(Exception):
    """The base of every error that Remit raises on purpose."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if code is not None:
            self.code = code


class Invalid(RemitError):
    """The input or a setting is wrong."""

    code = "invalid_input"


class TooLarge(Invalid):
    code = "too_large"


class NotFound(RemitError):
    """There is no such object, or it is someone else's: the two must look alike."""

    code = "not_found"

    def __init__(self, noun: str, name: object) -> None:
        super().__init__(f"There is no {noun} {name}. List the {noun}s to see what exists.")


class Unauthenticated(RemitError):
    code = "unauthenticated"


class Forbidden(RemitError):
    """The actor lacks the authority."""

    code = "forbidden"


class Conflict(RemitError):
    """The object's state doesn't allow the operation."""

    code = "conflict"


class LeaseLost(Conflict):
    code = "lease_lost"

    def __init__(self, run_id: str) -> None:
        super().__init__(f"Run {run_id} was cancelled, finished or taken over. Discard this work.")


class Unavailable(RemitError):
    """The database can't be reached or can't write. Trying again later may work."""

    code = "unavailable"
