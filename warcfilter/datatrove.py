"""Two steps for datatrove pipelines: a WARC reader that honours opt-outs, and a filter for extracted text."""

import io
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Unpack

import pyarrow as pa

from warcfilter.commands.judging import load_judge
from warcfilter.datasets.keys import Columns
from warcfilter.datasets.table import Table
from warcfilter.errors import UsageError, WarcfilterError, describe, import_extra, notify
from warcfilter.gathering.bundled import BundledSiteFiles, settled
from warcfilter.model import Capture, Verdict
from warcfilter.rules.judge import Choice, Judge
from warcfilter.rules.loading import Rules, refuse_unknown
from warcfilter.storage.locations import Location, Locations, Source, as_list, local_source
from warcfilter.warc.reader import Reader
from warcfilter.warc.reading import WarcBatch
from warcfilter.warc.records import Record
from warcfilter.work.inputs import Limits

import_extra("datatrove", "datatrove")

from datatrove.data import Document  # noqa: E402
from datatrove.io import get_shard_from_paths_file  # noqa: E402
from datatrove.pipeline.filters.base_filter import BaseFilter  # noqa: E402
from datatrove.pipeline.readers.warc import WarcReader, process_record  # noqa: E402

__all__ = ["OptOutFilter", "OptOutWarcReader"]


class OptOutWarcReader(WarcReader):
    """Takes `WarcReader`'s arguments and the rules, and yields its documents minus the opted-out ones."""

    name = "Warc, honouring opt-outs"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.rules: Any = {name: options.pop(name) for name in Rules.__optional_keys__ if name in options}
        load_judge(**self.rules)  # Wrong rules fail now, and not in each task.
        super().__init__(*arguments, **options)
        if self.rules.get("sites") is None and not self.data_folder.is_local():
            notify(
                "robots.txt is not fetched for remote inputs; give sites= a store that `warcfilter sites build` made."
            )

    @cached_property
    def _bundled(self) -> BundledSiteFiles:
        """The site files that came with the inputs of all tasks, since any file may hold those for another's pages."""
        names: Iterable[str] = ()
        if self.data_folder.is_local():
            listed = self.paths_file and get_shard_from_paths_file(self.paths_file, 0, 1)
            names = listed or self.data_folder.list_files(recursive=self.recursive, glob_pattern=self.glob_pattern)
        sources = list(map(self._source, names))
        return settled(sources, load_judge(**self.rules), self.rules, Limits())

    def _source(self, name: str) -> Source:
        """Describe one input. A remote file counts as a pipe, since only datatrove knows how to open it."""
        path = self.data_folder.resolve_paths(name)
        if self.data_folder.is_local():
            return local_source(name, path, os.stat(path))
        return Source(name, path, is_pipe=True)

    def read_file(self, filepath: str) -> Iterator[Document]:
        try:
            bundled = self._bundled
            source = self._source(filepath)
            with self.data_folder.open(filepath, "rb") as file:
                yield from self._documents(bundled.stream(source, Reader(file.read)), filepath)
        except WarcfilterError as error:
            raise WarcfilterError(f"{filepath}: {describe(error)}") from None

    def _documents(self, batches: Iterable[WarcBatch], filepath: str) -> Iterator[Document]:
        """Yield the document of each kept response. As in `WarcReader`, its number counts all the file's records."""
        number = -1
        for batch in batches:
            judged = zip(batch.captures, batch.capture_verdicts, strict=True)
            for group in batch.groups:
                for record in group.records:
                    number += 1
                    if record is not group.main:
                        continue
                    capture, verdict = next(judged)
                    if record.type != "response":
                        continue
                    if verdict.dropped:
                        self.stat_update("dropped", f"dropped_{verdict.reason}")
                        continue
                    self.stat_update(*_labels_of(verdict))
                    with self.track_time():
                        data = process_record(_as_warcio_record(record, capture))
                        document = data and self.get_document_from_dict(data, filepath, number)
                    if document:
                        yield document


def _labels_of(verdict: Verdict) -> Iterator[str]:
    """Name the statistics that count a row, beside those of its drop."""
    if verdict.unmatched:
        yield "unmatched"
    if not verdict.dropped:
        yield verdict.outcome
    if verdict.unchecked_cause:
        yield f"unchecked_{verdict.unchecked_cause.replace(' ', '_')}"


def _as_warcio_record(record: Record, capture: Capture) -> SimpleNamespace:
    """Make enough of a warcio record that datatrove's own code decides what is a document, and decodes it."""
    headers = {name: record.headers.get(name) for name in ("WARC-Identified-Payload-Type", "WARC-Date")}
    headers |= {"WARC-Record-ID": record.id, "WARC-Target-URI": capture.url.replace(" ", "%20")}
    return SimpleNamespace(
        rec_type="response", rec_headers=headers, content_stream=lambda: io.BytesIO(capture.body or b"")
    )


class OptOutFilter(BaseFilter):
    """Drops documents by an index, or by their URL alone with `sites` or `deny`. It mirrors `warcfilter apply`.

    The index's look-up tables are built once, in a subfolder of `cache`, and serve all tasks and later runs.
    """

    name = "Opt-outs"

    def __init__(
        self,
        index: Locations = (),
        *,
        id_column: str | None = None,
        url_column: str | Iterable[str] | None = None,
        date_column: str | None = None,
        unmatched: Choice | None = None,
        cache: Location | None = None,
        exclusion_writer: Any = None,
        batch_size: int = 256,
        **rules: Unpack[Rules],
    ) -> None:
        refuse_unknown(rules, Rules)
        super().__init__(exclusion_writer, batch_size)
        self.index = as_list(index)
        self.rules = rules
        self.unmatched = unmatched
        self.columns = Columns(id_column, tuple(as_list(url_column)), date_column)
        self.cache = cache

    @cached_property
    def _judge(self) -> Judge:
        if not (self.index or self.rules.get("sites") or self.rules.get("deny")):
            raise UsageError("OptOutFilter needs an index, a site store or a deny list")
        return load_judge(index=self.index, unmatched=self.unmatched, cache=self.cache, **self.rules)

    def filter(self, doc: Document) -> bool | tuple[bool, str]:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Document]) -> list[bool | tuple[bool, str]]:
        rows = [{**doc.metadata, "id": doc.id, "metadata": doc.metadata} for doc in batch]
        verdicts = self._judge.judge_rows(Table.of_rows(rows), self.columns).verdicts
        for verdict, count in verdicts.counted():
            for _ in range(count):
                self.stat_update(*_labels_of(verdict))
        reasons = verdicts.to_arrow(attrgetter("reason"), pa.string()).to_pylist()
        return [(False, reason) if reason else True for reason in reasons]
