"""WET and WAT files: text and metadata that were derived from a WARC file, with a record for each of its own.

A WAT record is JSON, as Common Crawl's ia-web-commons writes it. Only the parts named here are decoded.
This file knows their shape, and leaves it to `wat.py` to make captures of them.
"""

import msgspec
from fastwarc.warc import WarcHeader
from msgspec import Raw, Struct, field

from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.warc.records import Record

Lines = dict[str, str | list[str]]
"""Headers. Since CC-MAIN-2024-51 a repeated one is a list; before, only its last line survived."""


class Head(Struct, gc=False, rename="pascal"):
    metas: list[Raw] = []
    link: list[Raw] = []


class Html(Struct, gc=False, rename="pascal"):
    head: Head | None = None
    links: Raw = Raw()


class _Message(Struct, gc=False, rename="pascal"):
    status: int | str = ""


class Response(Struct, gc=False):
    message: _Message | None = field(name="Response-Message", default=None)
    headers: Lines = field(name="Headers", default_factory=dict)
    has_corrupt_headers: bool = field(name="Headers-Corrupt", default=False)
    length: int | None = field(name="Entity-Length", default=None)
    html: Html | None = field(name="HTML-Metadata", default=None)


class _Payload(Struct, gc=False):
    response: Response | None = field(name="HTTP-Response-Metadata", default=None)
    html: Html | None = field(name="HTML-Metadata", default=None)


class _Envelope(Struct, gc=False):
    headers: Lines = field(name="WARC-Header-Metadata")
    payload: _Payload = field(name="Payload-Metadata", default_factory=_Payload)


class _Member(Struct, gc=False):
    length: int | None = field(name="Deflate-Length", default=None)


class _Container(Struct, gc=False, rename="pascal"):
    filename: str = ""
    offset: int | None = None
    member: _Member = field(name="Gzip-Metadata", default_factory=_Member)


class Description(Struct, gc=False, rename="pascal"):
    """What a WAT record says of a WARC record."""

    envelope: _Envelope
    container: _Container = field(default_factory=_Container)

    def header(self, name: str) -> str:
        """Return the first line of one of the WARC record's headers, or an empty text."""
        value = self.envelope.headers.get(name, "")
        return value if isinstance(value, str) else "".join(value[:1])


_decode = msgspec.json.Decoder(Description, strict=False).decode  # Its numbers are written as text.


class DerivedFileError(WarcfilterError):
    """A WET or WAT file was given in place of a WARC file."""

    def __init__(self, record: Record) -> None:
        if record.type == "conversion":
            advice = "this is a WET file, whose text has lost its opt-outs; scan the WARC or WAT files it came from"
        else:
            advice = "this is a WAT file, which only describes pages; index it with `warcfilter scan --wat`"
        super().__init__(f"{advice}, and filter it with `warcfilter apply FILE --index OUT -o DIR`")


def refuse_derived(record: Record, follows_a_capture: bool) -> None:
    """Raise an error if a record shows that this is a WET or WAT file.

    A crawler may write a conversion after the capture that it was made from, but a WET file has no captures.
    """
    if _is_wat_record(record) or (record.type == "conversion" and not follows_a_capture):
        raise DerivedFileError(record)


def _is_wat_record(record: Record) -> bool:
    if record.type != "metadata" or record.block[:1] != b"{":
        return False
    block = bytes(record.block)
    return b'"Envelope"' in block and (b'"Container"' in block or b'"WARC-Header-Metadata"' in block)


def as_original(record: Record) -> Record:
    """Give a derived record the type, id and links of the record that it was made from."""
    if record.type in ("", "warcinfo"):
        return record
    if record.type not in ("conversion", "metadata"):
        raise WarcfilterError(f"it mixes WET or WAT records with a {record.type} record")
    record.id = record.headers.get(WarcHeader.WARC_REFERS_TO) or ""
    record.links = ()
    if record.type == "conversion":
        record.type = "response"
        return record
    try:
        description = _decode(record.block)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamageError(
            record.offset or 0, f"a WAT record's JSON is broken, or has another shape ({error})"
        ) from None
    record.description = description
    kind = description.header("WARC-Type")
    if not kind:
        raise DamageError(record.offset or 0, "a WAT record does not say what it describes")
    record.type = kind.lower()
    record.id = description.header("WARC-Record-ID") or record.id
    links = description.envelope.headers.get("WARC-Concurrent-To") or ()
    record.links = (links,) if isinstance(links, str) else tuple(links)
    return record
