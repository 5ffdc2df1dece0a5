"""The record that one input is finished: what went in, what came out, and what decided it."""

import re
from typing import NamedTuple, Self

import msgspec
from msgspec import Struct, field
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import WarcfilterError
from warcfilter.model import Verdict
from warcfilter.settings import Settings
from warcfilter.storage.source import Content, Source
from warcfilter.version import __version__
from warcfilter.warc.losses import Loss

FORMAT_VERSION = 1


class Counts(Struct):
    """`captures` are rows or documents where the input is not a WARC file."""

    captures: int = 0
    kept: int = 0
    dropped: int = 0
    records: int = 0
    records_kept: int = 0
    records_dropped: int = 0
    unmatched: int = 0
    matched_by_url: int = 0
    reasons: dict[str, int] = field(default_factory=dict)
    signals: dict[str, int] = field(default_factory=dict)
    robots_txt: dict[str, int] = field(default_factory=dict)

    def count(self, verdict: Verdict, times: int = 1) -> None:
        self.captures += times
        _increase(self.robots_txt, verdict.robots_txt, times)
        if verdict.deciding:
            self.dropped += times
            _increase(self.reasons, verdict.deciding.signal, times)
        else:
            self.kept += times
        for signal in verdict.signals if verdict.statements else ():
            _increase(self.signals, signal, times)

    def count_records(self, records: int, dropped: bool) -> None:
        self.records += records
        if dropped:
            self.records_dropped += records
        else:
            self.records_kept += records

    def add(self, other: "Counts") -> None:
        for name in self.__struct_fields__:
            if isinstance(value := getattr(other, name), dict):
                for key, number in value.items():
                    _increase(getattr(self, name), key, number)
            else:
                setattr(self, name, getattr(self, name) + value)


def _increase(counter: dict[str, int], key: str, number: int) -> None:
    counter[key] = counter.get(key, 0) + number


class Footer(Struct, kw_only=True):
    """What every index part says of itself."""

    format_version: int = FORMAT_VERSION
    tool_version: str = __version__
    settings: Settings

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            if (version := msgspec.json.decode(data, type=_Versioned).format_version) > FORMAT_VERSION:
                raise WarcfilterError(f"it has format version {version}, which needs a newer warcfilter")
            return msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise WarcfilterError(f"its receipt is damaged ({error})") from None


class _Versioned(Struct):
    format_version: int


class Receipt(Footer, kw_only=True):
    name: str
    location: str
    input: Content
    input_version: str | None
    output: Content | None
    counts: Counts
    losses: list[Loss] = field(default_factory=list)
    has_plain_layout: bool = False
    """Whether the groups' byte ranges in the index are all that filtering the input again needs."""


class ReceiptName(NamedTuple):
    """A receipt's file name says enough that a listing shows what is finished, without opening any file."""

    label: str
    key: str
    """Of the input's name."""
    fingerprint: str
    """Of the settings."""
    stamp: str
    """Of the input's size and version, and the output's size."""

    def __str__(self) -> str:
        return "-".join(self)

    @classmethod
    def of(cls, source: Source, fingerprint: str, output_size: int | None) -> Self:
        label = re.sub(r"[^A-Za-z0-9.-]", "_", source.name.rpartition("/")[2])[:80].lstrip("._") or "input"
        stamp = xxh3_64_hexdigest(f"{source.size} {source.version} {output_size}".encode())[:10]
        return cls(label, source.key, fingerprint, stamp)

    @classmethod
    def parse(cls, filename: str) -> Self | None:
        match = re.fullmatch(r"(.+)-([0-9a-f]{16})-([0-9a-f]{10})-([0-9a-f]{10})\.\w+", filename)
        return cls(*match.groups()) if match else None
