"""Tells an input's format from its first bytes, and starts reading a dataset in it.

This is the one file that knows all the formats.
"""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal
from urllib.parse import unquote

from warcfilter.datasets.delimited import DelimitedReading, find_dialect, lines_as_text
from warcfilter.datasets.derived import DerivedReading
from warcfilter.datasets.documents import DatasetOptions, DocumentReading
from warcfilter.datasets.jsonl import FollowingReading, JsonlReading
from warcfilter.datasets.keys import Columns
from warcfilter.datasets.webdataset import WebDatasetReading
from warcfilter.errors import DamageError, OtherFormatError, WarcfilterError
from warcfilter.storage.locations import Source, scheme
from warcfilter.storage.opening import open_file, open_source
from warcfilter.storage.streams import Progress, Sink, Stream
from warcfilter.warc.codecs import BZIP2, sniff_codec
from warcfilter.warc.members import Members
from warcfilter.warc.reader import refuse_other_formats

Format = Literal["warc", "wat", "wet", "jsonl", "parquet", "csv", "tar"]
_SNIFFED_BYTES = 1 << 18  # A zstd block gives nothing until all of it is there, and one of bzip2 is larger still.
_FIRST_CAPTURE_OR_DERIVED = re.compile(
    rb'\nWARC-Type: *(?:(re\w+)|conversion)|\n\{"(?:Container|Envelope)"', re.IGNORECASE
)
_START = rb"(?:\xef\xbb\xbf)?\s*"
_UNREADABLE = {
    rb"ARROW1|FEA1|\xff{4}": "an Arrow file; convert it, as with datasets.load_from_disk(FOLDER).to_parquet(FILE)",
    rb"ORC": "an ORC file; convert it to Parquet, as with pyarrow.orc.read_table and pyarrow.parquet.write_table",
    rb"Obj\x01": "an Avro file; convert it to Parquet, as with Polars' read_avro and write_parquet",
    rb"PAR1": "a Parquet file that is compressed as a whole; decompress it first",
    rb"PK\x03\x04": "a WACZ, a spreadsheet or another ZIP file; unzip it, or save it as CSV",
    rb"SQLite format|....\0{4}DUCK|.{8}DUCK": "a database; export its table as Parquet",
    rb"\x93NUMPY|\x89HDF": "a NumPy or HDF5 file, which has no URLs; join its rows to their table as a Parquet column",
    _START + rb'\[\s*(?:\{\s*"|\Z|\]\s*\Z|["\[].*\n\s)': "one JSON array; convert it to JSONL, as with jq -c '.[]'",
}
_STREAMED: dict[str, Any] = {"jsonl": JsonlReading, "csv": DelimitedReading, "tar": WebDatasetReading}
_BARE_ADDRESS_IN_A_CELL = re.compile(r"(?:^|[\t,;|])[\w-]++(?:\.[\w-]++)*\.[a-z]{2,}/")
_TABLE_NAME = re.compile(r"(?i)\.[ct]sv(?:\.\w+)?$")
_TAR_NAME = re.compile(r"(?i)\.t(?:ar|gz)(?:\.\w+)?$")
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1a]")


def sniff_format(stream: Stream, name: str) -> Format:
    """Tell a file's format, or raise an error if it cannot be read. The name helps where the bytes leave doubt."""
    is_table = bool(_TABLE_NAME.search(name))
    if stream.peek(1) == b"{" and not is_table:  # A slow pipe must not have to fill the buffer first.
        return "jsonl"
    if stream.peek(4) == b"PAR1":
        return "parquet"
    text = start_of(stream)
    if text.lstrip().startswith(b"WARC/"):
        return _warc_format(text)
    head = text[:512]
    if head[257:262] == b"ustar" or (_TAR_NAME.search(name) and b"\0" in head):
        return "tar"
    is_binary = bool(_NOT_TEXT.search(head))
    if is_binary or not is_table:  # A table's first cell may start with any word, such as ORC.
        for magic, words in _UNREADABLE.items():
            if re.match(magic, head, re.DOTALL):
                raise OtherFormatError(f"it was not read, since it is {words}")
    if text or not (stream.peek(1) or name.lower().endswith(("jsonl", "json"))):  # An empty JSONL shard is no damage.
        refuse_other_formats(head)
    if is_table:
        return "csv"
    filename = name.rpartition("/")[2]
    if not text.strip() or re.match(_START + rb"\{", text) or re.search(r"(?i)json", filename):
        return "jsonl"
    if is_binary:
        raise DamageError(0, "it is neither UTF-8 text nor a format that warcfilter knows")
    return "csv"


def _warc_format(text: bytes) -> Format:
    """Tell WARC, WAT and WET apart. The latter two show themselves at once, unless they have only a warcinfo."""
    first = _FIRST_CAPTURE_OR_DERIVED.search(text)
    if first is None:
        return "warc" if len(text) >= _SNIFFED_BYTES else "wet"
    capture_type = first[1]
    if capture_type:
        return "warc"
    return "wat" if b"{" in first[0] else "wet"


def holds_rows(kind: Format, stream: Stream, columns: Columns) -> bool:
    """Whether a file that nobody has named is data. Notes, settings and tables of results are not."""
    text = start_of(stream)
    if kind == "csv":
        return _csv_holds_rows(text, columns)
    if kind == "jsonl":
        return _json_holds_rows(text, columns)
    return True


def _csv_holds_rows(text: bytes, columns: Columns) -> bool:
    lines = lines_as_text(text.splitlines()[:200])
    dialect = find_dialect(lines, columns)
    if dialect is None:  # A table of bare addresses is data, though it has to be told which column they are in.
        with_addresses = [line for line in lines if _BARE_ADDRESS_IN_A_CELL.search(line)]
        return len(with_addresses) > len(lines) / 2
    if any(columns.may_hold_urls(name.strip()) for name in dialect.names):
        return True
    rows = [line for line in lines[dialect.first_row :] if line.strip()]
    with_links = [row for row in rows if "//" in row]
    return len(with_links) > len(rows) / 2  # Prose may hold a link too.


def _json_holds_rows(text: bytes, columns: Columns) -> bool:
    if re.match(_START + rb"\{\s*\n", text):  # An object over many lines is data only if it lists images, as COCO's.
        return b"://" in text and bool(re.search(rb'"(?:images|annotations)"\s*:\s*\[\s*\{', text))
    if text.strip().count(b"\n") or not text.strip():
        return True
    # One object may be the only row of a shard, or a note beside the shards.
    names = {path.rpartition(".")[2].lower().encode() for path in (*columns.id_paths, *columns.url_paths, "text")}
    if b"://" in text.replace(b"\\", b""):
        return True
    keys = re.findall(rb'"([^"]*)"\s*:', text.lower())
    return not names.isdisjoint(keys)


def start_of(stream: Stream) -> bytes:
    """Give the first bytes of a file, decompressed, without consuming them."""
    codec = sniff_codec(stream.peek(4))
    start = stream.peek(4 * _SNIFFED_BYTES if codec is BZIP2 else _SNIFFED_BYTES)
    return _inflated(start) if codec else start


def _inflated(start: bytes) -> bytes:
    text = b""
    with suppress(DamageError):  # Damage is reported when the file is read in earnest.
        for piece in Members(io.BytesIO(start).read, salvage=True).pieces():
            text += piece.data
            if len(text) > _SNIFFED_BYTES:
                break
    return text


@contextmanager
def open_any(source: Source, progress: Progress | None) -> Iterator[tuple[Format, Stream | None]]:
    """Open an input and tell its format. Remote Parquet gets no stream, which would download more than is needed."""
    if scheme(source.location) and source.name.lower().endswith((".parquet", ".parq", ".pq")):
        yield "parquet", None
        return
    with open_source(source, progress) as stream:
        yield sniff_format(stream, source.name), stream


@contextmanager
def read_dataset(
    source: Source, kind: Format, stream: Any, options: DatasetOptions, sink: Sink | None, _ledger: object = None
) -> Iterator[tuple[DocumentReading, Stream | None]]:
    """Start reading a dataset, and give the reading and its stream. For Parquet, only a local copy has a stream."""
    options = options._replace(name=source.name, constants=_columns_in_path(source.location))
    with ExitStack() as stack:
        if kind in _STREAMED:
            reading_class = FollowingReading if options.lines else _STREAMED[kind]
            yield reading_class(stream, options, sink, stack), stream
        elif kind in ("wat", "wet"):
            yield DerivedReading(stream, options, sink), stream
        elif source.is_pipe:
            raise WarcfilterError("Parquet cannot be read from a pipe")
        else:
            from warcfilter.datasets.parquet import ParquetReading

            file = stack.enter_context(open_file(source))
            is_remote = bool(scheme(source.location))
            reading = ParquetReading(file, is_remote, options, sink, stack)
            if sink and not is_remote:
                yield reading, stream
            else:
                yield reading, None


def _columns_in_path(location: str) -> dict[str, str | int | None]:
    """Give the columns that a path spells as `name=value/`. Spark and Hive put there those that they partition by."""
    pairs = re.findall(r"(?<=/)(\w+)=([^/]*)(?=/)", location)
    return {unquote(name): _partition_value(unquote(value)) for name, value in pairs}


def _partition_value(text: str) -> str | int | None:
    if text == "__HIVE_DEFAULT_PARTITION__":
        return None
    if re.fullmatch(r"0|[1-9]\d{0,17}", text):
        return int(text)
    return text
