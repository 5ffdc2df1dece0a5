"""Turns the rows of an index back into the batch that the judge takes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.arrays import Numbers, as_mask, as_numbers, distinct, kept
from warcfilter.batches import Batch, FindingsColumn
from warcfilter.dates import plausible_times
from warcfilter.index.schema import OTHER_URLS
from warcfilter.model import Findings, decode_statements
from warcfilter.rules.settings import Settings
from warcfilter.subjects import Subjects, WrittenUrls

STORED_FINDINGS = ["robots_txt", "unmatched", "unheard", "statements", "evidence"]


def distinct_rows(rows: pa.RecordBatch, columns: Sequence[str]) -> tuple[list[tuple[Any, ...]], Numbers]:
    """Give the distinct combinations of some columns, and each row's place among them.

    Most rows share their statements with many others, so whatever follows from those is worked out once.
    """
    places = np.zeros(len(rows), np.int64)
    for name in columns:
        column = rows[name].dictionary_encode()
        choices = len(column.dictionary) + 1
        examples, places = distinct(places * choices + as_numbers(column.indices.fill_null(choices - 1)))
    values = (_decoded(rows[name].take(examples)).to_pylist() for name in columns)
    return list(zip(*values, strict=True)), places


def stored_batch(rows: pa.RecordBatch, settings: Settings) -> Batch:
    """Make a batch of stored rows. They need the columns `url`, `fetch_time`, `site_answered` and `STORED_FINDINGS`."""
    ids = rows["record_id"] if "record_id" in rows.schema.names else pa.nulls(len(rows), pa.string())
    times = plausible_times(as_numbers(rows["fetch_time"]))
    answered = as_numbers(rows["site_answered"]) // 1000
    return Batch(ids, stored_subjects(rows, settings), times, stored_findings(rows), answered)


def stored_subjects(rows: pa.RecordBatch, settings: Settings) -> Subjects:
    has_url = as_mask(rows["url"].is_valid())
    written = [WrittenUrls(np.flatnonzero(has_url), kept(rows["url"], has_url))]
    if OTHER_URLS.name in rows.schema.names:
        written.append(WrittenUrls.of_lists(rows[OTHER_URLS.name]))
    return Subjects.of_written(written, are_of_captures=settings.source != "documents")


def stored_findings(rows: pa.RecordBatch) -> FindingsColumn[Findings]:
    """Decode each distinct value of the findings once. A row's evidence is read only when it is asked for."""
    combinations, places = distinct_rows(rows, STORED_FINDINGS[:-1])
    values = [decode_findings(*combination) for combination in combinations]

    def quote(positions: Numbers) -> list[bytes | None]:
        return _decoded(rows["evidence"].take(positions)).cast(pa.binary()).to_pylist()

    return FindingsColumn(values, places, quote)


@lru_cache(maxsize=4096)
def decode_findings(coverage: Any, unmatched: bool | None, unheard: Any, statements: str) -> Findings:
    """Make findings of a row's stored values. A row that does not tell whether it matched counts as unmatched."""
    return Findings(decode_statements(statements), coverage, unmatched is not False, unheard)


def rows_that_name_subjects(rows: pa.RecordBatch) -> Numbers:
    """Give the rows in which some statement says what it is about."""
    return np.flatnonzero(as_mask(pc.match_substring(_decoded(rows["evidence"]), '"about":')))


def _decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
