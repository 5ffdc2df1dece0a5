"""The job of filtering or indexing files by an index, or by their URLs alone."""

import sys
from dataclasses import dataclass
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
from warcfilter.jobs.running import Destination, FolderJob, Summary, run_into
from warcfilter.output.folder import Output
from warcfilter.pipeline import write_output
from warcfilter.rules.judge import Judge
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import Source, as_list, name_key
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
    unmatched, columns = options.get("unmatched", "fail"), _columns(options)
    basis = DatasetRules(options.get("index", ()), unmatched, options)
    chosen = {
        "--unmatched": unmatched,
        "--annotate": "yes" * annotate,
        "choice of columns": ", ".join(columns.named) and str(tuple(columns)),
    }
    output = Output(
        folder,
        replace(basis.settings, options=chosen),
        is_applied=destination != "nowhere",
        has_files=destination == "files",
    )
    _refuse_to_spoil_an_index(basis, output)
    summary.notes += basis.notes()
    summary.noun = "capture" if all(WARC_NAME.search(source.name) for source in sources) else "document"
    with scratch(folder, name_key(f"scratch {options.get('shard')} {sources[0].name}")) as shared:
        judge, is_piped = basis.document_judge(shared), destination == "pipe"
        words = judge.unmatched_words if unmatched == "fail" else None
        dataset = DatasetOptions(columns, bool(basis.views), words, annotate, max_record_size, is_piped)
        refilter = Refilter(basis.views, judge, output, sources, shared, max_record_size)
        return run_into(_DocumentJob(judge, output, dataset, refilter, is_piped), sources, options, summary, overwrite)


def _columns(options: DatasetKeywords) -> Columns:
    keep = tuple(dict.fromkeys(as_list(options.get("keep_columns"))))
    if taken := [name for name in keep if name.lower() in (*SCHEMA.names, OTHER_URLS.name, *CHANGE_COLUMNS)]:
        raise UsageError(f"the index has a column {taken[0]!r} of its own, so that cannot be kept")
    return Columns(
        options.get("id_column"), tuple(as_list(options.get("url_column"))), options.get("date_column"), keep
    )


def _refuse_to_spoil_an_index(basis: DatasetRules, output: Output) -> None:
    folder, layouts = output.folder, [view.index.layout for view in basis.views if not view.index.is_list]
    parent, is_below, _ = f"{folder.location}/".rpartition("/warc/")
    if is_below and any(layout.folder.location == parent for layout in layouts):
        raise UsageError(f"{folder} belongs to `filter`, whose receipts describe it; use another output folder")
    if any((layout.folder.identity, layout.index) == (folder.identity, output.layout.index) for layout in layouts):
        raise UsageError(f"{folder} holds the index that this run would read; use another output folder")


@dataclass
class _DocumentJob(FolderJob):
    judge: Judge
    output: Output
    options: DatasetOptions
    refilter: Refilter
    is_piped: bool = False

    def __call__(self, source: Source, progress: Progress) -> Receipt:
        pipe = sys.stdout.buffer if self.is_piped else None
        with open_any(source, progress) as (kind, stream):
            if self.options.annotate and kind not in ("jsonl", "parquet"):
                raise WarcfilterError("--annotate is for JSONL and Parquet files")
            if kind == "warc" and not self.output.layout.is_applied:
                raise WarcfilterError("this is a WARC file among datasets; scan it into a folder of its own")
            if kind == "warc" and stream:
                return self.refilter(source, stream, progress, pipe)
            start = partial(read_dataset, source, kind, stream, self.options)
            return write_output(source, start, self.judge, self.output.settings, self.output, pipe)
