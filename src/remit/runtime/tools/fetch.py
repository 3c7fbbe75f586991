"""Reading a web page, from public addresses only."""

import re
import socket
from collections.abc import Iterable
from html.parser import HTMLParser
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from remit.domain.errors import Forbidden, Invalid
from remit.domain.specs import Spec
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, builtin, on_thread

MAX_BYTES = 2_000_000
TIMEOUT_SECONDS = 30
_TEXT = re.compile(r"text/.*|application/(.*\+)?(json|xml|yaml|javascript)")
_IPV6_UNICAST, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
# Not public, though Python takes them for it: protocol assignments, and Azure's host agent.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def is_reachable(address: str, allowed: Iterable[str] = ()) -> bool:
    """Whether the address is public, or in one of the `allowed` networks."""
    try:
        networks = [ip_network(each, strict=False) for each in allowed]
    except ValueError as error:
        raise Invalid(f"fetch_allow takes addresses and networks, such as 10.1.0.0/16: {error}.") from None
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):  # it may only wrap the IPv4 address that it leads to
        ip = IPv4Address(int(ip) % 2**32) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    public = ip.is_global and not ip.is_multicast and (ip.version == 4 or ip in _IPV6_UNICAST)
    return (public and not any(ip in each for each in _ALSO_PRIVATE)) or any(ip in each for each in networks)


class Address(Spec):
    url: str


@builtin(idempotent=True, requires_approval=True)
async def fetch_url(context: RunContext, wanted: Address) -> Output:
    """Read a public web page, or other text, by its http or https URL."""
    if not context.owner_is_admin:
        raise Forbidden("Only an admin's agents may use the network. Do without it, or say that you can't.")
    status, kind, text = await _get(wanted.url.strip(), context.settings.fetch_allow)
    if "html" in kind:
        text = await on_thread(context, lambda: _Words.of(text))
    return Output(text) if status < 400 else Output(f"The server answered {status}.\n{text}", is_error=True)


async def _get(url: str, allowed: list[str]) -> tuple[int, str, str]:
    import aiohttp

    refused: list[str] = []

    # Every connection starts here, with the very address that it will use. So neither a redirect, an odd way of
    # writing an address, nor a name that resolves differently the second time gets past the check.
    def checked_socket(target: Any) -> socket.socket:
        family, kind, protocol, _, (address, *_) = target
        if not is_reachable(address, allowed):
            refused.append(address)
            raise PermissionError
        return socket.socket(family, kind, protocol)

    connector = aiohttp.TCPConnector(socket_factory=checked_socket, happy_eyeballs_delay=None)
    timeout, agent = aiohttp.ClientTimeout(TIMEOUT_SECONDS), {"User-Agent": "Remit"}
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as web,
            web.get(url, headers=agent) as page,
        ):
            if page.ok and "Content-Type" in page.headers and not _TEXT.fullmatch(page.content_type):
                raise Invalid(f"That is {page.content_type}, and fetch_url reads only text.")
            body = bytearray()
            while len(body) <= MAX_BYTES and (chunk := await page.content.read(2**16)):
                body += chunk
            text = body[:MAX_BYTES].decode(page.get_encoding() if page.charset else "utf-8", "replace")
            cut = f"\n[Only the first {MAX_BYTES // 10**6} MB were read.]" if len(body) > MAX_BYTES else ""
            return page.status, page.content_type, text + cut
    except TimeoutError:
        raise Invalid(f"The page didn't arrive within {TIMEOUT_SECONDS} s.") from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise Invalid("That is not, or doesn't lead to, a whole http or https URL.") from None
    except aiohttp.TooManyRedirects:
        raise Invalid("That redirects too many times.") from None
    except aiohttp.ClientError as error:
        if refused and isinstance(error, aiohttp.ClientConnectorError):
            raise Forbidden(
                "That leads to a private, loopback or link-local address. Only the operator can allow it (fetch_allow)."
            ) from None
        raise Invalid(f"The page can't be fetched: {error}") from None


class _Words(HTMLParser):
    """A page's text and links, without the markup that would fill a model's context."""

    _UNREAD = ("script", "style", "template", "svg")
    _INLINE = ("a", "b", "i", "em", "strong", "code", "span", "small", "sub", "sup")

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[str] = []
        self._unread = 0
        self._link: str | None = None

    @classmethod
    def of(cls, html: str) -> str:
        parser = cls()
        parser.feed(html)
        parser.close()
        return "\n".join(line.rstrip() for line in "".join(parser._parts).splitlines() if line.strip())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unread += tag in self._UNREAD
        self._link = dict(attrs).get("href") if tag == "a" else self._link
        self.handle_data("" if tag in self._INLINE else "\t" if tag in ("td", "th") else "\n")

    def handle_endtag(self, tag: str) -> None:
        self._unread -= bool(self._unread and tag in self._UNREAD)
        if tag == "a" and self._link:
            self.handle_data(f" <{self._link}>")
        self.handle_data("" if tag in (*self._INLINE, "td", "th") else "\n")

    def handle_data(self, data: str) -> None:
        if not self._unread:
            self._parts.append(data)
