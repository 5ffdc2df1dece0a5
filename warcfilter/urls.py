"""URLs in the one spelling that everything else compares. Knows nothing else of the package."""

import json
import re
import string
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import product
from urllib.parse import unquote, urljoin

from msgspec import Struct

LONGEST_HOST = 255
"""No real name is longer. Of one that is, only the end is looked at label by label."""
# RFC 3986, appendix B, with the authority taken apart and the fragment left out.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(?:[^/?#]*@)?(\[[^]/]*\]|[^:/?#]*)(?::(\d{0,9}))?([^#]*)")
# Most URLs are normal as they stand, and this takes one apart in a single step.
_NORMAL_URL = re.compile(r"((https?)://([a-z0-9.-]++(?<!\.))())(/[A-Za-z0-9._~:/?\[\]@!$&'()*+,;=-]*+)").fullmatch
_IN_SEGMENT = r"(?:[A-Za-z0-9_~:?\[\]@!$&'()*+,;=-]|%(?:[0189A-F][0-9A-F]|2[0-9A-CF]|3[A-F]|[46]0|5[B-E]|7[B-DF]))"
NORMAL_ADDRESS = rf"[a-z0-9-]+(?:\.[a-z0-9-]+)+(?:/(?:{_IN_SEGMENT}(?:{_IN_SEGMENT}|\.)*)?)+"
"""Matches a host and a path that `parse_url` would leave as they are. It is for RE2, which never backtracks."""
_COPY_PREFIX = re.compile(r"(?i)(?:[a-z][\w.+-]{0,40}:){1,3}(?:\d{1,20}[/:])?(?=https?://)")
_WEB_ORIGIN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?", re.ASCII).fullmatch
_ABSOLUTE = re.compile(r"\s*<?(?:[A-Za-z][A-Za-z0-9+.-]*:)?//[^/\s]")
_BARE_ADDRESS = re.compile(r"[\w-]+(?:\.[\w-]+)+\.?(?:[:/?#]|$)")
_BETWEEN_URLS = re.compile(r"(?i)[,;]?\s+(?=https?://)|\|(?=https?://)")
_QUOTED_URL = re.compile(r"""(?i)(?<=['"])(?:https?:)?//[^'"\s]+""")
_URL_KEY = re.compile(r"(?i)ur[li]s?$|^(?:src|href|link)$")
_FILE_NAME = re.compile(r"(?i)[^:]*\.(?:jpe?g|png|gif|webp|avif|bmp|tiff?|svg|mp[34]|wav|flac|pdf)|[0-9a-f]{16,}")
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

    @staticmethod
    def of_parts(text: str, host: str, path: str) -> Url:
        """Rebuild a URL from its normal spelling, its host and its path."""
        origin = text.removesuffix(path)
        scheme, _, authority = origin.partition("://")
        return Url(origin, scheme, host, authority[len(host) + 1 :], path)


def make_url(scheme: str, host: str, port: str, path: str) -> Url:
    return Url(f"{scheme}://{host}:{port}" if port else f"{scheme}://{host}", scheme, host, port, path)


def parse_url(text: str) -> Url:
    """Normalise a URL (RFC 3986, 6.2). One without a host, such as `dns:a.example`, is all path.

    The URL of a page's rendered copy becomes the page's own, so that the same rules apply to both.
    """
    normal = _NORMAL_URL(text)
    if normal and "/." not in text:
        return Url(*normal.groups())
    match = _URL.match(text) or _URL.match(text, len(copy_prefix(text)))
    if match is None:
        return Url("", "", "", "", text)
    scheme, host, port, path = match.groups("")
    scheme = scheme.lower()
    if port:
        port = port.lstrip("0")
        if port == _DEFAULT_PORTS.get(scheme):
            port = ""
    if _NEEDS_ESCAPING(path):
        path = normalise_escapes(path.encode(errors="surrogateescape"))
    if path[:1] != "/":
        path = "/" + path
    if "/." in path:
        path = _without_dot_segments(path)
    return make_url(scheme, normalise_host(host), port, path)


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
    segments = path.split("/")[1:]
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments[-1] in (".", ".."):  # It names a folder, so it ends in a slash.
        kept.append("")
    return "/" + "/".join(kept) + mark + query


def parse_typed_url(text: str) -> list[Url]:
    """Read a URL as a person pastes it. Without a scheme it means both https and http."""
    text = text.strip()
    if text.startswith("<"):
        text = text[1:].removesuffix(">")
    if _URL.match(text) or copy_prefix(text):
        return [parse_url(text)]
    return [parse_url(f"{scheme}://{text.removeprefix('//')}") for scheme in ("https", "http")]


def urls_written_as(text: str) -> list[Url]:
    """Read a URL as a dataset spells it. Unless it starts as a web address does, its host must look like one."""
    if text.startswith(("https://", "http://")):
        url = parse_url(text.rstrip())
        return [url] if url.host else []
    return [url for url in parse_typed_url(text) if "." in url.host and " " not in url.host]


def is_same_page(url: Url, other: Url) -> bool:
    """Whether two URLs differ at most in their scheme and port."""
    return url.host == other.host and url.path == other.path


def lookalikes(url: Url) -> set[Url]:
    """The URL, and those that people take for the same page: the other scheme, `www.`, a closing slash, or no query."""
    host = url.host.removeprefix("www.")
    path, mark, query = url.path.partition("?")
    paths = (path.rstrip("/") or "/", path.rstrip("/") + "/")
    choices = product(("https", "http"), (host, f"www.{host}"), paths, ("", mark + query))
    return {url, *(make_url(scheme, name, url.port, start + rest) for scheme, name, start, rest in choices)}


def resolve(base: str, reference: str) -> str:
    """Make a reference absolute. One that cannot be parsed stays as it is."""
    try:
        return urljoin(base, reference.strip())
    except ValueError:
        return reference


def normalise_host(host: str) -> str:
    """Spell a host in lower-case ASCII, without escapes or a closing dot."""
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


def urls_in(value: object, page: str | None = None, may_name_files: bool = False) -> tuple[list[str], bool]:
    """The URLs in a dataset's value of any shape, and whether all of it could be read.

    A path is taken to be on the `page`'s site. With `may_name_files`, a file's name or content is simply no URL.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="replace") if not may_name_files or value[:4].lower() == b"http" else None
    if isinstance(value, str):
        text = value.strip()
        if text[:1] not in ("[", "{", '"') or text.startswith("[:"):  # Not JSON. `[:` starts an IPv6 address.
            return _urls_in_text(text, page, may_name_files)
        try:
            return urls_in(json.loads(text), page, may_name_files)
        except ValueError, RecursionError:
            quoted_urls = _QUOTED_URL.findall(text)  # pandas writes a list as Python spells it.
            return quoted_urls, bool(quoted_urls)
    if isinstance(value, Mapping):
        # Under a key such as `url`, any spelling counts. Elsewhere, keys included, only an absolute URL does.
        url_fields = [field for key, field in value.items() if _URL_KEY.search(str(key))]
        parts = [part for part in (*value, *value.values()) if part is not None]
        absolute_urls = [url for part in parts for url in urls_in(part, None, True)[0] if _is_absolute(url)]
        urls, is_read = urls_in(url_fields, page, may_name_files)
        if is_read:
            # `bytes` and `path` are the fields of a picture that the dataset holds itself.
            is_read = bool(url_fields or absolute_urls or not value or value.keys() & {"bytes", "path"})
        return list(dict.fromkeys(urls + absolute_urls)), is_read
    if isinstance(value, Iterable):
        items = list(value)
        # The text that is paired with an image is no URL, however it looks.
        if len(items) == 2 and all(isinstance(item, str) for item in items) and sum(map(_is_absolute, items)) == 1:
            items = [item for item in items if _is_absolute(item) or ("/" in item and urls_in(item)[0])]
        results = [urls_in(item, page, may_name_files) for item in items]
        return [url for urls, _ in results for url in urls], all(is_read for _, is_read in results)
    return [], value is None or value != value  # pandas has NaN for a missing value.


def _urls_in_text(text: str, page: str | None, may_name_files: bool) -> tuple[list[str], bool]:
    if not text or text[:5].lower() == "data:":
        return [], True
    if not text.isascii():
        text = text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair.
    if _is_absolute(text):
        return _BETWEEN_URLS.split(text), True
    if may_name_files and not text.startswith("www."):
        return [], bool(_FILE_NAME.fullmatch(text))
    if text[0] == "/":
        if not page:
            return [], False
        return [resolve(page, text)], True
    if not _BARE_ADDRESS.match(text):
        return [], False
    if page and "/" not in text and _FILE_NAME.fullmatch(text):  # `photo.jpg` only looks like a host.
        return [], False
    return [text], True


def _is_absolute(text: str) -> bool:
    return bool(_ABSOLUTE.match(text) or copy_prefix(text))
