"""The index's columns, and how statements and keys are spelt in them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from stringzilla import contains, count

from warcfilter.arrays import Numbers, keys_of, scattered, without_prefix
from warcfilter.batches import OUTCOME_FIELDS, Batch, FindingsColumn
from warcfilter.model import Statement, Verdict, decode_statements, encode_evidence, encode_json, with_evidence

FOOTER_KEY = b"warcfilter"
MAX_EVIDENCE_PER_SIGNAL = 16
_SHORTEST_QUOTATION = len('{"signal":"","use":"","evidence":{"carrier":"","text":""}}')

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
_CHECK_FIELDS = [*OUTCOME_FIELDS, pa.field("unheard", pa.string())]
VERDICT_COLUMNS = [field.name for field in (*VERDICT_FIELDS, *_CHECK_FIELDS)]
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
        *_CHECK_FIELDS,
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
    "outcome",
    "unchecked_cause",
    "unheard",
]


def verdict_columns(batch: Batch, names: Collection[str] = VERDICT_COLUMNS) -> dict[str, pa.Array]:
    """Make some of the `VERDICT_COLUMNS`. Only those that show evidence take work for single rows."""
    columns = _evidence_columns(batch.verdicts) if "evidence" in names or "tdm_policy" in names else {}
    if "statements" in names:
        columns["statements"] = batch.verdicts.to_arrow(_encoded_statements, pa.string())
    for name in VERDICT_COLUMNS:
        if name in names and name not in columns:
            columns[name] = batch.column(SCHEMA.field(name))
    return columns


def _encoded_statements(verdict: Verdict) -> bytes:
    encoded = sorted({encode_json(statement.without_evidence()) for statement in verdict.statements})
    return b"[%b]" % b",".join(encoded)


def _evidence_columns(verdicts: FindingsColumn[Verdict]) -> dict[str, pa.Array]:
    """Make `evidence` and `tdm_policy`. Most rows' evidence is copied as it is, and only the unusual is decoded."""
    speaking = np.flatnonzero(verdicts.is_speaking)
    evidence = verdicts.evidence(speaking)
    policies: list[str | None] = [None] * len(evidence)
    unusual = [place for place, text in enumerate(evidence) if text and _needs_reading(text)]
    for place, verdict in zip(unusual, verdicts.in_full(speaking[unusual]), strict=True):
        policies[place] = verdict.tdm_policy
        evidence[place] = encode_evidence(_capped(verdict.statements, verdict.deciding))
    texts = {
        "tdm_policy": pa.array(policies, pa.string()),
        "evidence": pa.array(evidence, pa.binary()).view(pa.string()),
    }
    return {name: scattered(values, speaking, len(verdicts)) for name, values in texts.items()}


def _needs_reading(evidence: bytes) -> bool:
    """Whether it may name a TDM policy, or quote more than the limit allows."""
    is_long = len(evidence) > MAX_EVIDENCE_PER_SIGNAL * _SHORTEST_QUOTATION
    return contains(evidence, b"_policy") or (is_long and count(evidence, b"{") > 2 * MAX_EVIDENCE_PER_SIGNAL)


def _capped(statements: Sequence[Statement], deciding: Statement | None) -> Sequence[Statement]:
    """Limit the quotations of each signal, with the deciding statement first.

    Past the limit, keep only what tells the URL and the file that a statement is about, which forgetting needs.
    """
    if len(statements) <= MAX_EVIDENCE_PER_SIGNAL:
        return statements
    quoted = Counter[str]()
    capped = []
    for statement in sorted(statements, key=lambda candidate: candidate is not deciding):
        quoted[statement.signal] += 1
        if quoted[statement.signal] <= MAX_EVIDENCE_PER_SIGNAL:
            capped.append(statement)
        elif statement.from_site or statement.about:
            without_text = statement.evidence and replace(statement.evidence, text="")
            capped.append(replace(statement, evidence=without_text))
    return capped


def full_statements(statements: str, evidence: str | None = None) -> tuple[Statement, ...]:
    """Give a row's statements, each with its evidence where that was kept."""
    return with_evidence(decode_statements(statements), evidence)


def record_id_keys(ids: pa.Array) -> Numbers:
    """Hash ids, so that the key is the same for `<urn:uuid:X>`, `urn:uuid:X` and `X`, in either case."""
    ids = pc.ascii_trim(ids, "<> ")
    if pc.string_is_ascii(ids).false_count:  # Arrow lowers a few other letters differently from Python.
        ids = pa.array(map(str.lower, ids.to_pylist()), pa.string())
    return keys_of(without_prefix(pc.ascii_lower(ids), "urn:uuid:"))


def widest_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """All the columns of several schemas. Files of one dataset may give a column of their own different types."""
    fields: dict[str, pa.Field] = {}
    for field in chain.from_iterable(schemas):
        earlier = fields.setdefault(field.name, field)
        if earlier.type != field.type and field.name not in (*SCHEMA.names, OTHER_URLS.name):
            fields[field.name] = _wider_field(earlier, field)
    return pa.schema(fields.values())


def _wider_field(first: pa.Field, second: pa.Field) -> pa.Field:
    """Give a field that holds the values of both, which is text if no other type does."""
    try:
        unified = pa.unify_schemas([pa.schema([first]), pa.schema([second])], promote_options="permissive")
    except pa.ArrowException:
        return first.with_type(pa.string())
    return unified[0]


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Give a batch the columns and types of a schema. One that it lacks is null, and dictionaries stay as they are."""
    columns = (batch[name] if name in batch.schema.names else pa.nulls(len(batch)) for name in schema.names)
    return pa.record_batch(list(map(as_type, columns, schema.types, strict=True)), schema.names)


def as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind or pa.types.is_dictionary(column.type):
        return column
    return column.cast(kind, safe=False)
