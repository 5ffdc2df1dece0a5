"""The services whose addresses spell out the original that they hold a copy of. Knows URLs, and nothing else.

To add one, write a function that gives the original as text, and enter it in `SERVICES`. A URL that merely mentions
another, as a search or a share link does, is no copy.
"""

import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from warcfilter.urls import Url, is_web_address, parse_url

_MOST_WRAPPINGS = 8
_WORDPRESS_HOST = re.compile(r"i\d\.wp\.com")
_CLOUDINARY = re.compile(r"(?i)(?:/[^/]+)?/(?:image|video)/fetch/(?:[^/]*/)*?(https?(?::|%3A).*)")
_WAYBACK = re.compile(r"/web/\d{1,14}(?:[a-z]{2}_)?/(.*)")
_AMP = re.compile(r"/(?:c|v|i|r|m|wp|ii(?:/[a-z]\d+)*)/(s/)?(.*)")
_SCHEME = re.compile(r"(?i)(?:(https?):)?/*")


def _wordpress(url: Url) -> str | None:
    """`i0.wp.com/HOST/PATH`. The query is the proxy's own, and has the original's as `q`."""
    if not _WORDPRESS_HOST.fullmatch(url.host):
        return None
    address = url.path.partition("?")[0][1:]
    if "/" not in address:
        return None
    query = _parameter(url, "q")
    return f"{'https://' if _parameter(url, 'ssl') else ''}{address}{'?' if query else ''}{query}"


def _cloudinary(url: Url) -> str | None:
    """`res.cloudinary.com/CLOUD/image/fetch/TRANSFORMATIONS/URL`, where the URL may be escaped."""
    match = _CLOUDINARY.match(url.path.partition("?")[0])
    return unquote(match[1]) if match else None


def _weserv(url: Url) -> str | None:
    """`wsrv.nl/?url=URL`, where `ssl:` may stand for `https://`."""
    return re.sub("^ssl:", "https:", _parameter(url, "url"))


def _wayback(url: Url) -> str | None:
    """`web.archive.org/web/TIME/URL`. Letters after the time, such as `im_`, say how to serve it."""
    match = _WAYBACK.match(url.path)
    if not match:
        return None
    return unquote(match[1]) if re.match("(?i)https?%3A", match[1]) else match[1]


def _google_translate(url: Url) -> str | None:
    """`HOST.translate.goog/PATH`, with hyphens for the host's dots and two for its hyphens."""
    name = _parameter(url, "_x_tr_hp") + url.host.partition(".")[0]
    encodings = _parameter(url, "_x_tr_enc").split(",")
    if "1" in encodings:
        name = name.removeprefix("1-")
    is_international = "0" in encodings and name.startswith("0-")
    host = re.sub(r"\b-\b", ".", name[2:] if is_international else name).replace("--", "-")
    scheme = "http" if _parameter(url, "_x_tr_sch") == "http" else "https"
    return f"{scheme}://{'xn--' if is_international else ''}{host}{_without_parameters(url.path, '_x_tr_')}"


def _amp_cache(url: Url) -> str | None:
    """`NAME.cdn.ampproject.org/c/s/HOST/PATH`. The first letter is the kind of file, and `s` stands for https."""
    match = _AMP.match(url.path)
    if not match:
        return None
    return f"{'https' if match[1] else 'http'}://{_without_parameters(match[2], ('amp_js_v=', 'amp_gsa=', 'usqp='))}"


SERVICES: dict[str, Callable[[Url], str | None]] = {
    "wp.com": _wordpress,
    "cloudinary.com": _cloudinary,
    "weserv.nl": _weserv,
    "wsrv.nl": _weserv,
    "archive.org": _wayback,
    "translate.goog": _google_translate,
    "cdn.ampproject.org": _amp_cache,
}
"""Each domain covers its subdomains."""
SERVICE_HOST = rf"(?:^|\.)({'|'.join(map(re.escape, SERVICES))})$"
_DOMAINS = tuple(SERVICES)


def originals_of(url: Url) -> Iterator[Url]:
    """Give what a URL is a copy of, if anything, then what that is a copy of, and so on."""
    for _ in range(_MOST_WRAPPINGS):
        service = re.search(SERVICE_HOST, url.host) if url.host.endswith(_DOMAINS) else None
        text = SERVICES[service[1]](url) if service else None
        if not text:
            return
        originals = _with_schemes(text.strip())
        url = originals[0]
        if not (is_web_address(url) and "." in url.host):
            return
        yield from originals


def _with_schemes(text: str) -> list[Url]:
    """Servers merge the two slashes of a URL in a path. A bare address stands for https and http, as in a row."""
    start = _SCHEME.match(text)
    assert start is not None
    schemes = [start[1]] if start[1] else ["https", "http"]
    return [parse_url(f"{scheme}://{text[start.end() :]}") for scheme in schemes]


def _parameter(url: Url, name: str) -> str:
    """Give the first value of a parameter of the query, or an empty text."""
    for pair in url.path.partition("?")[2].split("&"):
        key, _, value = pair.partition("=")
        if key.removeprefix("amp;") == name:
            return unquote(value)
    return ""


def _without_parameters(address: str, starts: str | tuple[str, ...]) -> str:
    path, _, query = address.partition("?")
    rest = "&".join(pair for pair in query.split("&") if not pair.startswith(starts))
    return f"{path}?{rest}" if rest else path
