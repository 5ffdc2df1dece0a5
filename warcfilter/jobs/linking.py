"""Gives every record of a file a verdict: a capture its own, and the others their capture's.

Records next to their capture are in its group already. A stray record or a revisit waits in a window for its
capture to come by, and then asks the ledger. If the answer comes later still, the file is read again.
"""

from collections import deque
from collections.abc import Iterator

from fastwarc.warc import WarcHeader
from msgspec.structs import replace

from warcfilter.errors import WarcfilterError
from warcfilter.index.schema import without_evidence
from warcfilter.jobs.assessing import Hearing, Judged, assessed, hear_capture
from warcfilter.jobs.ledger import Ledger
from warcfilter.judging import Judge
from warcfilter.model import Capture, Verdict
from warcfilter.warc.captures import parse_date
from warcfilter.warc.derived import DerivedFileError
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import Record, clean_url

WINDOW_BYTES = 32 << 20
WINDOW_GROUPS = 4096
_EMPTY_PAYLOAD = "3I42H3S6NNFQ2MSVX7XZKYAYSCX5QBYJ"


class Linker:
    def __init__(self, judge: Judge, ledger: Ledger, reader: Reader) -> None:
        self._judge = judge
        self._ledger = ledger
        self.reader = reader
        self.has_plain_layout = True

    def captures(self) -> Iterator[tuple[Capture, Verdict]]:
        """The captures alone, in one reading."""
        for item in self.judged(for_copying=False):
            if item.capture:
                yield item.capture, item.verdict
        self.needs_second_reading(can_repeat=False)

    def judged(self, hear: Hearing = hear_capture, for_copying: bool = True) -> Iterator[Judged]:
        """Every group, in the order of the file. Copying needs the verdicts of stray records, but no bodies."""
        window: deque[tuple[Judged, bool]] = deque()
        window_bytes = 0
        for item in assessed(self.reader, self._judge, hear, keeps_bodies=not for_copying):
            if main := item.group.main:
                self._note(item)
            # Whether its verdict depends on other groups.
            asks = main.type == "revisit" if main else for_copying and item.group.is_stray
            if not window and not asks:
                yield item
                continue
            window.append((item, asks))
            window_bytes += item.size
            while window and (window_bytes > WINDOW_BYTES or len(window) > WINDOW_GROUPS or not window[0][1]):
                item, asks = window.popleft()
                window_bytes -= item.size
                yield self._settle(item) if asks else item
        for item, asks in window:
            yield self._settle(item) if asks else item

    def needs_second_reading(self, can_repeat: bool) -> bool:
        late = self._ledger.take_late_answers()
        if can_repeat:
            return any(late) or bool(late and self.reader.losses)
        if any(map(self._judge.policy.deciding, late)):
            raise WarcfilterError(
                "a record came too long before the dropped capture that it belongs to, and was passed on; "
                "a stream cannot be read twice, so use `warcfilter filter FILE -o OUT`"
            )
        return False

    def _note(self, item: Judged) -> None:
        main, capture, statements = item.group.main, item.capture, item.verdict.statements
        assert main is not None and capture is not None
        keys = [record.id for record in item.group.records]
        is_revisit = main.type == "revisit"
        keys += main.headers.get_multiple(WarcHeader.WARC_CONCURRENT_TO) if is_revisit else main.links
        if statements:
            keys.append(f"url {capture.url}")
        if statements and not is_revisit:
            url, digest = capture.url, capture.digest
            keys += [f"{capture.fetch_time} {url}", f"{digest} {url}", f"digest {digest}", f"original {url}"]
        self._ledger.note(keys, statements)

    def _settle(self, item: Judged) -> Judged:
        self.has_plain_layout = False
        if item.group.main and item.capture:
            if inherited := self._ledger.ask(_keys_of_original(item.group.main, item.capture)):
                own = {without_evidence(said) for said in item.verdict.statements}
                news = (said for said in inherited if without_evidence(said) not in own)
                statements = list(
                    dict.fromkeys([*item.verdict.statements, *(replace(said, inherited=True) for said in news)])
                )
                item.verdict = self._judge.decide(statements, item.verdict.robots_txt)
                self._note(item)
            return item
        record = item.group.records[0]
        said = self._ledger.ask([[record.id, *record.links], [] if record.links else [f"url {record.url}"]])
        if said is not None:
            item.verdict = self._judge.decide(said)
        elif self.reader.losses:
            item.verdict = Verdict(dropped=True)  # Its capture may be lost, and so was never judged.
        elif record.type == "conversion":
            raise DerivedFileError(record)
        return item


def _keys_of_original(revisit: Record, capture: Capture) -> Iterator[list[str]]:
    """The ways in which a revisit may name what it repeats, the most exact first."""
    headers = revisit.headers
    record_id = headers.get(WarcHeader.WARC_REFERS_TO)
    url = clean_url(headers.get_bytes(WarcHeader.WARC_REFERS_TO_TARGET_URI) or b"")
    date = parse_date(headers.get(WarcHeader.WARC_REFERS_TO_DATE))
    is_not_modified = "not-modified" in (headers.get(WarcHeader.WARC_PROFILE) or "")
    digest = None if is_not_modified or capture.digest == _EMPTY_PAYLOAD else capture.digest
    if record_id:
        yield [record_id]
    if date:
        yield [f"{date} {url or capture.url}"]
    if digest:
        yield [f"{digest} {url or capture.url}"]
    if digest and not (url or record_id):
        yield [f"digest {digest}"]
    if not (digest or date or record_id):
        yield [f"original {url or capture.url}"]
