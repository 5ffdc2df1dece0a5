"""The record that one input is finished: what went in, what came out, and what decided it.

These structs are stored as JSON, so their fields are part of the format. This file opens no files.
"""

import re
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter import upgrades
from warcfilter.batches import Batch
from warcfilter.errors import WarcfilterError
from warcfilter.rules.policy import Policy
from warcfilter.rules.settings import Settings
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Content
from warcfilter.version import __version__
from warcfilter.warc.reader import Loss

FORMAT_VERSION = 4


class Counts(Struct):
    """The totals of one input or of several. Where the input is not a WARC file, `captures` are rows or documents."""

    captures: int = 0
    kept: int = 0
    dropped: int = 0
    cleared: int = 0
    unchecked: int = 0
    causes: dict[str, int] = field(default_factory=dict)
    """Why the unchecked rows are so."""
    records: int = 0
    records_kept: int = 0
    records_dropped: int = 0
    unmatched: int = 0
    matched_by_url: int = 0
    returned: int = 0
    """The kept rows that would have been dropped, had nothing been forgotten."""
    unread_dates: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    signals: dict[str, int] = field(default_factory=dict)
    drops: dict[str, int] = field(default_factory=dict)
    """What each signal drops, whether or not it is the deciding one."""
    robots_txt: dict[str, int] = field(default_factory=dict)

    def count(self, batch: Batch, policy: Policy) -> None:
        self.matched_by_url += batch.matched_by_url
        self.captures += len(batch.verdicts)
        for verdict, times in batch.verdicts.counted():
            _increase(self.robots_txt, verdict.robots_txt, times)
            if verdict.unmatched:
                self.unmatched += times
            if verdict.outcome == "cleared":
                self.cleared += times
            cause = verdict.unchecked_cause
            if cause:
                self.unchecked += times
                _increase(self.causes, cause, times)
            if verdict.deciding:
                self.dropped += times
                _increase(self.reasons, verdict.deciding.signal, times)
                for signal in sorted({statement.signal for statement in policy.dropping(verdict.statements)}):
                    _increase(self.drops, signal, times)
            else:
                withdrawn = [
                    replace(statement, stance="refuses")
                    for statement in verdict.statements
                    if statement.stance == "withdrawn"
                ]
                if withdrawn and policy.dropping(withdrawn):
                    self.returned += times
            if verdict.statements:
                for signal in verdict.signals:
                    _increase(self.signals, signal, times)
        self.kept = self.captures - self.dropped

    def count_records(self, records: int, dropped: int) -> None:
        self.records = records
        self.records_kept = records - dropped
        self.records_dropped = dropped

    def add(self, other: Counts) -> None:
        for name in self.__struct_fields__:
            value = getattr(other, name)
            if isinstance(value, dict):
                for key, number in value.items():
                    _increase(getattr(self, name), key, number)
            else:
                setattr(self, name, getattr(self, name) + value)


def _increase(counter: dict[str, int], key: str, number: int) -> None:
    counter[key] = counter.get(key, 0) + number


class Seal(Struct):
    """Ties the sorted parts of an index to each other and to the file of their receipts."""

    parts: int | None
    receipts: str | None
    """The checksum of that file. What was not recorded is None."""


class Footer(Struct, kw_only=True):
    """What every index part says of itself."""

    format_version: int = FORMAT_VERSION
    tool_version: str = __version__
    settings: Settings
    seal: Seal | None = None
    """Only the last of the sorted parts has one."""

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            version = msgspec.json.decode(data, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise WarcfilterError(f"it has format version {version}, which needs a newer warcfilter")
            if version < FORMAT_VERSION:
                data = upgrades.upgrade_footer(data)
            return msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise WarcfilterError(f"its receipt is damaged ({error})") from None


class _Versioned(Struct):
    format_version: int


class Receipt(Footer, kw_only=True):
    """The footer of the part that holds one input's rows."""

    name: str
    location: str
    input: Content = Content(0, "")
    """The checksum is empty for a Parquet file of which only a part was read."""
    input_version: str | None = None
    output: Content | None = None
    is_left_out: bool = False
    """Whether it kept no row, and so has no output, since an empty file would stop loaders."""
    output_sha256: str = ""
    """Only a dataset's file has one."""
    has_history: bool = False
    """Whether the input stems from a release, so that the evidence must tell of that."""
    counts: Counts = field(default_factory=Counts)
    losses: list[Loss] = field(default_factory=list)
    has_plain_layout: bool = False
    """Whether the groups' byte ranges in the index are all that filtering the input again needs."""
    described: list[str] = field(default_factory=list)
    """The WARC files that a WAT file describes."""
    site_files_digest: str = ""
    """Eight digits for the input's folder, and a hash of the site files that came with it, or of its leader."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The columns of a dataset that gave an `id`, a `URL` and a `date`."""
    unread_date: str = ""
    """The first of the dates that could not be read."""

    @property
    def row_names(self) -> list[str]:
        """What its rows have as their `warc_filename`."""
        return self.described or [self.name]

    def digest(self) -> str:
        """Tells this result from any other under the same rules, wherever and whenever its input was read."""
        sites = self.settings.sites and self.settings.sites.digest
        parts = self.input, self.input.xxh128 or self.input_version, sites, self.counts, self.losses
        return xxh3_64_hexdigest(msgspec.json.encode(parts))


class Input(Struct, order=True):
    """What may be shown of a receipt to anyone. It tells no location."""

    name: str
    size: int
    xxh128: str
    captures: int
    dropped: int


class Examined(Struct):
    """Sums up any number of receipts."""

    files: int = 0
    files_filtered: int = 0
    """Those of which a copy was written without the dropped records or rows."""
    files_salvaged: int = 0
    counts: Counts = field(default_factory=Counts)
    crawls: list[str] = field(default_factory=list)
    """The crawls of Common Crawl that the inputs' names or locations mention."""
    inputs: list[Input] = field(default_factory=list)
    """The first hundred by name."""

    @classmethod
    def of(cls, receipt: Receipt) -> Self:
        counts = receipt.counts
        is_filtered = bool(receipt.output or receipt.is_left_out) and not receipt.settings.options.get("--annotate")
        # A dataset's folders may be named after the crawls that it was made from.
        is_of_a_crawl = receipt.settings.source != "documents" and "crawl-data/CC-MAIN" in receipt.location
        crawls = crawls_in(receipt.location) if is_of_a_crawl else []
        shown = Input(receipt.name, receipt.input.size, receipt.input.xxh128, counts.captures, counts.dropped)
        return cls(
            files=1,
            files_filtered=1 if is_filtered else 0,
            files_salvaged=1 if receipt.losses else 0,
            counts=counts,
            crawls=crawls,
            inputs=[shown],
        )

    def add(self, other: Examined) -> Self:
        self.files += other.files
        self.files_filtered += other.files_filtered
        self.files_salvaged += other.files_salvaged
        self.counts.add(other.counts)
        self.crawls = sorted({*self.crawls, *other.crawls})
        self.inputs = sorted(self.inputs + other.inputs)[:100]
        return self


class ReceiptName(NamedTuple):
    """The fields of a part's file name. They let a listing show what is finished, without opening any file."""

    label: str
    key: str
    """A hash of the input's name."""
    fingerprint: str
    """A hash of the rules."""
    stamp: str
    """A hash of the input's size and version, and of the output's size."""
    size: str = ""
    """The input's size, in hexadecimal. A name may end before this."""
    content: str = ""
    """A hash of what was read and of what came of it."""
    site_files_digest: str = ""

    def __str__(self) -> str:
        start = f"{self.label}-{self.key}-{self.fingerprint}-{self.stamp}"
        if not self.content:
            return start
        return f"{start}-{self.size}.{self.content}{self.site_files_digest}"

    @classmethod
    def of(cls, source: Source, fingerprint: str, receipt: Receipt) -> Self:
        output_size = receipt.output.size if receipt.output else None
        return cls(
            label=label_of(source.name),
            key=source.key,
            fingerprint=fingerprint,
            stamp=stamp_of(source, output_size),
            size=f"{receipt.input.size:x}",
            content=receipt.digest(),
            site_files_digest=receipt.site_files_digest,
        )

    @classmethod
    def parse(cls, filename: str) -> Self | None:
        match = re.fullmatch(
            r"(.+)-([0-9a-f]{16})-([0-9a-f]{10})-([0-9a-f]{10})(?:-(\w+)\.(\w{16})(\w*))?\.\w+", filename
        )
        return cls(*match.groups("")) if match else None


def crawls_in(location: str) -> list[str]:
    """The crawl that a path names, if any. A file's own name has a time after the year, and names none."""
    return re.findall(r"CC-MAIN-\d{4}-\d\d\b", location)[:1]


def label_of(name: str) -> str:
    """Make the readable start of a part's name from its input's name."""
    filename = name.rpartition("/")[2]
    label = re.sub(r"[^A-Za-z0-9.-]", "_", filename)[:80]
    return label.lstrip("._") or "input"


def stamp_of(source: Source, output_size: int | None) -> str:
    return xxh3_64_hexdigest(f"{source.size} {source.version} {output_size}".encode())[:10]
