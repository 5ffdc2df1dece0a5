"""Filters or indexes datasets, by indexes or by their URLs alone. Knows the order of a run's steps, and no format.

A run claims its folder, takes over the history of earlier releases (`predecessors.py`) and describes the new release
(`release.py`). It then judges the files that stand alone, and last those that follow another (`followers.py`).
"""

from collections.abc import Sequence
from functools import partial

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
from warcfilter.filtering.followers import run_followers
from warcfilter.filtering.predecessors import carry_history, end_history
from warcfilter.filtering.refilter import Refilter
from warcfilter.filtering.release import describe_release, emptied_files, mend_for_emptied_files
from warcfilter.index.history import record_date
from warcfilter.index.layout import EVIDENCE, Layout
from warcfilter.index.reader import Index
from warcfilter.index.receipts import Receipt
from warcfilter.index.rejudged import CHANGE_COLUMNS, RejudgedIndex
from warcfilter.index.schema import OTHER_URLS, SAMPLE_KEY, SCHEMA
from warcfilter.output.card import take_out_section
from warcfilter.output.folder import Destination, Output
from warcfilter.output.resume import plan
from warcfilter.pipeline import write_output
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import fetch_command
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import Source, as_list
from warcfilter.storage.scratch import scratch
from warcfilter.storage.sorted_keys import search_keys
from warcfilter.storage.streams import Progress
from warcfilter.work.inputs import WARC_NAME, DatasetKeywords, Options
from warcfilter.work.inventory import Inventory, leaders_of
from warcfilter.work.running import Summary, name_unused_entries, run_into, share_for

_KEYS = ["record_id_key", "url_key"]


class _Keywords(Options, DatasetKeywords, total=False):
    """The keywords that `apply` and `scan` share."""


def judge_documents(
    inventory: Inventory,
    folder: Folder,
    destination: Destination,
    options: _Keywords,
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
    independent = [source for source in sources if not leaders.get(source)]
    independent_share = set(share_for(destination, independent, options))
    share = [source for source in sources if (leaders.get(source) or source) in independent_share]

    rules = DatasetRules(options.get("index", ()), options.get("unmatched"), options)
    choices = {
        "--unmatched": rules.unmatched,
        "--annotate": "yes" if annotate else "",
        "choice of columns": str(tuple(columns)) if columns.named else "",
    }
    settings = replace(rules.settings, options=choices)
    output = Output(_layout_for(folder, destination), settings, share, destination)
    _refuse_to_spoil_an_index(rules, output)
    writes_files = destination == "files"
    if writes_files and upgrades.evidence_inside(folder):
        plan(output, share, sources, overwrite)  # If the call is refused, the evidence must stay where it is.
        upgrades.move_evidence_out(folder, folder.identity + EVIDENCE)
        output = Output(Layout.of_release(folder), settings, share, destination)
    summary.notes += rules.notes()
    summary.policy = rules.judge.policy.name
    summary.noun = "capture" if all(WARC_NAME.search(source.name) for source in sources) else "document"

    with output.claimed(overwrite), scratch(output.folder, output.owner) as shared:
        survey, to_do = plan(output, share, sources, overwrite)
        with_history: set[Source] = set()
        if writes_files:
            with_history = carry_history(inventory, output, summary.notes)
            if to_do:
                record_date(output.folder, output.owner)
                take_out_section(output, summary.notes)
        is_described = writes_files and bool(inventory.folders)
        emptied = []
        if is_described:
            emptied = emptied_files(output)
            describe_release(output, inventory, emptied, annotate, summary.notes)
            summary.notes.append(f"The evidence is in {output.folder}. Keep it, but do not publish it with the data.")

        judge = rules.document_judge(shared)
        judge.fetch_command = fetch_command(inventory.names, options)
        dataset_options = DatasetOptions(
            columns=columns,
            has_index=bool(rules.views),
            unmatched_words=judge.unmatched_words if rules.unmatched == "fail" else None,
            annotate=annotate,
            max_record_size=max_record_size,
            is_streamed=destination == "pipe",
            read_statements=judge.read,
            has_only_lists=rules.is_of_lists,
        )
        dispensable = inventory.dispensable() if is_described and not annotate else set()
        refilter = Refilter(rules.views, judge, output, sources, shared, max_record_size)
        judge_one = partial(_judge_one, judge, output, refilter, with_history, dispensable)

        first_round = [source for source in to_do if source not in leaders]
        run_into(output, survey, partial(judge_one, dataset_options), first_round, options, summary)
        leaders_in_share = {source: leaders[source] for source in share if source in leaders}
        second_round = run_followers(
            output, survey, judge_one, dataset_options, leaders_in_share, set(to_do), shared, options, summary
        )
        summary.skipped = len(share) - len({*to_do, *second_round})

        failed = {failure.input for failure in summary.failures}
        end_history((source for source in to_do if source not in with_history and source.shown not in failed), output)
        if is_described:
            mend_for_emptied_files(output, inventory, emptied, summary.notes)
        if rules.is_of_lists and not summary.failures:
            summary.listed = _count_listed_rows(rules.views, Index(output.layout.listed_again()))
        name_unused_entries(judge, output.layout, options, summary)
    return summary.checked()


def _count_listed_rows(lists: Sequence[RejudgedIndex], written: Index) -> tuple[int, int]:
    """Count the rows of some lists whose id or URL is that of a row which was dropped, and all their rows."""
    dropped = pa.schema(map(SCHEMA.field, _KEYS)).empty_table()
    for rows in written.batches([*_KEYS, "dropped"]):
        dropped_rows = rows.filter(rows["dropped"]).select(_KEYS)
        dropped = pa.concat_tables([dropped, pa.table(dropped_rows)])
    dropped_keys = {name: np.unique(dropped[name].drop_null()) for name in _KEYS}
    matched = 0
    total = 0
    for view in lists:
        for rows in view.index.batches(_KEYS):
            positions = (search_keys(dropped_keys[name], as_numbers(rows[name])).positions for name in _KEYS)
            matched += len(np.union1d(*positions))
            total += len(rows)
    return matched, total


def _layout_for(folder: Folder, destination: Destination) -> Layout:
    if destination == "files":
        return Layout.of_release(folder)
    return Layout(folder, folder if destination == "pipe" else None)


def columns_of(options: DatasetKeywords) -> Columns:
    """Give the columns that the user has named. One that is to be kept must not have the name of one of the index's."""
    keep = tuple(dict.fromkeys(as_list(options.get("keep_columns"))))
    for name in keep:
        if name.lower() in (*SCHEMA.names, OTHER_URLS.name, SAMPLE_KEY.name, *CHANGE_COLUMNS):
            raise UsageError(f"the index has a column {name!r} of its own, so that cannot be kept")
    url_columns = tuple(as_list(options.get("url_column")))
    return Columns(options.get("id_column"), url_columns, options.get("date_column"), keep)


def _refuse_to_spoil_an_index(rules: DatasetRules, output: Output) -> None:
    """Refuse an output folder that is one of the indexes to be read, or lies among the filtered files of one."""
    folder = output.layout.data
    layouts = [view.index.layout for view in rules.views if not view.index.is_list]
    parent, is_below, _ = f"{folder.location}/".rpartition("/warc/")
    if is_below and any(layout.folder.location == parent for layout in layouts):
        raise UsageError(f"{folder} belongs to `filter`, whose receipts describe it; use another output folder")
    if any(layout.folder.identity == output.folder.identity for layout in layouts):
        raise UsageError(f"{folder} holds the index that this run would read; use another output folder")


def _judge_one(
    judge: Judge,
    output: Output,
    refilter: Refilter,
    with_history: set[Source],
    dispensable: set[Source],
    options: DatasetOptions,
    source: Source,
    progress: Progress,
    **receipt_fields: str,
) -> Receipt:
    """Judge one file, and publish its output. This runs in a worker."""
    has_history = source in with_history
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
            **receipt_fields,
        )
