"""WET and WAT: each record stands for a record of the WARC file, and goes as that one would."""

from collections.abc import Iterator

from warcfilter.jobs.apply.documents import Documents
from warcfilter.jobs.draft import Sink
from warcfilter.storage.source import Stream
from warcfilter.warc.derived import as_original
from warcfilter.warc.groups import Group, group_records
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import size_of

_BATCH_BYTES = 4 << 20


def apply_to_derived(stream: Stream, sink: Sink, documents: Documents, max_record_size: int) -> None:
    reader = Reader(stream.read, max_record_size)
    for groups in _batches(group_records(map(as_original, reader))):
        pages = [group.main or group.records[0] for group in groups if group.main or group.is_stray]
        ids = [page.links[0] if page.type in ("request", "metadata") and page.links else page.id for page in pages]
        verdicts = iter(documents.judge(ids, [page.url for page in pages], lambda n: "the record"))
        for group in groups:
            dropped = bool(group.main or group.is_stray) and next(verdicts).dropped
            documents.counts.count_records(len(group.records), dropped)
            for record in () if dropped else group.records:
                sink.write(reader.stored_form(record))


def _batches(groups: Iterator[Group]) -> Iterator[list[Group]]:
    batch, size = [], 0
    for group in groups:
        batch.append(group)
        if (size := size + size_of(group.records) + 100) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch
