"""Two steps for datatrove pipelines: a WARC reader that honours opt-outs, and a filter for extracted text."""

import io
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Unpack

from warcfilter.api.applying import load_basis
from warcfilter.api.filtering import load_judge
from warcfilter.api.options import Location, Locations, Rules, as_list, refuse_unknown
from warcfilter.errors import WarcfilterError, describe, import_extra
from warcfilter.jobs.apply.documents import MISSING, Columns, first_text, value_at
from warcfilter.jobs.ledger import Ledger
from warcfilter.jobs.linking import Linker
from warcfilter.jobs.matching import Matcher, Unmatched
from warcfilter.judging import Judge
from warcfilter.model import Capture
from warcfilter.storage.scratch import Scratch
from warcfilter.version import __version__
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import Record

import_extra("datatrove", "datatrove")

from datatrove.data import Document  # noqa: E402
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

    @cached_property
    def _judge(self) -> Judge:
        return load_judge(**self.rules)

    def read_file(self, filepath: str) -> Iterator[Document]:
        try:
            with self.data_folder.open(filepath, "rb") as file, Ledger() as ledger:
                yield from self._documents(Linker(self._judge, ledger, Reader(file.read)), filepath)
        except WarcfilterError as error:
            raise WarcfilterError(f"{filepath}: {describe(error)}") from None

    def _documents(self, linker: Linker, filepath: str) -> Iterator[Document]:
        count = 0
        for item in linker.judged(for_copying=False):
            main, records, before = item.group.main, item.group.records, count
            count += len(records)
            if main is None or item.capture is None or main.type != "response":
                continue
            if item.verdict.dropped:
                self.stat_update("dropped", f"dropped_{item.verdict.reason}")
                continue
            with self.track_time():
                number = before + next(n for n, record in enumerate(records) if record is main)
                data = process_record(_as_warcio_record(main, item.capture))
                document = data and self.get_document_from_dict(data, filepath, number)
            if document:
                yield document


def _as_warcio_record(record: Record, capture: Capture) -> Any:
    """Enough of one that datatrove's own code decides what is a document, and decodes it."""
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
        url_column: str | None = None,
        unmatched: Unmatched = "fail",
        cache: Location | None = None,
        exclusion_writer: Any = None,
        batch_size: int = 256,
        **rules: Unpack[Rules],
    ) -> None:
        refuse_unknown(rules, Rules)
        super().__init__(exclusion_writer, batch_size)
        self.index, self.rules, self.unmatched = as_list(index), rules, unmatched
        self.columns = Columns(id_column, url_column)
        self.cache = cache or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "warcfilter")

    @cached_property
    def _matcher(self) -> Matcher:
        index, judge, settings = load_basis(self.index, self.unmatched, self.rules)
        folder = Path(self.cache).expanduser() / settings.fingerprint(index and index.digest(), settings, __version__)
        if index:
            folder.mkdir(parents=True, exist_ok=True)
        return Matcher(index, judge, self.unmatched, Scratch(str(folder)))

    def filter(self, doc: Document) -> bool | tuple[bool, str]:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: list[Document]) -> list[bool | tuple[bool, str]]:
        rows = [{**doc.metadata, "id": doc.id, "metadata": doc.metadata} for doc in batch]
        ids, urls = (_texts(rows, paths) for paths in (self.columns.ids, self.columns.urls))
        verdicts, unknown, _ = self._matcher.verdicts(ids, urls)
        if unknown and self.unmatched == "fail":
            raise WarcfilterError(
                f"the document {batch[unknown[0]].id} (URL {urls[unknown[0]]}) matches no capture, so it was never "
                'checked; scan its WARC file too, or pass unmatched="keep" or "drop"'
            )
        if unknown:
            self.stat_update("unmatched", value=len(unknown))
        return [(False, verdict.reason) if verdict.reason else True for verdict in verdicts]


def _texts(rows: list[dict[str, Any]], paths: Any) -> list[str | None]:
    texts = (first_text(value_at(row, path) for path in paths) for row in rows)
    return [None if text is MISSING else text for text in texts]
