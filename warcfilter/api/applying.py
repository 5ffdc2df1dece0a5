"""Filtering files by an index."""

from collections.abc import Iterator
from typing import Unpack, get_args

from warcfilter.api.inputs import APPLIED_NAME, gather
from warcfilter.api.options import Location, Locations, Options, Rules, as_list, refuse_unknown
from warcfilter.api.rules import judge_for, make_judge
from warcfilter.api.running import run_into
from warcfilter.api.summary import NO_SITES_NOTE, Summary
from warcfilter.errors import UsageError
from warcfilter.index.layout import WARCS
from warcfilter.index.reader import Index
from warcfilter.jobs.apply import ApplyJob
from warcfilter.jobs.apply.documents import Columns
from warcfilter.jobs.apply.warc import Refilter
from warcfilter.jobs.matching import Matcher, Unmatched
from warcfilter.jobs.output import PlainOutput
from warcfilter.judging import Judge
from warcfilter.settings import Settings, StoreFacts
from warcfilter.storage.opening import open_folder
from warcfilter.storage.scratch import scratch
from warcfilter.storage.source import name_key
from warcfilter.warc.records import MAX_RECORD_SIZE


def apply(
    inputs: Locations,
    out: Location,
    *,
    index: Locations = (),
    id_column: str | None = None,
    url_column: str | None = None,
    unmatched: Unmatched = "fail",
    annotate: bool = False,
    overwrite: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **options: Unpack[Options],
) -> Summary:
    """Write WARC, WET, WAT, JSONL or Parquet files into `out`, without what the index says was refused.

    Without an index, rows are judged by their URL alone, with `sites` or `deny`.
    """
    refuse_unknown(options, Options)
    if str(out) == "-":
        raise UsageError("apply writes into a folder, and not to standard output")
    known, judge, settings = load_basis(index, unmatched, options)
    folder, columns, summary = open_folder(out), Columns(id_column, url_column), Summary()
    parent, is_below, _ = f"{folder.location}/".rpartition(f"/{WARCS}")
    if is_below and known and any(part.folder.location == parent for part in known.parts):
        raise UsageError(f"{folder} belongs to `filter`, whose receipts describe it; use another output folder")
    summary.notes += _notes(known, judge, unmatched, annotate)
    sources = gather(inputs, options, APPLIED_NAME, folder, summary)
    output = PlainOutput(folder, settings.fingerprint(known and known.digest(), unmatched, annotate, columns))
    with scratch(folder, name_key(f"scratch {options.get('shard')} {sources[0].name}")) as shared:
        refilter = Refilter(known, judge, output, sources, shared, max_record_size)
        job = ApplyJob(output, settings, Matcher(known, judge, unmatched, shared), refilter, columns, annotate)
        return run_into(output, job, sources, options, summary, overwrite)


def _notes(index: Index | None, judge: Judge | None, unmatched: Unmatched, annotate: bool) -> Iterator[str]:
    """What this run does not do, though its user may think so."""
    scans, sites = index.settings if index else [], judge and judge.sites
    if not sites and not (scans and all(scan.sites for scan in scans)):
        yield NO_SITES_NOTE
    if sites and any(scan.sites and _size(scan.sites) > _size(sites.facts) for scan in scans):
        yield "This site store is smaller than the scan's, and replaces it: what only that one knew no longer counts."
    if index is None:
        yield "Rows were judged by URL alone; headers and tags need --index."
    if unmatched == "keep":
        if not sites and any(scan.sites for scan in scans):
            yield "Unmatched rows were not checked against the scan's site store; give --sites for that."
        if not (judge and judge.deny) and any(scan.deny_list for scan in scans):
            yield "Unmatched rows were not checked against the scan's deny list; give --deny for that."
    if annotate:
        yield "Every row was written; those counted as dropped are marked in warcfilter_dropped."


def _size(store: StoreFacts) -> int:
    return sum(store.captures.values())


def load_basis(index: Locations, unmatched: Unmatched, rules: Rules) -> tuple[Index | None, Judge | None, Settings]:
    """What rows will be judged by."""
    if unmatched not in get_args(Unmatched):
        raise UsageError(f"unmatched must be one of {', '.join(get_args(Unmatched))}")
    if as_list(index):
        known = Index(as_list(index))
        judge = judge_for(known, rules)
        return known, judge, judge.settings if judge else known.settings[0]
    if rules.get("sites") is None and rules.get("deny") is None:
        raise UsageError("name an index with --index, or judge by URL alone with --sites or --deny")
    judge = make_judge(rules)
    return None, judge, judge.settings
