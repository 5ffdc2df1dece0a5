"""Checks an output folder again, with a WARC reader that had no part in writing it."""

from collections.abc import Iterator
from compression import zstd
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, NamedTuple, Unpack

import numpy as np
from warcio.archiveiterator import ArchiveIterator
from warcio.recordloader import ArcWarcRecord

from warcfilter.batches import Batch
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.index.layout import Layout, ReceiptLocation
from warcfilter.index.reader import open_index
from warcfilter.index.receipts import Footer, Receipt
from warcfilter.jobs.bundled import BundledSiteFiles
from warcfilter.jobs.inputs import APPLIED_NAME, NAMES, CrawlOptions, Limits, gather, names_inputs, own_share
from warcfilter.jobs.inventory import Inventory, is_data, take_inventory
from warcfilter.jobs.running import Summary, run
from warcfilter.jobs.stale import StoredRows, stale_outputs
from warcfilter.model import Findings
from warcfilter.output.manifest import read_manifests
from warcfilter.output.resume import Survey
from warcfilter.patches import inflate_with_isal
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import make_judge, names_a_rule, refuse_unknown
from warcfilter.rules.policy import PRESETS
from warcfilter.rules.settings import Kind
from warcfilter.runners.task import Failure
from warcfilter.signals import read_statements
from warcfilter.storage.locations import Location, Locations, Source, name_key
from warcfilter.storage.scratch import scratch
from warcfilter.storage.streams import Progress, Stream
from warcfilter.urls import Url, parse_url
from warcfilter.version import REVISION
from warcfilter.warc.captures import make_capture
from warcfilter.warc.codecs import GZIP, ZSTD_DICTIONARY_MAGIC, open_compressed, sniff_codec, zstd_dictionary
from warcfilter.warc.records import header_lines

_CAPTURES = ("response", "resource", "revisit")


def verify(out: Location, inputs: Locations = (), **options: Unpack[CrawlOptions]) -> Summary:
    """Check the receipts, the index and the filtered files against each other, and judge the WARC files again.

    Raises `FilesFailedError` for any fault, or if some of the given inputs are unfinished.
    """
    refuse_unknown(options, CrawlOptions)
    layout, summary = Layout.at(out), Summary()
    if layout.is_applied and names_a_rule(options):
        raise UsageError(f"{layout.folder} is an output of `apply`, which cannot be judged again; leave out the rules")
    settings = None
    with suppress(WarcfilterError, IndexError):  # A folder without a readable part is reported below.
        settings = layout.parts[0].footer(Footer).settings
    kind = settings.source if settings else "warc"
    survey = Survey(layout)
    is_unwritten = not (survey.receipts or layout.parts or any(read_manifests(layout)))
    if is_unwritten and (not names_inputs(inputs, options) or _holds_a_release(layout)):
        open_index(out)  # This says what the folder is instead.
    expected = _expected(inputs, options, layout, kind, summary.notes) if names_inputs(inputs, options) else []
    summary.noun = "document" if layout.is_applied or kind == "documents" else "capture"
    judge = make_judge(options, settings.policy if settings else PRESETS["default"])
    has_own_sites = bool(settings and settings.has_own_sites)
    bundled = BundledSiteFiles(
        judge, options if has_own_sites else {"sites": False}, Limits(salvage=True), layout.folder
    )
    bundled.settle([])
    summary.notes += settings.caveats() if settings else ()
    summary.policy = judge.policy.name
    for result in chain(_check_folder(survey), _check_outputs(survey, judge, options)):
        summary.add(result)
    fingerprint = min((found[0].name.fingerprint for found in survey.receipts.values()), default="")
    share = own_share(expected, options)
    to_do = survey.unfinished(share, fingerprint, needs_file=bool(survey.sizes), overwrite=True)
    if not (summary.failures or layout.is_applied):
        skipped = {source.key for source in set(expected).difference(share).union(to_do)}
        to_do += stale_outputs(survey, bundled, expected, skipped, options)
    summary.unfinished = [source.name if names_inputs((), options) else source.shown for source in to_do]
    for manifest in () if expected else read_manifests(layout):
        summary.unfinished += (name for name in manifest.data if name_key(name) not in survey.receipts)
        summary.notes += Inventory([], manifest.left_out).notes()
    summary.checked().notes.append("Verified: no faults were found.")
    return summary


def _holds_a_release(layout: Layout) -> bool:
    return any(not name.startswith(layout.files) for name in layout.folder.sizes(""))


def _expected(inputs: Locations, options: CrawlOptions, layout: Layout, kind: Kind, notes: list[str]) -> list[Source]:
    if not (layout.is_applied or kind == "documents"):
        return gather(inputs, options, NAMES[kind], layout.folder, notes, crawl_part=kind)
    inventory = take_inventory(inputs, options, layout.data, APPLIED_NAME if layout.is_applied else NAMES[kind])
    notes += inventory.notes()
    return inventory.data


def _check_folder(survey: Survey) -> Iterator[Failure]:
    """Find what does not belong in the folder."""
    layout = survey.layout
    for name, size in survey.sizes.items():
        file = Source(name, layout.data.path(layout.files + name), size)
        if file.key not in survey.receipts and (not layout.is_applied or is_data(file, APPLIED_NAME, is_chosen=False)):
            yield Failure(layout.files + name, "it has no receipt")
    for name in (name for manifest in read_manifests(layout) for name in manifest.copied):
        if not layout.data.exists(name):
            yield Failure(name, "it was copied, but is missing")
    for problem in filter(None, (layout.missing_files(), layout.mixture())):
        yield Failure(str(layout.folder), f"it {problem}")


def _check_outputs(survey: Survey, judge: Judge, options: CrawlOptions) -> Iterator[Receipt | Failure]:
    layout, locations = survey.layout, dict[Source, ReceiptLocation]()
    for found, *others in survey.receipts.values():
        try:
            receipt = found.read()
        except WarcfilterError as error:
            yield Failure(found.name.label, str(error))
            continue
        if others:
            yield Failure(receipt.name, "the index holds two parts for it")
        location = layout.data.path(layout.files + receipt.name) if receipt.output else receipt.name
        locations[Source(receipt.name, location, survey.sizes.get(receipt.name))] = found
    with scratch() as shared:
        job = _VerifyJob(layout, judge, StoredRows(layout, locations, shared), names_a_rule(options))
        yield from (result for _, result in run(job, own_share(list(locations), options), options))


@dataclass
class _VerifyJob:
    layout: Layout
    judge: Judge
    rows: StoredRows
    has_new_rules: bool

    def __call__(self, source: Source, progress: Progress) -> Receipt:
        folder, name = self.layout.data, self.layout.files + source.name
        receipt = self.rows.receipts[source.key].read()
        counts = receipt.counts
        _require(
            counts.captures == counts.kept + counts.dropped
            and counts.dropped == sum(counts.reasons.values())
            and counts.records == counts.records_kept + counts.records_dropped,
            "the receipt's counts do not add up",
        )
        if receipt.output:
            _require(folder.exists(name), "the filtered file is missing")
            with folder.open(name) as file:
                content = Stream(file.read, progress).content()
            _require(content == receipt.output, "its size or checksum is not the receipt's")
        if not self.rows.receipts[source.key].has_rows:
            return receipt
        rows = dropped = captures = 0
        for batch in self.rows.tables(source):
            rows, dropped = rows + len(batch), dropped + batch["dropped"].true_count
            captures += len(batch) - batch["warc_group_records"].null_count
        _require(
            (rows, dropped) == (counts.captures, counts.dropped), "the index's rows do not match the receipt's counts"
        )
        if receipt.output and (captures or not self.layout.is_applied):
            with folder.open(name) as file, _inflated(file) as inflated:
                records = self._check_records(inflated, receipt, source)
            _require(records == counts.records_kept, f"it holds {records} records, not {counts.records_kept}")
        return receipt

    def _check_records(self, file: IO[bytes], receipt: Receipt, source: Source) -> int:
        # Faults of older detectors and linking are told by a note, and are no fault of the folder.
        is_current = receipt.settings.revision == REVISION
        kept = _captures(batch for batch, _ in self.rows.batches(source, dropped=False))
        leaks = _Leaks(_captures(batch for batch, _ in self.rows.batches(source, dropped=True) if is_current))
        count = 0
        records, row = ArchiveIterator(file), next(kept, None)
        inflate_with_isal(records)
        for record in records:
            count += 1
            record_id, kind = record.rec_headers.get("WARC-Record-ID") or None, record.rec_type.lower()
            is_next = row is not None and row.id == record_id
            if kind in ("warcinfo", "request", "metadata", "conversion") or not (is_next or kind in _CAPTURES):
                leaks.suspect(record)
                continue
            if not (row and is_next):
                raise WarcfilterError(f"{record_id} is not a kept capture")
            leaks.clear(record, row.url)
            if is_current or self.has_new_rules:
                findings = _said(record, row.url, self.judge.without_forgotten(row.findings))
                verdict = self.judge.judge(findings, [row.url], row.time or None)
                _require(not verdict.dropped, f"judging it again drops {row.url} ({verdict.reason})")
            row = next(kept, None)
        _require(row is None, "a kept capture is missing from it")
        leaks.refuse()
        return count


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
        url = record.rec_headers.get("WARC-Target-URI") or ""
        ties = _ties(record, parse_url(url))
        if record.rec_type != "warcinfo" and not ties.isdisjoint(self._dropped):
            self._suspects.append((f"the {record.rec_type} record of {url}", ties))

    def clear(self, capture: ArcWarcRecord, url: Url | None) -> None:
        if self._dropped:
            self._kept |= _ties(capture, url)

    def refuse(self) -> None:
        for name, ties in self._suspects:
            _require(not ties.isdisjoint(self._kept), f"it holds {name}, whose capture was dropped")


def _ties(record: ArcWarcRecord, url: Url | None) -> set[int]:
    names = ("warc-record-id", "warc-concurrent-to", "warc-refers-to")
    return {hash(url), *(hash(value) for name, value in record.rec_headers.headers if name.lower() in names)}


def _said(record: ArcWarcRecord, url: Url | None, stored: Findings) -> Findings:
    """What a record says when it is read again, and what the scan's site files said of it."""
    is_http = record.http_headers or (record.content_type or "").startswith("application/http")
    pairs = record.http_headers.headers if record.http_headers else []
    headers = header_lines(pairs if is_http else [("Content-Type", record.content_type or "")])
    identified = record.rec_headers.get("WARC-Identified-Payload-Type")
    own = read_statements(make_capture(str(url), headers, memoryview(record.raw_stream.read()), None, identified))
    return Findings(own.statements + stored.statements)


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
