"""What tests script, and what they see of a request, in no dialect's format."""

from dataclasses import dataclass, field


@dataclass
class Reply:
    """What the model says. `tokens` is how many it would write, if the request's cap allowed."""

    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments) or (name, arguments, more keys of the call)
    tokens: int = 20
    call_id: str | None = None  # the same for every call, as some providers do
    usage: bool = True
    reasoning: str = ""  # signed, so it is refused unless it comes back as it was
    pause: bool = False  # the turn isn't over: Anthropic's pause_turn, or OpenAI's commentary
    halfway: object = None  # awaited in the middle of a stream. If it returns `Drop` or `Refuse`, the stream breaks.
    after: str = ""  # the middle is right after the first event that holds these words
    cut_at: int | None = None  # the connection is cut after this many bytes of the body, if it has more


@dataclass
class Refuse:
    status: int
    message: str = "refused"
    headers: dict = field(default_factory=dict)


@dataclass
class Drop:
    """Bill the call, and close the connection without an answer."""

    tokens: int = 20


@dataclass
class Reset:
    """Abort the connection, and bill nothing."""


@dataclass
class Hang:
    """Say nothing until the client leaves."""

    billed: bool = False
    tokens: int = 20


@dataclass
class NoCredit:
    """What the dialect's own provider answers when the account is empty."""


@dataclass
class Page:
    """Bytes sent as they are, and not billed. By default, a network's sign-in page."""

    status: int = 200
    body: bytes = b"<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Sign in to go on.</body></html>"
    content_type: str = "text/html"
    headers: dict = field(default_factory=dict)


def say(text, **more):
    return Reply(text, **more)


def call(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def turns(*replies):
    """A script that gives its nth reply to a history with n replies, and the last from then on."""
    return lambda seen: replies[min(seen.turn, len(replies) - 1)]


@dataclass
class Seen:
    """One request."""

    body: dict
    headers: dict
    system: str
    said: list  # the user's messages
    results: list  # every tool result, in order
    tools: list  # names
    turn: int  # replies in its history
    max_output: int | None
    signed: int = 0  # reasoning blocks in its history
    files: list = field(default_factory=list)  # (media type, bytes) of each image and PDF, in order
    url: str = ""
    input_tokens: int = 0
    cost: int | None = None  # set once it is billed

    @property
    def prompt(self):
        return self.said[0]

    @property
    def task(self):
        """The first line of the task that it was given, in a goal."""
        return self.prompt.partition("Your task:\n")[2].partition("\n")[0]
