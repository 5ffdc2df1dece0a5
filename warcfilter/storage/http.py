"""One streaming GET, with the checks that make it safe to resume in the middle of a file.

Knows HTTP, and which failures may pass. Trying again is left to `remote_file.py`.
"""

import base64
import http.client
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, unquote, urlsplit

from warcfilter.dates import seconds_to_wait
from warcfilter.errors import WarcfilterError
from warcfilter.storage.retries import TransientError
from warcfilter.version import __version__

_TIMEOUT = 60


class HttpObject:
    """A file on an HTTP server. The first reply tells its size and version, and later ones must agree."""

    chunk_size = 1 << 20

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._credentials, _, self.host = parts.netloc.rpartition("@")
        self._url = quote(parts._replace(netloc=self.host, fragment="").geturl(), safe="%/:?&=@[]+,;$!*'()~")
        self._is_signed = bool(self._credentials or parts.query)
        self.size: int | None = None
        self.version: str | None = None

    def chunks(self, start: int, end: int | None) -> Iterator[bytes]:
        """Yield the bytes from `start` up to `end`, or to the end of the file, from one request."""
        try:
            with urllib.request.urlopen(self._request(start, end), timeout=_TIMEOUT) as response:
                position = self._check(response, start)
                stop = self.size if end is None else end
                for piece in _pieces(response, min(self.chunk_size, end or self.chunk_size)):
                    # A server that ignores the range starts from the beginning, so that part is passed over.
                    piece_start = max(0, start - position)
                    piece_end = None if stop is None else stop - position
                    wanted = piece[piece_start:piece_end]
                    if wanted:
                        yield wanted
                    position += len(piece)
                    if stop is not None and position >= stop:
                        break
                if position < (stop or start):
                    raise TransientError(f"the reply ended at byte {position:,} of {stop or start:,}")
        except urllib.error.HTTPError as error:
            with error:
                raise self._meaning(error) from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error) if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, http.client.InvalidURL):
                raise WarcfilterError("the URL is not valid; escape any special characters in it") from None
            kind = WarcfilterError if isinstance(cause, ssl.SSLCertVerificationError) else TransientError
            raise kind(f"the connection failed ({cause})") from None

    def ask_for_headers(self) -> None:
        """Learn the size and version alone, with one try, and do without them after any failure."""
        request = self._request(0, None)
        request.method = "HEAD"
        with (
            suppress(OSError, http.client.HTTPException, ValueError),
            urllib.request.urlopen(request, timeout=10) as reply,
        ):
            self._check(reply, 0)

    def _request(self, start: int, end: int | None) -> urllib.request.Request:
        request = urllib.request.Request(self._url, headers={"User-Agent": f"warcfilter/{__version__}"})
        if start or end:
            request.add_header("Range", f"bytes={start}-{end - 1 if end else ''}")
        if self._credentials:
            token = base64.b64encode(unquote(self._credentials).encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        return request

    def _check(self, response: http.client.HTTPResponse, start: int) -> int:
        """Check that a reply is of the same file as those before, and return the offset at which it starts."""
        offset = 0
        size_text = response.headers.get("Content-Length", "")
        if response.status == 206:
            content_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", response.headers.get("Content-Range", ""))
            if not content_range or int(content_range[1]) > start:
                raise TransientError("the server sent another range than was asked for")
            offset = int(content_range[1])
            size_text = content_range[2]
        version = response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified")
        size = int(size_text) if size_text.isdecimal() else None
        has_other_version = self.version and version != self.version
        has_other_size = self.size is not None and size is not None and size != self.size
        if has_other_version or has_other_size:
            raise WarcfilterError("it changed while it was being read")
        if size is not None:
            self.size = size
        self.version = version
        return offset

    def _meaning(self, error: urllib.error.HTTPError) -> Exception:
        """Return the error to raise for an HTTP status: a `TransientError` if another try may help."""
        status = f"HTTP {error.code} {error.reason}"
        if error.code == 404:
            return FileNotFoundError(2, status)
        if error.code == 416:
            return WarcfilterError("it changed while it was being read")
        # Common Crawl throttles with 403 too. With credentials, a 403 is about those.
        if error.code in (408, 429) or error.code >= 500 or (error.code == 403 and not self._is_signed):
            seconds = seconds_to_wait(error.headers.get("Retry-After", "")) or 0
            return TransientError(status, error.code, 0 if error.code == 403 else seconds)
        return WarcfilterError(status)


def _pieces(response: http.client.HTTPResponse, size: int) -> Iterator[bytes]:
    """A reply in pieces of about `size`. Unlike `read`, this gives what had arrived before a cut or a time-out."""
    pending = bytearray()
    try:
        while part := response.read1(size - len(pending)):
            pending += part
            if len(pending) == size:
                yield bytes(pending)
                pending.clear()
    except OSError, http.client.HTTPException:
        yield bytes(pending)
        raise
    yield bytes(pending)
