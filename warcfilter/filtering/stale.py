"""Finds stale inputs: finished ones whose index rows lack a refusal that site files now make. Opens no input.

The name of a receipt holds a digest of the site files that its input was judged by. Where today's digest is another,
the stored rows are judged again, and the input is stale if any of them gains a refusal.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.batches import Batch, FindingsColumn
from warcfilter.errors import WarcfilterError, notify
from warcfilter.gathering.bundled import BundledSiteFiles
from warcfilter.index.layout import Layout, ReceiptLocation
from warcfilter.index.reader import Index, RowsByInput
from warcfilter.index.stored import stored_batch
from warcfilter.model import DENY_LIST, UNREAD_TERMS, Findings, Statement
from warcfilter.output.resume import Survey
from warcfilter.rules.settings import Settings
from warcfilter.runners.task import Failure
from warcfilter.sites.format import StoreFacts
from warcfilter.sites.preview import OtherInputs
from warcfilter.storage.locations import Source
from warcfilter.storage.scratch import Scratch, scratch
from warcfilter.storage.streams import Progress
from warcfilter.work.inputs import Work
from warcfilter.work.running import run

_COLUMNS = [
    "record_id",
    "url",
    "fetch_time",
    "dropped",
    "robots_txt",
    "unmatched",
    "unheard",
    "site_answered",
    "other_urls",
    "statements",
    "evidence",
    "warc_group_records",
]
STALE = "site files that refuse some of its pages came after it was finished; name it, or run its shard, again"


def stale_outputs(
    survey: Survey, bundled: BundledSiteFiles, named: Sequence[Source], skipped: Container[str], work: Work
) -> Iterator[Source]:
    """Give the stale inputs of a folder, but for those whose keys are in `skipped`.

    An input that is not `named` is taken to be where its receipt says.
    """
    by_key = {source.key: source for source in named}
    by_digest: dict[str, Source] = {}
    changed: dict[Source, ReceiptLocation] = {}
    for key, (location, *_) in survey.receipts.items():
        digest = location.name.site_files_digest.partition("_")[0]
        if key in skipped:
            continue
        # A digest of over 8 characters starts with its input's folder, so one receipt tells where all such inputs lie.
        source = by_key.get(key) or by_digest.get(digest) or _source_of(location)
        if len(digest) > 8 and key not in by_key:
            by_digest[digest] = source
        if digest != bundled.digest(source) and bundled.has_any(source):
            changed[by_key.get(key) or _source_of(location)] = location
    if not changed:
        return
    for source in changed:
        bundled.judge_for(source, work)  # Builds its stores before the workers start.
    with scratch() as shared:
        job = partial(_lacks_a_refusal, bundled, StoredRows(survey.layout, changed, shared))
        for source, result in run(job, list(changed), {"jobs": work.get("jobs")}):
            if isinstance(result, Failure):
                raise WarcfilterError(str(result))
            if result:
                yield source


def _source_of(location: ReceiptLocation) -> Source:
    receipt = location.read()
    return Source(receipt.name, receipt.location)


class StoredRows:
    """The index rows of some finished inputs."""

    def __init__(
        self,
        layout: Layout,
        receipts: Mapping[Source, ReceiptLocation],
        shared: Scratch,
        more_columns: Sequence[str] = (),
    ) -> None:
        self.receipts = {source.key: location for source, location in receipts.items()}
        compacted = [name for location in receipts.values() if not location.file for name in location.read().row_names]
        self._rows = RowsByInput(Index(layout), compacted.copy, [*_COLUMNS, *more_columns], shared)

    def settings(self, source: Source) -> Settings:
        return self.receipts[source.key].read().settings

    def site_facts(self, source: Source) -> StoreFacts | None:
        """Describe the site files that an input was judged by. Give None if it has no receipt that can be read."""
        with suppress(WarcfilterError):
            if source.key in self.receipts:
                return self.settings(source).sites
        return None

    def tables(self, source: Source) -> Iterator[pa.RecordBatch]:
        location = self.receipts[source.key]
        return self._rows.batches(location.read(), location)

    def batches(self, source: Source, dropped: bool | None = None) -> Iterator[tuple[Batch, list[str]]]:
        """Give an input's rows in batches, each with its URLs as written. `dropped` picks the dropped or kept rows."""
        settings = self.settings(source)
        for rows in self.tables(source):
            if dropped is not None:
                rows = rows.filter(pc.equal(rows["dropped"], dropped))
            if len(rows):
                yield stored_batch(rows, settings), rows["url"].to_pylist()

    def from_elsewhere(self, source: Source) -> dict[tuple[str | None, str], Findings]:
        """Give what site files and other inputs had said of an input's captures, by id and URL."""
        earlier: dict[tuple[str | None, str], Findings] = {}
        if source.key not in self.receipts:
            return earlier
        try:
            for batch, urls in self.batches(source):
                for record_id, url, findings in zip(batch.ids.to_pylist(), urls, batch.findings, strict=True):
                    statements = tuple(filter(_is_from_elsewhere, findings.statements))
                    if statements:
                        earlier[record_id, url] = Findings(statements, findings.robots_txt)
        except WarcfilterError:  # Doing its input again is how a damaged part is mended.
            notify(f"The index of {source.shown} is damaged, so only the site files that are at hand now count for it.")
        return earlier


def _is_from_elsewhere(statement: Statement) -> bool:
    """Tell whether a statement came from outside its input, so that reading the input again might not give it.

    A licence that was not read does not count, since it is looked for anew.
    """
    if statement.signal == UNREAD_TERMS and statement.link:
        return False
    return statement.from_site or (statement.inherited and statement.signal != DENY_LIST)


def _lacks_a_refusal(bundled: BundledSiteFiles, rows: StoredRows, source: Source, _progress: Progress) -> bool:
    """Tell whether judging an input's stored rows again adds a refusal to any of them.

    Any refusal counts, and not only one that drops the page today, since the index serves every policy.
    """
    judge = bundled.judge_for(source)
    others = OtherInputs(bundled.pages)
    for batch, urls in rows.batches(source):
        stored = batch.findings
        if bundled.pages:
            batch.findings = FindingsColumn.of(list(map(others.with_its_page, stored, urls, strict=True)))
        verdicts = judge.judge_batch(batch).verdicts
        for old, new in set(zip(stored.places.tolist(), verdicts.places.tolist(), strict=True)):
            if _refusals(verdicts.distinct[new]) - _refusals(stored.distinct[old]):
                return True
    return False


def _refusals(findings: Findings) -> set[tuple[str, ...]]:
    """Give each thing that is refused to each agent, however the statements group them."""
    return {
        (statement.signal, statement.use, statement.basis, agent)
        for statement in findings.statements
        if statement.stance == "refuses"
        for agent in statement.agents or [""]
    }
