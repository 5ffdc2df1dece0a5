"""The job of filtering or indexing files by an index, or by their URLs alone."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from warcfilter import upgrades
from warcfilter.arrays import as_numbers
from warcfilter.datasets.documents import DatasetOptions
from warcfilter.datasets.formats import open_any, read_dataset
from warcfilter.datasets.keys import Columns
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.filtering.dataset_rules import DatasetRules
from warcfilter.filtering.predecessors import carry_history, end_history
from warcfilter.filtering.refilter import Refilter
from warcfilter.filtering.stale import StoredRows
from warcfilter.index.history import record_date
from warcfilter.index.layout import EVIDENCE, Layout
from warcfilter.index.reader import Index
from warcfilter.index.receipts import Receipt
from warcfilter.index.rejudged import CHANGE_COLUMNS, RejudgedIndex
from warcfilter.index.schema import OTHER_URLS, SAMPLE_KEY, SCHEMA
from warcfilter.index.stored import stored_findings
from warcfilter.output.card import Files, carry_over, take_out_section
from warcfilter.output.folder import Destination, Output
from warcfilter.output.manifest import Manifest, write_manifest
from warcfilter.output.resume import Survey, plan
from warcfilter.pipeline import write_output
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import fetch_command
from warcfilter.runners.task import Failure
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import Source, as_list, name_key
from warcfilter.storage.scratch import Scratch, scratch
from warcfilter.storage.sorted_keys import search_keys
from warcfilter.storage.streams import Progress
from warcfilter.work.inputs import WARC_NAME, DatasetKeywords
from warcfilter.work.inventory import Inventory, follows_line_for_line, leaders_of
from warcfilter.work.running import Summary, name_unused_entries, run_into, share_for

_KEYS = ["record_id_key", "url_key"]


def judge_documents(
    inventory: Inventory,
    folder: Folder,
    destination: Destination,
    options: Any,
    summary: Summary,
    overwrite: bool,
    max_record_size: int,
    annotate: bool = False,
) -> Summary:
    """Write the index of some datasets and, unless this is the dry run that `scan` makes, the rows that are kept."""
    columns = columns_of(options)
    sources = inventory.data
    leaders = leaders_of(sources)
    # A file that follows another goes to the same shard.
    own = set(share_for(destination, [source for source in sources if not leaders.get(source)], options))
    share = [source for source in sources if (leaders.get(source) or source) in own]
    rules = DatasetRules(options.get("index", ()), options.get("unmatched"), options)
    chosen = {
        "--unmatched": rules.unmatched,
        "--annotate": "yes" if annotate else "",
        "choice of columns": str(tuple(columns)) if columns.named else "",
    }
    settings = replace(rules.settings, options=chosen)
    output = Output(_layout_for(folder, destination), settings, share, destination)
    _refuse_to_spoil_an_index(rules, output)
    if destination == "files" and upgrades.evidence_inside(folder):
        plan(output, share, sources, overwrite)  # A call that is refused must find and leave it there.
        upgrades.move_evidence_out(folder, folder.identity + EVIDENCE)
        output = Output(Layout.of_release(folder), settings, share, destination)
    summary.notes += rules.notes()
    summary.policy = rules.judge.policy.name
    summary.noun = "capture" if all(WARC_NAME.search(source.name) for source in sources) else "document"
    with output.claimed(overwrite), scratch(output.folder, output.owner) as shared:
        survey, to_do = plan(output, share, sources, overwrite)
        heirs = carry_history(inventory, output, summary.notes) if destination == "files" else set()
        if destination == "files" and to_do:
            record_date(output.folder, output.owner)
            take_out_section(output, summary.notes)
        is_of_folders = destination == "files" and bool(inventory.folders)
        emptied = []
        if is_of_folders:
            emptied = _emptied_files(output)
            _describe(output, inventory, emptied, annotate, summary.notes)
            summary.notes.append(f"The evidence is in {output.folder}. Keep it, but do not publish it with the data.")
        judge = rules.document_judge(shared)
        judge.fetch_command = fetch_command(inventory.names, options)
        words = judge.unmatched_words if rules.unmatched == "fail" else None
        is_piped = destination == "pipe"
        dataset = DatasetOptions(
            columns, bool(rules.views), words, annotate, max_record_size, is_piped, judge.read, rules.is_of_lists
        )
        dispensable = inventory.dispensable() if is_of_folders and not annotate else set()
        refilter = Refilter(rules.views, judge, output, sources, shared, max_record_size)
        job, first = (
            partial(_judge_one, judge, output, refilter, heirs, dispensable),
            [each for each in to_do if each not in leaders],
        )
        run_into(output, survey, partial(job, dataset), first, options, summary)
        followers = {source: leaders[source] for source in share if source in leaders}
        then, follow = _followers_to_do(output, followers, set(to_do), shared, summary)
        run_into(output, survey, partial(follow, job, dataset), then, options, summary)
        summary.skipped = len(share) - len({*to_do, *then})
        failed = {failure.input for failure in summary.failures}
        end_history((source for source in to_do if source not in heirs and source.shown not in failed), output)
        if is_of_folders:
            _mend_for_emptied_files(output, inventory, emptied, summary)
        if rules.is_of_lists and not summary.failures:
            summary.listed = _found_of_lists(rules.views, Index(output.layout.listed_again()))
        name_unused_entries(judge, output.layout, options, summary)
    return summary.checked()


def _describe(output: Output, inventory: Inventory, emptied: list[str], annotate: bool, notes: list[str]) -> None:
    """Write the release's card and the like, and the manifest of its files."""
    names = [source.name for source in inventory.data]
    copied = carry_over(output, inventory.descriptions, annotate, Files(names, emptied), notes)
    write_manifest(output, inventory.folders, Manifest(names, inventory.left_out, copied))


def _emptied_files(output: Output) -> list[str]:
    layout = output.layout.listed_again()
    present = set(map(name_key, layout.data.sizes("")))
    receipts = (found.read() for found in layout.receipts() if found.name.key not in present)
    return sorted(receipt.name for receipt in receipts if receipt.is_left_out)


def _mend_for_emptied_files(output: Output, inventory: Inventory, known: list[str], summary: Summary) -> None:
    emptied = _emptied_files(output)
    if emptied != known:
        _describe(output, inventory, emptied, annotate=False, notes=[])
    if emptied:
        more = f", and {len(emptied) - 10:,} more" if len(emptied) > 10 else ""
        summary.notes.append(f"Left out {len(emptied):,} file(s) with no row left: {', '.join(emptied[:10])}{more}")
    if emptied and inventory.has_card:
        summary.notes.append("The card has lost any split or config that had only such files, even its default one.")


def _found_of_lists(lists: Sequence[RejudgedIndex], written: Index) -> tuple[int, int]:
    """Count the rows of some lists whose id or URL is that of a row which was dropped, and all their rows."""
    found = 0
    total = 0
    dropped = pa.schema(map(SCHEMA.field, _KEYS)).empty_table()
    for rows in written.batches([*_KEYS, "dropped"]):
        dropped = pa.concat_tables([dropped, pa.table(rows.filter(rows["dropped"]).select(_KEYS))])
    keys = {name: np.unique(dropped[name].drop_null()) for name in _KEYS}
    for rows in (rows for view in lists for rows in view.index.batches(_KEYS)):
        positions = (search_keys(keys[name], as_numbers(rows[name])).positions for name in _KEYS)
        found += len(np.union1d(*positions))
        total += len(rows)
    return found, total


def _layout_for(folder: Folder, destination: Destination) -> Layout:
    if destination == "files":
        return Layout.of_release(folder)
    return Layout(folder, folder if destination == "pipe" else None)


def _followers_to_do(
    output: Output, leaders: dict[Source, Source | None], unfinished: set[Source], shared: Scratch, summary: Summary
) -> tuple[list[Source], Callable[..., Receipt]]:
    """A follower is done again whenever the result of the file that it follows is another."""
    receipts = Survey(output.layout.listed_again()).receipts if leaders else {}
    failed, found, to_do = {failure.input for failure in summary.failures}, {}, []
    for source, leader in leaders.items():
        if leader is None or leader.key not in receipts or leader.shown in failed:
            cause = (
                f"{leader.name}, which failed"
                if leader
                else "documents that are not among the inputs; name their folder too"
            )
            summary.failures.append(Failure(source.shown, f"it must lose the same lines or samples as {cause}"))
        elif (
            source in unfinished
            or receipts[source.key][0].name.site_files_digest != receipts[leader.key][0].name.content
        ):
            found[leader] = receipts[leader.key][0]
            to_do.append(source)
    return to_do, partial(_follow, leaders, StoredRows(output.layout, found, shared, [SAMPLE_KEY.name]))


def _follow(
    leaders: dict[Source, Any], rows: StoredRows, job: Any, options: DatasetOptions, source: Source, progress: Progress
) -> Receipt:
    leader = leaders[source]

    def lines() -> Iterator[tuple[str | None, bool]]:
        for table in rows.tables(leader):
            yield from zip(table["record_id"].to_pylist(), table["dropped"].to_pylist(), strict=True)

    if follows_line_for_line(source):
        options = options._replace(lines=lines)
    else:
        samples = {}
        for table in rows.tables(leader):
            for key, found in zip(table[SAMPLE_KEY.name].to_pylist(), stored_findings(table), strict=True):
                samples[posixpath.basename(key or "")] = found
        options = options._replace(samples=samples)
    return job(options, source, progress, site_files_digest=rows.receipts[leader.key].name.content)


def columns_of(options: DatasetKeywords) -> Columns:
    keep = tuple(dict.fromkeys(as_list(options.get("keep_columns"))))
    if taken := [
        name for name in keep if name.lower() in (*SCHEMA.names, OTHER_URLS.name, SAMPLE_KEY.name, *CHANGE_COLUMNS)
    ]:
        raise UsageError(f"the index has a column {taken[0]!r} of its own, so that cannot be kept")
    return Columns(
        options.get("id_column"), tuple(as_list(options.get("url_column"))), options.get("date_column"), keep
    )


def _refuse_to_spoil_an_index(rules: DatasetRules, output: Output) -> None:
    folder, layouts = output.layout.data, [view.index.layout for view in rules.views if not view.index.is_list]
    parent, is_below, _ = f"{folder.location}/".rpartition("/warc/")
    if is_below and any(layout.folder.location == parent for layout in layouts):
        raise UsageError(f"{folder} belongs to `filter`, whose receipts describe it; use another output folder")
    if any(layout.folder.identity == output.folder.identity for layout in layouts):
        raise UsageError(f"{folder} holds the index that this run would read; use another output folder")


def _judge_one(
    judge: Judge,
    output: Output,
    refilter: Refilter,
    heirs: set[Source],
    dispensable: set[Source],
    options: DatasetOptions,
    source: Source,
    progress: Progress,
    **known: str,
) -> Receipt:
    has_history = source in heirs
    with open_any(source, progress) as (kind, stream):
        if options.annotate and kind not in ("jsonl", "parquet"):
            raise WarcfilterError("--annotate is for JSONL and Parquet files")
        if kind == "warc" and not output.layout.is_applied:
            raise WarcfilterError("this is a WARC file among datasets; scan it into a folder of its own")
        if kind == "warc" and stream:
            return refilter(source, stream, progress, has_history)
        start = partial(read_dataset, source, kind, stream, options)
        return write_output(
            source,
            start,
            judge,
            output,
            with_sha256=True,
            may_leave_out=source in dispensable,
            has_history=has_history,
            **known,
        )
