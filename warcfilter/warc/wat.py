"""A WAT file as a source of the pipeline. It gives the captures and the index rows that its WARC file would."""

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
_BUILT, _EXTRACTED = re.compile(rb"Software-Info:.*-(20\d{6})"), re.compile(rb"Extracted-Date: *(.*)")
_FIRST_BUILD, _FIRST_EXTRACTION = b"20241120", "20241201"


class WatReading(WarcReading):
    def __init__(self, name: str, *arguments: Any, **options: Any) -> None:
        """The name of the WARC file follows from `name`, which is the input's."""
        super().__init__(*arguments, **options)
        self._judges_strays = False
        self._name, self._keeps_repeats, self._described = name, False, dict[str, str]()

    def _groups(self) -> Iterator[Group]:
        return group_records(self._originals(), lambda record: record.type in ("response", "resource", "revisit"))

    def _originals(self) -> Iterator[Record]:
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
        return (None, None) if container.member.length is None else (container.offset, container.member.length)

    def index_columns(self, batch: WarcBatch) -> dict[str, Any]:
        filenames = (group.main.description.container.filename for group in batch.groups if group.main)
        return super().index_columns(batch) | {"warc_filename": list(map(self._warc_name, filenames))}

    def _warc_name(self, filename: str) -> str:
        """In a crawl's listing, the WARC file lies in the `warc` folder beside the WAT file's."""
        if filename not in self._described:
            folder, own_name = posixpath.split(self._name)
            name = posixpath.basename(filename) or own_name.replace(".wat", "")
            self._described[filename] = posixpath.join(re.sub(r"(^|/)wat$", r"\1warc", folder), name)
        return self._described[filename]

    def finish(self, receipt: Any) -> None:
        super().finish(receipt)
        receipt.has_plain_layout, receipt.described = False, sorted(set(self._described.values()))
        if not self._keeps_repeats:
            receipt.settings = replace(receipt.settings, gaps=(*receipt.settings.gaps, "repeated headers"))


def described_capture(main: Record) -> Capture:
    """The capture that a WAT record describes."""
    description: Description = main.description
    response, declared = description.envelope.payload.response, description.header("Content-Type")
    if response is None:  # It is no HTTP reply, or the extractor did not take it for one.
        is_http, length = declared.startswith("application/http"), description.header("Content-Length")
        headers: Lines = {} if is_http else {"Content-Type": declared}
        response = Response(None, headers, False, 0 if length == "0" else None, description.envelope.payload.html)
    if main.type == "revisit":  # Only it names another capture in ways that linking looks up there.
        lines = header_lines(description.envelope.headers.items())
        main.headers = make_headers((name, line) for name, some in lines.items() for line in some)
    status = str(response.message.status) if response.message else ""
    capture = make_capture(
        main.url,
        header_lines(response.headers.items()),
        None,
        int(status) if len(status) == 3 and status.isdecimal() else None,
        description.header("WARC-Identified-Payload-Type"),
    )
    capture.record_id, capture.fetch_time = main.id or None, parse_date(description.header("WARC-Date"))
    capture.digest = bare_base32(description.header("WARC-Payload-Digest"))
    capture.extract = _extract(response, capture.headers, main.type == "revisit", description.container.filename)
    return capture


def _extract(response: Response, headers: Mapping[str, Sequence[str]], is_revisit: bool, filename: str) -> Extract:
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
    tag, element = (
        ("meta", head.metas[number]) if number < len(head.metas) else ("link", head.link[number - len(head.metas)])
    )
    attributes = json.loads(bytes(element).decode(errors="replace"))
    pairs = attributes.items() if isinstance(attributes, dict) else ()
    return tag, {
        "href" if name == "url" else name.lower(): str(value).encode(errors="replace").decode() for name, value in pairs
    }


def _keeps_repeated_headers(warcinfo: bytes) -> bool:
    built, extracted = _BUILT.search(warcinfo), _EXTRACTED.search(warcinfo)
    with suppress(ValueError):
        if extracted and not (built and built[1] < _FIRST_BUILD):
            return f"{parsedate_to_datetime(extracted[1].decode().strip()):%Y%m%d}" >= _FIRST_EXTRACTION
    return False
