"""The index's columns, and how statements and keys are spelt in them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain, count

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from warcfilter.model import Statement, Verdict
from warcfilter.urls import Url

FOOTER_KEY = b"warcfilter"
MAX_EVIDENCE_PER_SIGNAL = 16
NO_STATEMENTS = "[]"
_ROWS_WORTH_ARROW_COMPUTE = 4096  # Loading it takes as long as filtering 400 pages.

VERDICT_FIELDS = [
    pa.field("dropped", pa.bool_()),
    pa.field("reason", pa.string()),
    pa.field("signals", pa.list_(pa.string())),
    pa.field("tdm_policy", pa.string()),
    pa.field("robots_txt", pa.string()),
    pa.field("statements", pa.string()),
    pa.field("evidence", pa.string()),
    pa.field("unmatched", pa.bool_()),
]
VERDICT_COLUMNS = [field.name for field in VERDICT_FIELDS]
SCHEMA = pa.schema(
    [
        ("record_id", pa.string()),
        ("url", pa.string()),
        ("url_host_name", pa.string()),
        ("fetch_time", pa.timestamp("ms", "UTC")),
        ("fetch_status", pa.int16()),
        ("content_mime_type", pa.string()),
        ("content_digest", pa.string()),
        ("warc_filename", pa.string()),
        ("warc_record_offset", pa.int64()),
        ("warc_record_length", pa.int64()),
        *VERDICT_FIELDS,
        ("capture_number", pa.int64()),
        ("warc_group_offset", pa.int64()),
        ("warc_group_length", pa.int64()),
        ("warc_group_records", pa.int16()),
        ("output_record_offset", pa.int64()),
        ("output_record_length", pa.int64()),
        ("url_host_name_reversed", pa.string()),
        ("record_id_key", pa.int64()),
        ("url_key", pa.int64()),
    ]
)
SORT_COLUMN = "url_host_name_reversed"
SORT_ORDER = f"{SORT_COLUMN}, url, warc_filename, capture_number"
OTHER_URLS = pa.field("other_urls", pa.list_(pa.string()))
"""An index of documents has this column too, and those that were carried over from the dataset."""
SAMPLE_KEY = pa.field("sample_key", pa.string())
"""In the index of a WebDataset shard, this tells the sample."""
REPETITIVE_COLUMNS = [
    "content_mime_type",
    "warc_filename",
    "reason",
    "tdm_policy",
    "robots_txt",
    "statements",
]

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[Statement, ...]).decode


def verdict_columns(verdicts: Sequence[Verdict], names: Collection[str] = VERDICT_COLUMNS) -> dict[str, pa.Array]:
    """Some columns of `VERDICT_FIELDS`. Rows often share one verdict, which is then encoded once."""
    distinct = dict(zip(map(id, verdicts), verdicts, strict=True))
    values = list(map(verdict_values, distinct.values()))
    places = list(map(dict(zip(distinct, count(), strict=False)).__getitem__, map(id, verdicts)))
    is_few = len(places) < _ROWS_WORTH_ARROW_COMPUTE
    columns = zip(
        VERDICT_FIELDS, zip(*(map(values.__getitem__, places) if is_few else values), strict=True), strict=True
    )
    arrays = {field.name: pa.array(column, field.type) for field, column in columns if field.name in names}
    indices = pa.array(places, pa.int32())
    return arrays if is_few else {name: array.take(indices) for name, array in arrays.items()}


def verdict_values(verdict: Verdict) -> tuple[object, ...]:
    """The values of `VERDICT_FIELDS`."""
    statements = verdict.statements
    if not statements:
        return False, None, (), None, verdict.robots_txt, NO_STATEMENTS, None, verdict.unmatched
    with_evidence = _capped(
        [statement for statement in statements if statement.evidence or statement.about], verdict.deciding
    )
    bare = sorted({_encode(statement.without_evidence()) for statement in statements})
    return (
        verdict.dropped,
        verdict.reason,
        verdict.signals,
        verdict.tdm_policy,
        verdict.robots_txt,
        f"[{b','.join(bare).decode()}]",
        _encode(with_evidence).decode() if with_evidence else None,
        verdict.unmatched,
    )


def _capped(statements: list[Statement], deciding: Statement | None) -> list[Statement]:
    """Past the limit only the words are left out, since a later store must know which capture said it."""
    if len(statements) <= MAX_EVIDENCE_PER_SIGNAL:
        return statements
    quoted, capped = Counter[str](), []
    for each in sorted(statements, key=lambda statement: statement is not deciding):
        quoted[each.signal] += 1
        if quoted[each.signal] <= MAX_EVIDENCE_PER_SIGNAL:
            capped.append(each)
        elif each.from_site or each.about:
            capped.append(replace(each, evidence=each.evidence and replace(each.evidence, text="")))
    return capped


@lru_cache(maxsize=4096)
def decode_statements(statements: str) -> tuple[Statement, ...]:
    return _decode(statements)


def full_statements(statements: str, evidence: str | None = None) -> list[Statement]:
    """A row's statements, each with its evidence where that was kept."""
    shown = _decode(evidence) if evidence else ()
    covered = set(map(Statement.without_evidence, shown))
    return [*shown, *(statement for statement in decode_statements(statements) if statement not in covered)]


def record_id_key(record_id: str) -> int:
    """Hash an id, so that it is the same for `<urn:uuid:X>`, `urn:uuid:X` and `X`, in either case."""
    bare = record_id.strip("<> ").lower().removeprefix("urn:uuid:")
    return xxh3_64_intdigest(bare.encode("utf-8", "replace")) - (1 << 63)


def url_key(url: Url) -> int:
    return xxh3_64_intdigest((url.origin + url.path).encode("utf-8", "replace")) - (1 << 63)


def widest_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All the columns of several schemas. Files of one dataset may give a column of their own different types."""
    fields: dict[str, pa.Field] = {}
    for field in chain.from_iterable(schemas):
        known = fields.setdefault(field.name, field)
        if known.type != field.type and field.name not in (*SCHEMA.names, OTHER_URLS.name):
            try:
                fields[field.name] = pa.unify_schemas(
                    [pa.schema([known]), pa.schema([field])], promote_options="permissive"
                )[0]
            except pa.ArrowException:
                fields[field.name] = known.with_type(pa.string())
    return pa.schema(fields.values())


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A column that the batch lacks is null, and those that were read as dictionaries stay so."""
    columns = (batch[name] if name in batch.schema.names else pa.nulls(len(batch)) for name in schema.names)
    return pa.record_batch(list(map(as_type, columns, schema.types)), schema.names)


def as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if column.type == kind or pa.types.is_dictionary(column.type) else column.cast(kind, safe=False)
