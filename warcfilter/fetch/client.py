"""Looks names up with c-ares, and makes one guarded and bounded GET with libcurl. Knows no manners and no site file."""

import asyncio
import errno
import os
import re
import socket
import ssl
import urllib.request
from contextlib import suppress
from typing import Any, NamedTuple

import aiodns
import pycares
import pycurl
from msgspec import Struct

from warcfilter.errors import WarcfilterError
from warcfilter.fetch.addresses import BAD_PORTS, is_public, literal_address, may_be_public
from warcfilter.signals.parsers.site_file import MAX_SITE_FILE_SIZE
from warcfilter.urls import Url
from warcfilter.version import __version__

AGENT = "warcfilter"

# Why a site gave no reply.
NO_SUCH_NAME = "name not found"
NO_ADDRESS = "name without an address"
NO_LOOK_UP = "name server failed"
NOT_PUBLIC = "not a public address"
BAD_PORT = "not a web port"
NO_CONNECTION = "no connection"
REFUSED = "connection refused"
TIMED_OUT = "timed out"
BAD_TLS = "bad certificate or TLS"
BROKEN = "broken reply"
GIVEN_UP = "address given up"
OUR_CHOICE = (NOT_PUBLIC, BAD_PORT)
"""These say nothing about the network."""

_OUR_ERRORS = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_CAUSES_IN_DNS = {
    aiodns.error.ARES_ENOTFOUND: NO_SUCH_NAME,
    aiodns.error.ARES_EBADNAME: NO_SUCH_NAME,
    aiodns.error.ARES_ENODATA: NO_ADDRESS,
}
_SOCKS_FAILED = 97  # CURLE_PROXY, for which pycurl has no name.
_TRIES_OF_A_NAME = 6  # c-ares waits twice as long each time, from as little as a quarter of a second.
_WITHOUT_SORTING = 1 << 7  # ARES_AI_NOSORT, since sorting opens a socket for each address.
_HEAD = re.compile(rb"(?ims)^(HTTP/.*?\n)(\r?\n|\Z)")
_CHUNKED = re.compile(rb"(?im)^transfer-encoding[ \t]*:")
_CODING = re.compile(rb"(?im)^(?=content-encoding[ \t]*:)")
_FRAMING = re.compile(rb"(?im)^(?=(?:transfer-encoding|content-length)[ \t]*:)")


class FetchError(Exception):
    """A site gave no reply, for one of a few causes that can be counted."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


class BadCertificateError(FetchError):
    pass


class LocalTroubleError(WarcfilterError):
    """The fault is on our side, so it says nothing of any site."""


class Reply(Struct):
    url: Url
    status: int
    head: bytes
    """The status line and the header lines."""
    body: bytes
    """Without chunks, but still compressed if it was sent so."""
    address: str
    is_verified: bool
    cut_by: str = ""
    """Why the body is not whole, in the words of `WARC-Truncated`."""

    def cut_to(self, start: bytes) -> None:
        """Keep only the start of the body, which is given decoded."""
        if start != self.body:
            self.head = _CODING.sub(b"X-Crawler-", self.head)
            self.body = start
            self.cut_by = "unspecified"


class ClientSettings(NamedTuple):
    contact: str | None
    allow_private: bool
    timeout: float
    resolver: str | None

    @property
    def user_agent(self) -> str:
        contact = f"; +{self.contact}" if self.contact else ""
        return f"{AGENT}/{__version__} (reads opt-outs only{contact})"


def proxies() -> dict[str, str]:
    return {scheme: url for scheme, url in urllib.request.getproxies().items() if scheme in ("http", "https", "all")}


class Client:
    """What all the requests of one event loop share."""

    def __init__(self, settings: ClientSettings) -> None:
        self.settings = settings
        self.multi = pycurl.AsyncCurlMulti()
        self.options = _usual_options(settings)
        self._proxies = proxies()
        self._resolver = self.new_resolver()

    async def aclose(self) -> None:
        await self.multi.aclose()
        await self._resolver.close()

    def new_resolver(self) -> aiodns.DNSResolver:
        """Make one that remembers nothing yet. It adds no search domain, since the names are strangers'."""
        servers = [self.settings.resolver] if self.settings.resolver else None
        flags = pycares.ARES_FLAG_NOSEARCH
        return aiodns.DNSResolver(servers, flags=flags, tries=_TRIES_OF_A_NAME, socket_receive_buffer_size=1 << 20)

    def proxy_for(self, url: Url) -> str:
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(url.origin.partition("//")[2]):
            return ""
        # Every proxy looks the names up itself, since libcurl would do so past our guard.
        return proxy.replace("socks5://", "socks5h://").replace("socks4://", "socks4a://")

    def may_reach(self, address: str) -> bool:
        return self.settings.allow_private or is_public(address)

    async def addresses_of(self, url: Url, resolver: aiodns.DNSResolver | None = None) -> list[str]:
        """Give up to two addresses to which we may connect, in the order to try. Behind a proxy, a name is one."""
        if url.port and int(url.port) in BAD_PORTS:
            raise FetchError(BAD_PORT)
        if literal := literal_address(url.host):
            found = [literal]
        elif not self.proxy_for(url):
            found = await self._look_up(url.host, resolver or self._resolver)
        elif self.settings.allow_private or may_be_public(url.host):
            return [url.host]
        else:
            raise FetchError(NOT_PUBLIC)
        allowed = sorted(filter(self.may_reach, found), key=lambda address: (":" in address, address))
        if not allowed:
            raise FetchError(NOT_PUBLIC)
        return list(dict.fromkeys([allowed[0], allowed[-1]]))  # If there is IPv6 too, the last is of that kind.

    async def _look_up(self, name: str, resolver: aiodns.DNSResolver) -> list[str]:
        try:
            async with asyncio.timeout(max(self.settings.timeout / 2, 5)):
                found = await resolver.getaddrinfo(name, type=socket.SOCK_STREAM, flags=_WITHOUT_SORTING)
        except aiodns.error.DNSError as error:
            raise FetchError(_CAUSES_IN_DNS.get(error.args[0], NO_LOOK_UP)) from None
        except TimeoutError:
            raise FetchError(NO_LOOK_UP) from None
        except UnicodeError:
            raise FetchError(NO_SUCH_NAME) from None
        return [node.addr[0].decode() for node in found.nodes]


def _usual_options(settings: ClientSettings) -> dict[int, Any]:
    options: dict[int, Any] = {
        pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.USERAGENT: settings.user_agent,
        pycurl.HTTPHEADER: ["Accept-Encoding: gzip"],  # We decode it ourselves, within our own limits.
        pycurl.TIMEOUT_MS: max(1, int(1000 * settings.timeout)),
        pycurl.CONNECTTIMEOUT_MS: max(1, int(1000 * min(settings.timeout, max(settings.timeout / 2, 5)))),
        pycurl.COOKIEFILE: "",
        pycurl.NOPROXY: "",
        pycurl.SSL_SESSIONID_CACHE: False,
        pycurl.DNS_CACHE_TIMEOUT: 1,
    }
    # libcurl loads a file of authorities once for all connections, but only if it has no folder of them too.
    paths = ssl.get_default_verify_paths()
    folder = paths.capath if os.environ.get("SSL_CERT_DIR") or not paths.cafile else None
    options |= {pycurl.CAINFO: paths.cafile, pycurl.PROXY_CAINFO: paths.cafile} if paths.cafile else {}
    options |= {pycurl.CAPATH: folder, pycurl.PROXY_CAPATH: folder}
    return options


class Session:
    """Makes requests one after the other, and returns to each site the cookies that it has set meanwhile."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._curl = pycurl.Curl()
        for option, value in client.options.items():
            self._curl.setopt(option, value)
        self._curl.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        self._curl.setopt(pycurl.WRITEFUNCTION, self._take_body)
        self._head: list[bytes] = []
        self._curl.setopt(pycurl.HEADERFUNCTION, self._head.append)
        self._body = bytearray()
        self._sockets: list[socket.socket] = []
        self._proxy = ""
        self._refusal: Exception | None = None
        """Why we gave libcurl no socket."""

    def hang_up(self) -> None:
        """libcurl would keep the connection open for later, which a site's server must pay for."""
        while self._sockets:
            with self._sockets.pop() as ours, suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._curl.close()

    async def connect(self, url: Url, address: str) -> None:
        """Open a connection, and send nothing."""
        self._curl.setopt(pycurl.CONNECT_ONLY, True)
        port = url.port or ("443" if url.scheme == "https" else "80")
        try:
            await self._perform(url, f"http://{url.host}:{port}/", address)
        except pycurl.error as error:
            raise self._meaning(error.args[0]) from None

    async def get(self, url: Url, address: str, verifies: bool) -> Reply:
        self._curl.setopt(pycurl.SSL_VERIFYPEER, verifies)
        self._curl.setopt(pycurl.SSL_VERIFYHOST, 2 * verifies)
        code = pycurl.E_OK
        try:
            await self._perform(url, str(url), address)
        except pycurl.error as error:
            code = error.args[0]
        status = self._curl.getinfo(pycurl.RESPONSE_CODE)
        if self._proxy and 407 in (status, self._curl.getinfo(pycurl.HTTP_CONNECTCODE)):
            raise LocalTroubleError("the proxy asks for credentials")
        head = self._last_head() if status >= 200 else None
        if head is None:
            raise self._meaning(code)
        reply = Reply(url, status, head, bytes(self._body), literal_address(address) or "", verifies)
        if code:
            reply.cut_by = {pycurl.E_WRITE_ERROR: "length", pycurl.E_OPERATION_TIMEDOUT: "time"}.get(code, "disconnect")
        return reply

    async def _perform(self, url: Url, target: str, address: str) -> None:
        self._head.clear()
        self._body.clear()
        self._refusal = None
        self._proxy = self._client.proxy_for(url)
        # Pinning the address that was checked keeps a second look-up from leading elsewhere.
        pin = f"::[{address}]:" if ":" in address else f"::{address}:"
        self._curl.setopt(pycurl.URL, target.encode(errors="replace"))
        self._curl.setopt(pycurl.PROXY, self._proxy)
        self._curl.setopt(pycurl.CONNECT_TO, [] if self._proxy else [pin])
        try:
            await self._client.multi.perform(self._curl)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # The library does this too, but only after we have closed the handle.
                self._client.multi.remove_handle(self._curl)
            raise

    def _open_socket(self, _purpose: int, target: Any) -> socket.socket | int:
        """The last check is on the address that is really used. The user has chosen the proxy, so that is exempt."""
        family, kind, protocol, (address, port, *_) = target
        if not self._proxy and (port in BAD_PORTS or not self._client.may_reach(address)):
            self._refusal = FetchError(NOT_PUBLIC)
            return pycurl.SOCKET_BAD
        try:
            opened = socket.socket(family, kind, protocol)
        except OSError as error:
            if error.errno in _OUR_ERRORS:
                problem = f"this machine cannot open connections ({error.strerror}); try a smaller --connections"
                self._refusal = LocalTroubleError(problem)
            return pycurl.SOCKET_BAD
        self._sockets.append(opened)
        return opened

    def _take_body(self, piece: bytes) -> int | None:
        """Take one byte past the limit, which tells that the file is cut, and then end the transfer."""
        self._body += piece[: MAX_SITE_FILE_SIZE + 1 - len(self._body)]
        return -1 if len(self._body) > MAX_SITE_FILE_SIZE else None

    def _last_head(self) -> bytes | None:
        """A proxy's head and interim ones may come first. Give None unless the last is whole."""
        heads = _HEAD.findall(b"".join(self._head))
        head, blank_line = heads[-1] if heads else (b"", b"")
        if not blank_line:
            return None
        # libcurl has joined the chunks, so those headers no longer describe the body.
        return _FRAMING.sub(b"X-Crawler-", head) if _CHUNKED.search(head) else head

    def _meaning(self, code: int) -> Exception:
        if self._refusal:
            return self._refusal
        if self._proxy and code in (pycurl.E_COULDNT_RESOLVE_PROXY, pycurl.E_COULDNT_CONNECT):
            return LocalTroubleError("the proxy cannot be reached")
        if code == pycurl.E_SSL_CACERT_BADFILE:
            return LocalTroubleError("the certificate authorities cannot be read; check SSL_CERT_FILE")
        if code == pycurl.E_PEER_FAILED_VERIFICATION:
            return BadCertificateError(BAD_TLS)
        if code == pycurl.E_SSL_CONNECT_ERROR:
            return FetchError(BAD_TLS)
        if code == pycurl.E_OPERATION_TIMEDOUT:
            return FetchError(TIMED_OUT)
        if code == pycurl.E_COULDNT_CONNECT:
            is_refused = self._curl.getinfo(pycurl.OS_ERRNO) == errno.ECONNREFUSED
            return FetchError(REFUSED if is_refused else NO_CONNECTION)
        is_from_proxy = code == _SOCKS_FAILED or self._curl.getinfo(pycurl.HTTP_CONNECTCODE) >= 300
        return FetchError(NO_CONNECTION if is_from_proxy else BROKEN)
