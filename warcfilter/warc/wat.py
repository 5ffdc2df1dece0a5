"""A WAT file as a source of the pipeline. It gives the captures and the index rows that its WARC file would.

Knows what the extractor that writes WAT files keeps and loses. Each record is made to stand for the WARC record that
it describes, so grouping and linking are those of `reading.py`.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from warcfilter.dates import parse_date
from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.model import Capture, Extract
from warcfilter.warc.captures import bare_base32, make_capture
from warcfilter.warc.derived import Description, Head, Html, Lines, Response, as_original
from warcfilter.warc.groups import Group, group_records
from warcfilter.warc.reader import add_loss
from warcfilter.warc.reading import WarcBatch, WarcReading
from warcfilter.warc.records import Record, header_lines, make_headers

# The extractor has kept repeated headers since the crawl of December 2024.
_FIRST_BUILD = b"20241120"
_FIRST_EXTRACTION = "20241201"
_BUILT = re.compile(rb"Software-Info:.*-(20\d{6})")
_EXTRACTED = re.compile(rb"Extracted-Date: *(.*)")


class WatReading(WarcReading):
    def __init__(self, name: str, *arguments: Any, **options: Any) -> None:
        """Take the input's `name`, from which the WARC file's follows, and then the arguments of `WarcReading`."""
        super().__init__(*arguments, **options)
        self._judges_strays = False
        self._name = name
        self._keeps_repeats = False
        self._described: dict[str, str] = {}
        """The full name of each WARC file that the records describe, by the name that they give it."""

    def _groups(self) -> Iterator[Group]:
        return group_records(self._originals(), lambda record: record.type in ("response", "resource", "revisit"))

    def _originals(self) -> Iterator[Record]:
        """Yield each WAT record with the type, id and links of the record that it describes."""
        for record in self._reader:
            if record.type == "warcinfo":
                self._keeps_repeats = _keeps_repeated_headers(bytes(record.block))
            elif record.type not in ("metadata", ""):
                raise WarcfilterError(f"it holds a {record.type} record, so it is no WAT file; scan it without --wat")
            try:
                original = as_original(record)
            except DamageError as damage:
                if not self._reader.salvage:
                    raise
                add_loss(self._reader.losses, damage, damage.offset + len(record.stored or b""))
                continue
            if original.description:
                original.data = b""
                yield original

    def _capture(self, main: Record) -> Capture:
        return described_capture(main)

    def _extent(self, record: Record) -> tuple[int | None, int | None]:
        container = record.description.container
        if container.member.length is None:
            return None, None
        return container.offset, container.member.length

    def index_columns(self, batch: WarcBatch) -> dict[str, Any]:
        filenames = (group.main.description.container.filename for group in batch.groups if group.main)
        return super().index_columns(batch) | {"warc_filename": list(map(self._warc_name, filenames))}

    def _warc_name(self, filename: str) -> str:
        """Return a WARC file's name in a crawl's listing, where it lies in the `warc` folder beside the WAT file's."""
        if filename not in self._described:
            folder, wat_name = posixpath.split(self._name)
            name = posixpath.basename(filename) or wat_name.replace(".wat", "")
            self._described[filename] = posixpath.join(re.sub(r"(^|/)wat$", r"\1warc", folder), name)
        return self._described[filename]

    def finish(self, receipt: Any) -> None:
        super().finish(receipt)
        receipt.has_plain_layout = False
        receipt.described = sorted(set(self._described.values()))
        if not self._keeps_repeats:
            receipt.settings = replace(receipt.settings, gaps=(*receipt.settings.gaps, "repeated headers"))


def described_capture(main: Record) -> Capture:
    """The capture that a WAT record describes."""
    description: Description = main.description
    payload = description.envelope.payload
    response = payload.response
    if response is None:  # It is no HTTP reply, or the extractor did not take it for one.
        declared = description.header("Content-Type")
        headers: Lines = {} if declared.startswith("application/http") else {"Content-Type": declared}
        length = 0 if description.header("Content-Length") == "0" else None
        response = Response(headers=headers, length=length, html=payload.html)
    if main.type == "revisit":  # Linking reads a revisit's WARC headers, to find the capture that it repeats.
        warc_headers = header_lines(description.envelope.headers.items())
        main.headers = make_headers((name, line) for name, lines in warc_headers.items() for line in lines)
    status = str(response.message.status) if response.message else ""
    capture = make_capture(
        main.url,
        header_lines(response.headers.items()),
        None,
        int(status) if len(status) == 3 and status.isdecimal() else None,
        description.header("WARC-Identified-Payload-Type"),
    )
    capture.record_id = main.id or None
    capture.fetch_time = parse_date(description.header("WARC-Date"))
    capture.digest = bare_base32(description.header("WARC-Payload-Digest"))
    capture.extract = _extract(response, capture.headers, main.type == "revisit", description.container.filename)
    return capture


def _extract(response: Response, headers: Mapping[str, Sequence[str]], is_revisit: bool, filename: str) -> Extract:
    """Return the page's `meta` and `link` elements, and whether the extractor can be trusted to have seen them."""
    html = response.html or Html()
    is_parsed = response.html is not None
    # The extractor undoes no coding, but crawlers may keep such headers over a body that they have decoded.
    if any(coding.lower() not in ("identity", "") for coding in headers.get("content-encoding", ())):
        is_parsed = bool(html.head or html.links)
    if "transfer-encoding" in headers and not filename.startswith("CC-"):  # A chunk can end inside a tag.
        is_parsed &= list(headers.get("content-length", ())) == [str(response.length)]
    is_empty = is_revisit or (response.length == 0 and not response.has_corrupt_headers)
    head = html.head or Head()
    return Extract(is_empty, is_parsed, response.has_corrupt_headers, head.metas + head.link, partial(_element, head))


def _element(head: Head, number: int) -> tuple[str, dict[str, str]]:
    """Decode the tag and attributes of one element. The `meta` elements are numbered first, then the links."""
    if number < len(head.metas):
        tag = "meta"
        element = head.metas[number]
    else:
        tag = "link"
        element = head.link[number - len(head.metas)]
    fields = json.loads(bytes(element).decode(errors="replace"))
    attributes = {}
    if isinstance(fields, dict):
        for key, value in fields.items():
            name = "href" if key == "url" else key.lower()
            attributes[name] = str(value).encode(errors="replace").decode()
    return tag, attributes


def _keeps_repeated_headers(warcinfo: bytes) -> bool:
    """Whether a file's warcinfo record shows an extractor that is new enough to keep repeated headers."""
    built = _BUILT.search(warcinfo)
    if built and built[1] < _FIRST_BUILD:
        return False
    extracted = _EXTRACTED.search(warcinfo)
    if extracted:
        with suppress(ValueError):
            date = parsedate_to_datetime(extracted[1].decode().strip())
            return f"{date:%Y%m%d}" >= _FIRST_EXTRACTION
    return False
