"""Gathers each capture with the request and metadata records that stand right next to it.

Knows the types, ids, links and URLs of neighbouring records. Records that stand further apart are left to the ledger.
"""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

from warcfilter.warc.captures import is_capture
from warcfilter.warc.records import Record, size_of

_MAX_RECORDS = 64
_MAX_BYTES = 16 << 20
_BELONG_TO_NO_CAPTURE = ("warcinfo", "")


class Group(Struct, gc=False):
    """Records that follow one another in the file. Without a `main` record, it is one record alone."""

    records: list[Record]
    main: Record | None = None
    is_dropped: bool = False
    """The verdict on a stray record. A group with a capture goes by that capture's verdict instead."""

    @property
    def is_stray(self) -> bool:
        """Whether it may belong to a capture elsewhere in the file."""
        return self.main is None and self.records[0].type not in _BELONG_TO_NO_CAPTURE

    def takes(self, record: Record) -> bool:
        """Whether a record that stands next to this group belongs to its capture."""
        assert self.main is not None
        if len(self.records) >= _MAX_RECORDS or record.type in _BELONG_TO_NO_CAPTURE:
            return False
        is_linked = False
        for member in self.records:
            if member.type == record.type == "request":  # A capture has one request, so this is the next one's.
                return False
            is_linked = is_linked or record.id in member.links or member.id in record.links
        # Some writers give many records one id, so a link to another URL is left to the ledger.
        if record.target != self.main.target and record.url != self.main.url:
            return is_linked and not record.target
        names_its_request = record.type == "request" and self.main.links and self.main.type != "revisit"
        return is_linked or not (record.links or names_its_request)


def group_records(records: Iterable[Record], is_main: Callable[[Record], bool] = is_capture) -> Iterator[Group]:
    """Yield every record in exactly one group, in the order of the file."""
    group: Group | None = None
    held: list[Record] = []  # Since the last group. They may belong to the capture that comes next.
    for record in records:
        if is_main(record):
            if group:
                yield group
            group = Group([record], record)
            while held and group.takes(held[-1]):
                group.records.insert(0, held.pop())
            while held:
                yield Group([held.pop(0)])
        elif group and group.takes(record) and record.end - record.start < _MAX_BYTES:
            group.records.append(record)
        else:
            if group:
                yield group
                group = None
            held.append(record)
            if len(held) >= _MAX_RECORDS or (len(held) > 1 and size_of(held) > _MAX_BYTES):
                yield Group([held.pop(0)])
    if group:
        yield group
    for record in held:
        yield Group([record])
