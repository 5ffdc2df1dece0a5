"""The job of filtering or indexing files by an index, or by their URLs alone."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from warcfilter.datasets.columns import Columns
from warcfilter.datasets.documents import DatasetOptions
from warcfilter.datasets.formats import open_any, read_dataset
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.index.receipts import Receipt
from warcfilter.index.rejudged import CHANGE_COLUMNS
from warcfilter.index.schema import OTHER_URLS, SCHEMA
from warcfilter.jobs.dataset_rules import DatasetRules
from warcfilter.jobs.inputs import WARC_NAME, DatasetKeywords
from warcfilter.jobs.refilter import Refilter
from warcfilter.jobs.running import Summary, run_into, share_for
from warcfilter.output.folder import Destination, Output
from warcfilter.output.resume import plan
from warcfilter.pipeline import write_output
from warcfilter.rules.judge import Judge
from warcfilter.signals import read_statements
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import Source, as_list
from warcfilter.storage.scratch import scratch
from warcfilter.storage.streams import Progress


def judge_documents(
    sources: list[Source],
    folder: Folder,
    destination: Destination,
    options: Any,
    summary: Summary,
    overwrite: bool,
    max_record_size: int,
    annotate: bool = False,
) -> Summary:
    """Write the index of some datasets and, unless this is the dry run that `scan` makes, the rows that are kept."""
    columns = _columns(options)
    share = share_for(destination, sources, options)
    rules = DatasetRules(options.get("index", ()), options.get("unmatched", "fail"), options)
    chosen = {
        "--unmatched": rules.unmatched,
        "--annotate": "yes" if annotate else "",
        "choice of columns": str(tuple(columns)) if columns.named else "",
    }
    output = Output(folder, replace(rules.settings, options=chosen), share, destination != "nowhere", destination)
    _refuse_to_spoil_an_index(rules, output)
    summary.notes += rules.notes()
    summary.noun = "capture" if all(WARC_NAME.search(source.name) for source in sources) else "document"
    with output.claimed(overwrite), scratch(folder, output.owner) as shared:
        survey, to_do = plan(output, share, sources, overwrite)
        summary.skipped = len(share) - len(to_do)
        judge = rules.document_judge(shared)
        words = judge.unmatched_words if rules.unmatched == "fail" else None
        is_piped = destination == "pipe"
        dataset = DatasetOptions(
            columns, bool(rules.views), words, annotate, max_record_size, is_piped, read_statements
        )
        refilter = Refilter(rules, output, sources, shared, max_record_size)
        return run_into(output, survey, partial(_judge_one, judge, output, dataset, refilter), to_do, options, summary)


def _columns(options: DatasetKeywords) -> Columns:
    keep = tuple(dict.fromkeys(as_list(options.get("keep_columns"))))
    if taken := [name for name in keep if name.lower() in (*SCHEMA.names, OTHER_URLS.name, *CHANGE_COLUMNS)]:
        raise UsageError(f"the index has a column {taken[0]!r} of its own, so that cannot be kept")
    return Columns(
        options.get("id_column"), tuple(as_list(options.get("url_column"))), options.get("date_column"), keep
    )


def _refuse_to_spoil_an_index(rules: DatasetRules, output: Output) -> None:
    folder, layouts = output.folder, [view.index.layout for view in rules.views if not view.index.is_list]
    parent, is_below, _ = f"{folder.location}/".rpartition("/warc/")
    if is_below and any(layout.folder.location == parent for layout in layouts):
        raise UsageError(f"{folder} belongs to `filter`, whose receipts describe it; use another output folder")
    if any((layout.folder.identity, layout.index) == (folder.identity, output.layout.index) for layout in layouts):
        raise UsageError(f"{folder} holds the index that this run would read; use another output folder")


def _judge_one(
    judge: Judge, output: Output, options: DatasetOptions, refilter: Refilter, source: Source, progress: Progress
) -> Receipt:
    with open_any(source, progress) as (kind, stream):
        if options.annotate and kind not in ("jsonl", "parquet"):
            raise WarcfilterError("--annotate is for JSONL and Parquet files")
        if kind == "warc" and not output.layout.is_applied:
            raise WarcfilterError("this is a WARC file among datasets; scan it into a folder of its own")
        if kind == "warc" and stream:
            return refilter(source, stream, progress)
        return write_output(source, partial(read_dataset, source, kind, stream, options), judge, output)
