"""One polite, guarded and bounded GET. Knows nothing of what a site file means."""

import asyncio
import errno
import socket
import ssl
import time
import urllib.request
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from msgspec import Struct
from yarl import URL

from warcfilter.errors import WarcfilterError, describe
from warcfilter.fetch.addresses import is_public, literal_address
from warcfilter.signals.parsers.site_file import MAX_SITE_FILE_SIZE
from warcfilter.urls import Url
from warcfilter.version import __version__

AGENT = "warcfilter"
CONNECTIONS_TO_AN_ADDRESS = 4
_LONGEST_HEADER = 32 << 10
_MOST_DRAINED = 64 << 10
_OUR_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.ENETDOWN)
NO_SUCH_NAME, NO_CONNECTION, NOT_PUBLIC = "name not found", "no connection", "not a public address"


class FetchError(Exception):
    """A site gave no reply. The message is one of a few causes, so that they can be counted."""


class LocalTroubleError(WarcfilterError):
    """The fault is on our side, so it says nothing of any site."""


class Reply(Struct):
    url: Url
    status: int
    headers: Sequence[tuple[bytes, bytes]]
    body: bytes
    """Without chunks, but still compressed if it was sent so."""
    address: str
    cut_by: str = ""
    """Why the body is not whole, in the words of `WARC-Truncated`."""


class _Turns:
    """A semaphore for each key, which exists only while it is in use."""

    def __init__(self, most: int) -> None:
        self._most, self._semaphores, self._users = most, dict[str, asyncio.Semaphore](), Counter[str]()

    @asynccontextmanager
    async def take(self, key: str) -> AsyncIterator[None]:
        self._users[key] += 1
        try:
            async with self._semaphores.setdefault(key, asyncio.Semaphore(self._most)):
                yield
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key], self._semaphores[key]


class _Resolved(AbstractResolver):
    """Gives aiohttp the addresses that were checked, so that a second look-up cannot lead elsewhere."""

    def __init__(self, addresses: list[str]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        families = (socket.AF_INET6 if ":" in address else socket.AF_INET for address in self._addresses)
        return [
            ResolveResult(hostname=host, host=address, port=port, family=family, proto=0, flags=socket.AI_NUMERICHOST)
            for address, family in zip(self._addresses, families, strict=True)
        ]

    async def close(self) -> None:
        pass


class Client:
    def __init__(self, contact: str | None, allow_private: bool, timeout: float) -> None:
        self.user_agent = f"{AGENT}/{__version__} (reads opt-outs only{f'; +{contact}' if contact else ''})"
        self.allow_private, self.timeout = allow_private, timeout
        self.proxies = {
            name: url for name, url in urllib.request.getproxies().items() if name in ("http", "https", "all")
        }
        self.tls = ssl.create_default_context()
        self.hosts, self.addresses = _Turns(1), _Turns(CONNECTIONS_TO_AN_ADDRESS)
        self._look_ups, self._rest = ThreadPoolExecutor(1), 0.0

    def limit_look_ups(self, most: int, is_slow: bool) -> None:
        """A resolver that fails at once would otherwise be asked the faster, the more it fails."""
        self._look_ups.shutdown(wait=False)
        self._look_ups, self._rest = ThreadPoolExecutor(most), 0.1 / most if is_slow else 0

    def _look_up(self, host: str) -> list[Any]:
        try:
            return socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except socket.gaierror:
            time.sleep(self._rest)
            raise

    def proxy_for(self, url: Url) -> str | None:
        proxy = self.proxies.get(url.scheme) or self.proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(url.origin.partition("//")[2]):
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    async def addresses_of(self, host: str, is_proxied: bool) -> list[str]:
        """Those that we may connect to, IPv4 first. A proxy looks names up by itself."""
        if literal := literal_address(host):
            found = [literal]
        elif is_proxied:
            return []
        else:
            try:
                answers = await asyncio.get_running_loop().run_in_executor(self._look_ups, self._look_up, host)
            except (OSError, UnicodeError) as error:
                raise _meaning(error, NO_SUCH_NAME) from None
            found = sorted({str(answer[4][0]) for answer in answers}, key=lambda address: (":" in address, address))
        if not (allowed := [address for address in found if self.allow_private or is_public(address)]):
            raise FetchError(NOT_PUBLIC)
        return allowed

    def guarded_socket(self, info: Any) -> socket.socket:
        """The last check is on the address that is really used."""
        family, kind, protocol, _, address = info
        if not (self.allow_private or is_public(address[0])):
            raise FetchError(NOT_PUBLIC)
        return socket.socket(family, kind, protocol)


class Connection:
    """Talks to one origin at a time. Since it never waits for a host while it holds another, no two can deadlock."""

    def __init__(self, client: Client) -> None:
        self._client, self._stack = client, AsyncExitStack()
        self.origin, self._address = "", ""
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        self.origin, self._session = "", None
        await self._stack.aclose()

    async def wait_for_turn(self, url: Url) -> None:
        if url.origin != self.origin:
            await self.aclose()
            await self._stack.enter_async_context(self._client.hosts.take(url.host))
            self.origin = url.origin

    async def get(self, url: Url) -> Reply:
        await self.wait_for_turn(url)
        proxy = self._client.proxy_for(url)
        session = self._session = self._session or await self._open(url.host, proxy)
        reply = None
        try:
            async with (
                asyncio.timeout(self._client.timeout),
                session.get(URL(str(url), encoded=True), allow_redirects=False, proxy=proxy) as response,
            ):
                if proxy and response.status == 407:
                    raise LocalTroubleError("the proxy asks for credentials")
                reply = Reply(url, response.status, response.raw_headers, b"", self._address)
                await _read_body(response, reply)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if reply is None:
                raise _meaning(error, NO_CONNECTION) from None
            reply.cut_by = "time" if isinstance(error, TimeoutError) else "disconnect"
        return reply

    async def _open(self, host: str, proxy: str | None) -> aiohttp.ClientSession:
        client = self._client
        addresses = await client.addresses_of(host, bool(proxy))
        self._address = addresses[0] if addresses else ""
        await self._stack.enter_async_context(client.addresses.take(self._address or host))
        # The user has chosen the proxy, so its own address is not guarded.
        direct: Any = {} if proxy else {"resolver": _Resolved(addresses), "socket_factory": client.guarded_socket}
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client.tls, use_dns_cache=False, happy_eyeballs_delay=3, **direct),
            headers={"User-Agent": client.user_agent, "Accept-Encoding": "gzip"},
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        return await self._stack.enter_async_context(session)


async def _read_body(response: aiohttp.ClientResponse, reply: Reply) -> None:
    """The body of an error or a redirect is read only so that the connection can be used again."""
    limit, body = MAX_SITE_FILE_SIZE if 200 <= reply.status < 300 else _MOST_DRAINED, bytearray()
    try:
        while len(body) <= limit and (piece := await response.content.readany()):
            body += piece
    finally:
        reply.body = bytes(body[: limit + 1])
    reply.cut_by = "length" if len(body) > limit else ""


def _meaning(error: Exception, usual_cause: str) -> Exception:
    if getattr(error, "errno", None) in _OUR_ERRORS and not isinstance(error, ssl.SSLError | socket.gaierror):
        return LocalTroubleError(
            f"this machine cannot open connections ({describe(error)}); try a smaller --connections"
        )
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return LocalTroubleError("the proxy cannot be reached")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return LocalTroubleError("the proxy asks for credentials") if error.status == 407 else FetchError(usual_cause)
    if isinstance(error, aiohttp.ClientSSLError):
        return FetchError("bad certificate or TLS")
    if isinstance(error, TimeoutError):
        return FetchError("timed out")
    if getattr(error, "errno", None) == errno.ECONNREFUSED:
        return FetchError("connection refused")
    is_unreached = usual_cause == NO_SUCH_NAME or isinstance(error, aiohttp.ClientConnectorError)
    return FetchError(usual_cause if is_unreached else "broken reply")
