"""URLs in the one spelling that everything else compares. Knows nothing else of the package."""

import re
import string
from contextlib import suppress
from itertools import product
from urllib.parse import unquote, urljoin

from msgspec import Struct

# RFC 3986, appendix B, with the authority taken apart and the fragment left out.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:[^/?#]*@)?(\[[^]/]*\]|[^:/?#]*)(?::(\d{0,9}))?([^#]*)")
# Most URLs are normal as they stand, and this takes one apart in a single step.
_NORMAL_URL = re.compile(r"((https?)://([a-z0-9.-]++(?<!\.))())(/[A-Za-z0-9._~:/?\[\]@!$&'()*+,;=-]*+)").fullmatch
_COPY_PREFIX = re.compile(r"(?i)(?:[a-z][\w.+-]{0,40}:){1,3}(?:\d{1,20}[/:])?(?=https?://)")
_WEB_ORIGIN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?", re.ASCII).fullmatch
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_UNRESERVED = string.ascii_letters + string.digits + "-._~"
_ESCAPE_OR_UNSAFE = re.compile(rb"%[0-9A-Fa-f]{2}|[^A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]")
_NEEDS_ESCAPING = re.compile(r"[^A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]").search


class Url(Struct, frozen=True, gc=False):
    origin: str
    """The scheme, host and port as text. Empty for a URL without a host."""
    scheme: str
    host: str
    port: str
    """Empty for the scheme's default."""
    path: str
    """With the query."""

    def __str__(self) -> str:
        return self.origin + self.path


def make_url(scheme: str, host: str, port: str, path: str) -> Url:
    return Url(f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}", scheme, host, port, path)


def parse_url(text: str) -> Url:
    """Normalise a URL (RFC 3986, 6.2). One without a host, such as `dns:a.example`, is all path.

    That of a page's rendered copy becomes the page's own, so that the same rules apply to both.
    """
    if (normal := _NORMAL_URL(text)) and "/." not in text:
        return Url(*normal.groups())
    match = _URL.match(text) or _URL.match(text, len(copy_prefix(text)))
    if match is None:
        return Url("", "", "", "", text)
    scheme, host, port, path = match.groups("")
    scheme = scheme.lower()
    if port and (port := port.lstrip("0")) == _DEFAULT_PORTS.get(scheme):
        port = ""
    if _NEEDS_ESCAPING(path):
        path = normalise_escapes(path.encode(errors="surrogateescape"))
    path = path if path[:1] == "/" else "/" + path
    return make_url(scheme, normalise_host(host), port, _without_dot_segments(path) if "/." in path else path)


def is_web_address(url: Url) -> bool:
    """Whether a crawled URL is plain enough to be fetched, or handed to wget."""
    return bool(_WEB_ORIGIN(url.origin)) and int(url.port or 1) < 65536


def copy_prefix(text: str) -> str:
    """What a browser crawler has put before a page's URL to name its text or screenshot, such as `urn:text:`."""
    prefix = _COPY_PREFIX.match(text)
    return prefix[0] if prefix else ""


def _without_dot_segments(path: str) -> str:
    """Resolve `.` and `..` (RFC 3986, 5.2.4)."""
    path, mark, query = path.partition("?")
    kept: list[str] = []
    for segment in (segments := path.split("/")[1:]):
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join(kept + [""] * (segments[-1] in (".", ".."))) + mark + query


def parse_typed_url(text: str) -> list[Url]:
    """Read a URL as a person pastes it. Without a scheme it means both https and http."""
    if (text := text.strip()).startswith("<"):
        text = text[1:].removesuffix(">")
    if _URL.match(text) or copy_prefix(text):
        return [parse_url(text)]
    return [parse_url(f"{scheme}://{text.removeprefix('//')}") for scheme in ("https", "http")]


def lookalikes(url: Url) -> set[Url]:
    """Itself, and what people take for the same page: the other scheme, `www.`, a closing slash, or no query."""
    host, (path, mark, query) = url.host.removeprefix("www."), url.path.partition("?")
    paths = (path.rstrip("/") or "/", path.rstrip("/") + "/")
    choices = product(("https", "http"), (host, f"www.{host}"), paths, ("", mark + query))
    return {url, *(make_url(scheme, name, url.port, start + rest) for scheme, name, start, rest in choices)}


def resolve(base: str, reference: str) -> str:
    try:
        return urljoin(base, reference.strip())
    except ValueError:
        return reference


def normalise_host(host: str) -> str:
    if "%" in host:
        host = unquote(host)
    if not host.isascii() and len(host) <= 1024:
        import idna

        # Browsers map a name as UTS 46 says, and then take it even where IDNA 2008 forbids it.
        with suppress(idna.IDNAError):
            host = idna.uts46_remap(host, std3_rules=False)
        labels = host.lower().split(".")
        host = ".".join(label if label.isascii() else "xn--" + label.encode("punycode").decode() for label in labels)
    return host.lower().rstrip(".")


def normalise_escapes(path: bytes) -> str:
    """Escape what must be escaped and nothing else, as RFC 9309 (2.2.2) asks before comparing."""
    return _ESCAPE_OR_UNSAFE.sub(_respell, path).decode()


def _respell(match: re.Match[bytes]) -> bytes:
    octet = int(match[0][1:], 16) if len(match[0]) == 3 else match[0][0]
    return bytes([octet]) if chr(octet) in _UNRESERVED else b"%%%02X" % octet


def reverse_host(host: str) -> str:
    """Turn `www.a.example` into `example.a.www`, which sorts subdomains next to their domain."""
    return ".".join(host[-255:].split(".")[::-1])
