"""Gives each capture of a file the verdict that its own statements and its site's files call for."""

from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from warcfilter.errors import WarcfilterError
from warcfilter.judging import Judge
from warcfilter.model import Capture, Coverage, Statement, Verdict
from warcfilter.signals import read_capture_statements
from warcfilter.warc.captures import read_capture
from warcfilter.warc.derived import refuse_derived
from warcfilter.warc.groups import Group, group_records
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import keep_only_stored, size_of

_BATCH_GROUPS = 24
_BATCH_BYTES = 8 << 20

Hearing = Callable[[Capture], tuple[Sequence[Statement], Coverage]]
"""Gives what is known to have been said about a capture."""


class Judged(Struct, gc=False):
    group: Group
    capture: Capture | None
    verdict: Verdict

    @property
    def size(self) -> int:
        """Of what it holds in memory."""
        return size_of(self.group.records) + (len(self.capture.content or b"") if self.capture else 0)


def hear_capture(capture: Capture) -> tuple[Sequence[Statement], Coverage]:
    return read_capture_statements(capture), "unchecked"


def assessed(reader: Reader, judge: Judge, hear: Hearing, keeps_bodies: bool) -> Iterator[Judged]:
    """Every group, in the order of the file.

    Inflating a page pushes everything else out of the processor's caches. So only the page is read at once,
    and the rest is done for a batch at a time, which makes site look-ups twice as fast.
    """
    for batch in _batches(reader, judge, hear, keeps_bodies):
        for item in batch if judge.goes_by_url else ():
            if capture := item.capture:
                own = item.verdict
                item.verdict = judge.reconsider(own.statements, capture.address, capture.fetch_time, own.robots_txt)
        yield from batch


def _batches(reader: Reader, judge: Judge, hear: Hearing, keeps_bodies: bool) -> Iterator[list[Judged]]:
    batch: list[Judged] = []
    size, has_captures = 0, False
    try:
        for group in group_records(reader):
            if main := group.main:
                capture, has_captures = read_capture(main), True
                batch.append(Judged(group, capture, judge.decide(*hear(capture))))
                if not keeps_bodies and main.type != "revisit":
                    capture.content, capture.headers = None, {}
                    keep_only_stored(group.records)
            else:
                if group.records[0].type == "continuation":
                    raise WarcfilterError("it holds a record in several segments, which cannot be judged")
                refuse_derived(group.records[0], has_captures)
                batch.append(Judged(group, None, Verdict()))
            size += batch[-1].size
            if len(batch) == _BATCH_GROUPS or size > _BATCH_BYTES or reader.may_wait:
                yield batch
                batch, size = [], 0
    except (WarcfilterError, OSError):
        yield batch  # What came before the damage is sound, and a stream's reader is owed it.
        raise
    yield batch
