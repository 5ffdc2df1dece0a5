"""Reads WET and WAT files as datasets, and copies the kept records.

Each record stands for a record of the original WARC file, and is kept or dropped as that one would be.
"""

from collections.abc import Iterator
from typing import Any

from warcfilter.datasets.documents import DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.datasets.keys import Columns
from warcfilter.datasets.table import Table
from warcfilter.model import UNREAD_TERMS, UNREADABLE
from warcfilter.storage.streams import Sink, Stream
from warcfilter.warc.derived import as_original
from warcfilter.warc.groups import Group, group_records
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import Record, size_of
from warcfilter.warc.wat import described_capture

_BATCH_BYTES = 4 << 20


class DerivedReading(DocumentReading):
    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None) -> None:
        super().__init__(options._replace(columns=Columns()), sink)
        self._reader = Reader(stream.read, options.max_record_size)
        self._records = self._records_dropped = 0

    def tables(self) -> Iterator[tuple[Table, Any]]:
        groups = []
        size = 0
        for group in group_records(map(as_original, self._reader)):
            groups.append(group)
            size += size_of(group.records) + 100
            if size > _BATCH_BYTES:
                yield _table(groups), groups
                groups = []
                size = 0
        yield _table(groups), groups

    def documents(self, table: Table, content: Any) -> DocumentBatch:
        """Make a batch, with the statements in the headers and tags that each WAT record shows of its page."""
        batch = super().documents(table, content)
        # What the WAT file fails to show is for an index to tell.
        left_out = (UNREADABLE, UNREAD_TERMS) if self.options.has_index else ()
        statements_by_row = {}
        for row, group in enumerate(filter(_is_row, content)):
            if group.main and group.main.description and self.options.read_statements:
                statements = self.options.read_statements(described_capture(group.main)).statements
                statements_by_row[row] = [statement for statement in statements if statement.signal not in left_out]
        batch.add(statements_by_row)
        return batch

    def write_kept(self, batch: DocumentBatch) -> None:
        are_dropped = iter(batch.is_dropped.tolist())
        for group in batch.content:
            self._records += len(group.records)
            if _is_row(group) and next(are_dropped):
                self._records_dropped += len(group.records)
            elif self.sink:
                for record in group.records:
                    self.sink.write(self._reader.stored_form(record))

    def finish(self, receipt: Any) -> None:
        receipt.counts.count_records(self._records, self._records_dropped)


def _is_row(group: Group) -> bool:
    """Whether a group is judged. A record that is tied to no page, such as a crawler's log, is simply kept."""
    if group.main:
        return True
    return bool(group.is_stray and (group.records[0].links or group.records[0].url.startswith("http")))


def _table(groups: list[Group]) -> Table:
    return Table.of_rows([_row(group.main or group.records[0]) for group in filter(_is_row, groups)])


def _row(page: Record) -> dict[str, str | None]:
    record_id = page.links[0] if page.type in ("request", "metadata") and page.links else page.id
    date = page.description.header("WARC-Date") if page.description else page.headers.get("WARC-Date")
    return {"id": record_id, "url": page.url, "date": date}
