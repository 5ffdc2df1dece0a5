"""Checks an output folder's files against their receipts and index rows, and changes nothing.

For each input it checks the receipt's counts, the file's checksum and the number of rows. A WARC file is then read by
warcio, which had no part in writing it. Its captures must be the kept rows, in their order, none may say more than its
row, and no other record may belong to dropped captures alone.
"""

from collections import Counter, deque
from collections.abc import Iterator
from compression import zstd
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np
from warcio.archiveiterator import ArchiveIterator
from warcio.recordloader import ArcWarcRecord

from warcfilter.batches import Batch
from warcfilter.checking.recheck import Recheck, lenient
from warcfilter.datasets.keys import Columns
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.filtering.stale import StoredRows
from warcfilter.index.history import EarlierRelease, earlier_releases
from warcfilter.index.layout import Layout, ReceiptLocation
from warcfilter.index.reader import Index
from warcfilter.index.receipts import Receipt
from warcfilter.model import Findings
from warcfilter.output.checksums import checked_sha256, lost_receipts
from warcfilter.output.manifest import read_manifests
from warcfilter.output.resume import Survey
from warcfilter.patches import inflate_with_isal
from warcfilter.rules.judge import Judge
from warcfilter.runners.task import Failure
from warcfilter.signals import read_statements
from warcfilter.storage.locations import Source
from warcfilter.storage.scratch import Scratch
from warcfilter.storage.streams import Progress
from warcfilter.urls import Url, parse_url
from warcfilter.version import REVISION
from warcfilter.warc.captures import make_capture
from warcfilter.warc.codecs import GZIP, ZSTD_DICTIONARY_MAGIC, open_compressed, sniff_codec, zstd_dictionary
from warcfilter.warc.records import header_lines
from warcfilter.work.inputs import APPLIED_NAME, Work, own_share
from warcfilter.work.inventory import is_data
from warcfilter.work.running import run

_CAPTURES = ("response", "resource", "revisit")


class Checked(NamedTuple):
    receipt: Receipt
    recheck: Recheck
    sha256: str
    """That of a file which `apply` wrote."""


def check_folder(survey: Survey) -> Iterator[Failure]:
    """Find what does not belong in the folder."""
    layout = survey.layout
    yield from (Failure(layout.files + name, "it has no receipt") for name in _files_without_receipts(survey))
    for manifest in read_manifests(layout):
        for name in manifest.copied:
            if not layout.data.exists(name):
                yield Failure(name, "it was copied, but is missing")
    for problem in filter(None, (layout.missing_files(), layout.mixture())):
        yield Failure(str(layout.folder), f"it {problem}")


def _files_without_receipts(survey: Survey) -> Iterator[str]:
    layout = survey.layout
    for name, size in survey.sizes.items():
        file = Source(name, layout.data.path(layout.files + name), size)
        if file.key in survey.receipts:
            continue
        # A release also holds its card and the like, which need no receipt.
        if not layout.is_applied or is_data(file, APPLIED_NAME, is_chosen=False, columns=Columns()):
            yield name


def check_history(layout: Layout) -> Iterator[Failure]:
    """Find what is lost of the removals of earlier releases."""
    try:
        for earlier in earlier_releases(Index(layout)):
            earlier.check()
            deque(earlier.batches(earlier.schema.names), maxlen=0)  # Reading a page checks its checksum.
    except WarcfilterError as error:
        yield Failure(str(layout.folder), str(error))


def refuse_incomplete_evidence(index: Index) -> None:
    """Raise an error if a release's evidence lacks some of its files. What goes out to others must rest on all."""
    if isinstance(index, EarlierRelease):
        index.check()
    elif not index.is_list and index.layout.is_applied:
        layout = index.layout
        receipts = [location.read() for location in layout.receipts()]
        for name in chain(lost_receipts(layout, receipts), _files_without_receipts(Survey(layout))):
            raise UsageError(
                f"the evidence of {layout.data} is incomplete, since it lacks {name}; finish `apply`, or restore it"
            )


def check_outputs(
    survey: Survey, judge: Judge, has_new_rules: bool, work: Work, shared: Scratch
) -> Iterator[Checked | Failure]:
    """Check each input that has a receipt, or this shard's share of them."""
    layout = survey.layout
    locations: dict[Source, ReceiptLocation] = {}
    for location, *others in survey.receipts.values():
        try:
            receipt = location.read()
        except WarcfilterError as error:
            yield Failure(location.name.label, str(error))
            continue
        if others:
            yield Failure(receipt.name, "the index holds two parts for it")
        path = layout.data.path(layout.files + receipt.name) if receipt.output else receipt.name
        locations[Source(receipt.name, path, survey.sizes.get(receipt.name))] = location
    job = _VerifyJob(layout, judge, StoredRows(layout, locations, shared), has_new_rules)
    yield from (result for _, result in run(job, own_share(list(locations), work), work))


@dataclass
class _VerifyJob:
    """Checks one input's file and rows, in a worker, and raises `WarcfilterError` at the first fault."""

    layout: Layout
    judge: Judge
    rows: StoredRows
    has_new_rules: bool

    def __call__(self, source: Source, progress: Progress) -> Checked:
        folder = self.layout.data
        name = self.layout.files + source.name
        receipt = self.rows.receipts[source.key].read()
        counts = receipt.counts
        _require(
            counts.captures == counts.kept + counts.dropped
            and counts.dropped == sum(counts.reasons.values())
            and counts.records == counts.records_kept + counts.records_dropped,
            "the receipt's counts do not add up",
        )
        _require(not (receipt.is_left_out and folder.exists(name)), "it lost every row and was left out, but is there")
        sha256 = ""
        if receipt.output:
            _require(folder.exists(name), "the filtered file is missing")
            sha256 = checked_sha256(self.layout, receipt, progress)
        recheck = Recheck()
        if not self.rows.receipts[source.key].has_rows:
            _require(not self.has_new_rules, "an earlier release kept no rows of it, so it cannot be judged again")
            return Checked(receipt, recheck, sha256)
        stored = Counter[str]()
        for batch in self.rows.tables(source):
            stored["rows"] += len(batch)
            stored["dropped"] += batch["dropped"].true_count
            stored["captures"] += len(batch) - batch["warc_group_records"].null_count
        _require(
            (stored["rows"], stored["dropped"]) == (counts.captures, counts.dropped),
            "the index's rows do not match the receipt's counts",
        )
        if self.has_new_rules:
            are_documents = receipt.settings.source == "documents" and not stored["captures"]
            recheck.add_batches(self._judged_again(source), self.judge, are_documents)
        if receipt.output and (stored["captures"] or not self.layout.is_applied):
            with folder.open(name) as file, _inflated(file) as inflated:
                records = self._check_records(inflated, receipt, source)
            _require(records == counts.records_kept, f"it holds {records} records, not {counts.records_kept}")
        return Checked(receipt, recheck, sha256)

    def _judged_again(self, source: Source) -> Iterator[Batch]:
        """Judge the rows that are in the file: the kept ones, or all if it was only annotated."""
        judge = lenient(self.judge)
        is_annotated = self.rows.settings(source).options.get("--annotate")
        for batch, _ in self.rows.batches(source, dropped=None if is_annotated else False):
            if judge.forget:
                batch.findings = batch.findings.edit(judge.without_forgotten)
            yield judge.judge_batch(batch)

    def _check_records(self, file: IO[bytes], receipt: Receipt, source: Source) -> int:
        # Faults of older detectors and linking are told by a note, and are no fault of the folder.
        """Walk through a WARC file's records beside its kept rows, and give the number of records."""
        is_current = receipt.settings.revision == REVISION
        kept = _captures(batch for batch, _ in self.rows.batches(source, dropped=False))
        leaks = _Leaks(_captures(batch for batch, _ in self.rows.batches(source, dropped=True) if is_current))
        count = 0
        records = ArchiveIterator(file)
        row = next(kept, None)
        inflate_with_isal(records)
        for record in records:
            count += 1
            record_id = record.rec_headers.get("WARC-Record-ID") or None
            kind = record.rec_type.lower()
            is_next = row is not None and row.id == record_id
            if kind in ("warcinfo", "request", "metadata", "conversion") or not (is_next or kind in _CAPTURES):
                leaks.suspect(record)
                continue
            if not (row and is_next):
                raise WarcfilterError(f"{record_id} is not a kept capture")
            leaks.clear(record, row.url)
            if is_current or self.has_new_rules:
                self._refuse_what_the_index_lacks(record, row)
            row = next(kept, None)
        _require(row is None, "a kept capture is missing from it")
        leaks.refuse()
        return count

    def _refuse_what_the_index_lacks(self, record: ArcWarcRecord, row: _StoredCapture) -> None:
        """Raise an error if a kept record refuses and its row does not, or if its row does under the same rules."""
        policy = self.judge.policy
        deciding = policy.deciding(_read_again(record, row.url).statements)
        if deciding and not policy.dropping(row.findings.statements):
            raise WarcfilterError(f"judging it again drops {row.url} ({deciding.signal})")
        if self.has_new_rules:  # The stored rows have been judged by those already.
            return
        stored = policy.deciding(row.findings.statements)
        if stored:
            raise WarcfilterError(f"judging it again drops {row.url} ({stored.signal})")


class _StoredCapture(NamedTuple):
    id: str | None
    url: Url
    time: int
    findings: Findings


def _captures(batches: Iterator[Batch]) -> Iterator[_StoredCapture]:
    for batch in batches:
        urls = batch.subjects.parsed(np.arange(len(batch)))
        yield from map(_StoredCapture, batch.ids.to_pylist(), urls, batch.times.tolist(), batch.findings, strict=True)


class _Leaks:
    """Finds a request, metadata or conversion record that is tied to dropped captures alone."""

    def __init__(self, dropped: Iterator[_StoredCapture]) -> None:
        self._dropped = {hash(key) for capture in dropped for key in (capture.id, capture.url) if key}
        self._kept: set[int] = set()
        self._suspects: list[tuple[str, set[int]]] = []

    def suspect(self, record: ArcWarcRecord) -> None:
        """Remember a record that is no capture, if it is tied to a dropped one."""
        url = record.rec_headers.get("WARC-Target-URI") or ""
        ties = _ties(record, parse_url(url))
        if record.rec_type != "warcinfo" and not ties.isdisjoint(self._dropped):
            self._suspects.append((f"the {record.rec_type} record of {url}", ties))

    def clear(self, capture: ArcWarcRecord, url: Url | None) -> None:
        """Note a kept capture, which clears the suspects that are tied to it too."""
        if self._dropped:
            self._kept |= _ties(capture, url)

    def refuse(self) -> None:
        """Raise an error for the first suspect that no kept capture has cleared."""
        for name, ties in self._suspects:
            _require(not ties.isdisjoint(self._kept), f"it holds {name}, whose capture was dropped")


def _ties(record: ArcWarcRecord, url: Url | None) -> set[int]:
    """Give the hashes of what links a record to others: its URL, its id, and the ids that it refers to."""
    names = ("warc-record-id", "warc-concurrent-to", "warc-refers-to")
    return {hash(url), *(hash(value) for name, value in record.rec_headers.headers if name.lower() in names)}


def _read_again(record: ArcWarcRecord, url: Url | None) -> Findings:
    """Give what a record says when it is read again."""
    is_http = record.http_headers or (record.content_type or "").startswith("application/http")
    pairs = record.http_headers.headers if record.http_headers else []
    headers = header_lines(pairs if is_http else [("Content-Type", record.content_type or "")])
    identified = record.rec_headers.get("WARC-Identified-Payload-Type")
    return read_statements(make_capture(str(url), headers, memoryview(record.raw_stream.read()), None, identified))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise WarcfilterError(problem)


def _inflated(file: IO[bytes]) -> AbstractContextManager[Any]:
    """Open a WARC file for warcio, which inflates gzip itself, but reads neither zstd nor lz4."""
    start = file.read(8)
    if start.startswith(ZSTD_DICTIONARY_MAGIC):
        dictionary_size = int.from_bytes(start[4:], "little")
        return zstd.open(file, zstd_dict=zstd_dictionary(file.read(dictionary_size)))
    file.seek(0)
    codec = sniff_codec(start)
    return open_compressed(file, "rb", None if codec is GZIP else codec)
