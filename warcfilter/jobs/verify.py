"""Checks one input's output again, with readers that had no part in writing it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from isal import isal_zlib
from warcio.archiveiterator import ArchiveIterator
from warcio.recordloader import ArcWarcRecord

from warcfilter.errors import WarcfilterError
from warcfilter.index.by_input import RowsByInput
from warcfilter.index.holders import Holder, read_receipt
from warcfilter.index.layout import WARCS
from warcfilter.index.schema import decode_statements
from warcfilter.jobs.output import Output
from warcfilter.judging import Judge
from warcfilter.receipts import Receipt
from warcfilter.signals import read_capture_statements
from warcfilter.storage.folder import Folder
from warcfilter.storage.source import Progress, Source, Stream
from warcfilter.urls import parse_url
from warcfilter.warc.captures import make_capture
from warcfilter.warc.codecs import GZIP, ZSTD_DICTIONARY_MAGIC, open_compressed, sniff_codec, zstd, zstd_dictionary
from warcfilter.warc.headers import make_headers

COLUMNS = ["record_id", "url", "fetch_time", "dropped", "statements"]


@dataclass
class VerifyJob:
    folder: Folder
    judge: Judge
    holders: dict[str, Holder]
    """Of each receipt, by the name of its source."""
    by_input: RowsByInput

    def __call__(self, source: Source, progress: Progress) -> Receipt:
        holder = self.holders[source.name]
        receipt = read_receipt(holder)
        counts = receipt.counts
        verdicts = [0, 0]
        for row in self.by_input.rows(receipt.name, holder):
            verdicts[row["dropped"]] += 1
        _require(verdicts == [counts.kept, counts.dropped], "the index's rows do not match the receipt's counts")
        _require(
            counts.captures == counts.kept + counts.dropped
            and counts.dropped == sum(counts.reasons.values())
            and counts.records == counts.records_kept + counts.records_dropped,
            "the receipt's counts do not add up",
        )
        if receipt.output:
            _check_bytes(self.folder, WARCS + receipt.name, receipt, progress)
            with self.folder.open(WARCS + receipt.name) as file:
                kept = (row for row in self.by_input.rows(receipt.name, holder) if not row["dropped"])
                with _inflated(file) as inflated:
                    records = self._check_records(inflated, kept)
            _require(records == counts.records_kept, f"it holds {records} records, not {counts.records_kept}")
        return receipt

    def _check_records(self, file: IO[bytes], kept: Iterator[dict[str, Any]]) -> int:
        count, row = 0, next(kept, None)
        records = ArchiveIterator(file)
        records.reader.DECOMPRESSORS = {"gzip": partial(isal_zlib.decompressobj, 31)}  # Over twice as fast as zlib.
        for record in records:
            count += 1
            record_id, kind = record.rec_headers.get("WARC-Record-ID"), record.rec_type.lower()
            is_known = kind in ("warcinfo", "request", "metadata", "conversion")
            if kind in ("response", "resource", "revisit") or (not is_known and row and row["record_id"] == record_id):
                _require(
                    row is not None and row["record_id"] == (record_id or None), f"{record_id} is not a kept capture"
                )
                assert row is not None
                self._judge_again(record, row)
                row = next(kept, None)
        _require(row is None, "a kept capture is missing from it")
        return count

    def _judge_again(self, record: ArcWarcRecord, row: dict[str, Any]) -> None:
        is_http = record.http_headers or (record.content_type or "").startswith("application/http")
        pairs = record.http_headers.headers if record.http_headers else []
        headers = make_headers(pairs if is_http else [("Content-Type", record.content_type or "")])
        capture = make_capture(
            row["url"],
            headers,
            memoryview(record.raw_stream.read()),
            None,
            record.rec_headers.get("WARC-Identified-Payload-Type"),
        )
        statements = [*read_capture_statements(capture), *decode_statements(row["statements"])]
        verdict = self.judge.reconsider(statements, parse_url(row["url"]), row["fetch_time"])
        _require(not verdict.dropped, f"judging it again drops {row['url']} ({verdict.reason})")


@dataclass
class VerifyAppliedJob:
    """For the output of `apply`, which has no rows to check it against."""

    output: Output
    holders: dict[str, Holder]

    def __call__(self, source: Source, progress: Progress) -> Receipt:
        receipt = self.output.read(self.holders[source.name])
        _check_bytes(self.output.folder, source.name, receipt, progress)
        return receipt


def _check_bytes(folder: Folder, name: str, receipt: Receipt, progress: Progress) -> None:
    _require(folder.exists(name), "the filtered file is missing")
    with folder.open(name) as file:
        _require(Stream(file.read, progress).content() == receipt.output, "its size or checksum is not the receipt's")


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise WarcfilterError(problem)


def _inflated(file: IO[bytes]) -> AbstractContextManager[Any]:
    """warcio reads neither zstd nor lz4."""
    start = file.read(8)
    if start.startswith(ZSTD_DICTIONARY_MAGIC):
        return zstd.open(file, zstd_dict=zstd_dictionary(file.read(int.from_bytes(start[4:], "little"))))
    file.seek(0)
    codec = sniff_codec(start)
    return open_compressed(file, "rb", None if codec is GZIP else codec)
