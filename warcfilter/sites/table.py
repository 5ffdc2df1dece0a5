"""Remembers what `SiteHistory` says of each site's ordinary paths, so that a column of URLs needs no database.

The table holds no rule of its own. A site's hash leads to its class, which it shares with the sites that have the same
rules and a like history. A class has a screen, and for each twin and period, what was found of the paths that pass it.
Their evidence is a JSON text with blanks for the site's name and the times of its captures. The class also tells
which of those times is that of each twin's last answer.
"""

import mmap
import os
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, msgpack
from xxhash import xxh3_64

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.arrays import Mask, Numbers, as_mask, as_numbers, distinct, keys_of, without_prefix
from warcfilter.batches import FindingsColumn
from warcfilter.dates import UNDATED
from warcfilter.model import Findings, encode_json
from warcfilter.sites.history import SILENT
from warcfilter.sites.screens import FILTER, are_stopped
from warcfilter.storage.sorted_keys import Records, search_keys
from warcfilter.subjects import Subjects

LAYOUT = 5
"""Counts the changes to the arrays, and to the hashing of their screens."""
SITE_BLANK = b"\0"
TIME_BLANKS = [bytes([number]) for number in range(1, 32)]
"""JSON escapes these characters, so no text can be mistaken for one."""
TWINS = 4
SITE = np.dtype([("class", "<u4"), ("first_time", "<u4"), ("asked", "<u4")])
NEVER = -2
WHEN_ASKED = -1
"""A twin last answered never, when the site was last asked, or else at the site's time with that number."""
CLASS = np.dtype(
    [
        ("filter", FILTER),
        ("first_period", "<u4"),
        ("varies", "?"),  # If not, it has one period, for all times.
        ("answered", "<i2", TWINS),
        ("is_blocked", "?", TWINS),
        ("agents", "<u4"),  # The text that lists those to whom an ordinary path was ever refused.
    ]
)
PERIOD = np.dtype([("findings", "<u4"), ("evidence", "<u4"), ("citations", "<u4")])
"""Three texts for one twin. The citations say which of the site's times goes into each blank."""
ARRAYS: dict[str, np.dtype[Any]] = {
    "keys": np.dtype("<i8"),  # The sorted hashes of the sites.
    "records": SITE,
    "cells": np.dtype("<u8"),
    "times": np.dtype("<i8"),  # The seconds of a site's captures, each below that site's `first_time`.
    "periods": PERIOD,  # Of a class that varies: without a date, before the first capture, and from each capture on.
    "text_ends": np.dtype("<i8"),
    "classes": CLASS,
    "texts": np.dtype("u1"),  # MessagePack.
}
"""The arrays in a table's file, in their order."""
ASK_THE_HISTORY = 0
"""The class of the sites that the table does not remember."""
_PLAIN_HOST = "^[a-z0-9_.-]+$"
_REMEMBERED_TEXTS = 20_000

_decode_findings = msgpack.Decoder(Findings).decode


class TableFile(Struct):
    """What a store's database knows of its table."""

    checksum: str
    sizes: dict[str, int]
    """The bytes of each array."""
    layout: int

    @property
    def name(self) -> str:
        return f"sites-{self.checksum}.table"


class Recalled(NamedTuple):
    findings: FindingsColumn[Findings]
    is_known: Mask
    """Whether the findings on a subject hold. The others need the history."""
    hearings: tuple[Numbers, Numbers, Mask]
    """The fields of a `Hearing`, for each subject."""


class SiteTable:
    def __init__(self, folder: Path, described: TableFile) -> None:
        """The file is opened now, since a build may replace it at any time. It is read only when it is needed."""
        self.described = described
        self._file = (folder / described.name).open("rb", buffering=0)
        self._findings = lru_cache(_REMEMBERED_TEXTS)(lambda number: _decode_findings(self._text(number)))
        self._value = lru_cache(_REMEMBERED_TEXTS)(lambda number: msgpack.decode(self._text(number)))

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    @cached_property
    def is_intact(self) -> bool:
        return checksum_of(self._file.fileno()) == self.described.checksum

    def recall(self, subjects: Subjects, times: Numbers, agents: frozenset[str]) -> Recalled:
        """Give what the store says to these agents of each subject, at the time in the same position."""
        sites, twins, is_plain = _sites_of(subjects)
        matches = search_keys(self._arrays["keys"], keys_of(sites))
        held = matches.positions
        records = self._arrays["records"].take(matches.starts)
        classes = self._arrays["classes"].take(records["class"])
        needs_history = (records["class"] == ASK_THE_HISTORY) | (matches.counts > 1)
        needs_history |= are_stopped(subjects.paths.take(held), classes["filter"], self._arrays["cells"])
        needs_history |= self._may_refuse_others(classes["agents"], agents)
        is_known = is_plain.copy()
        is_known[held[needs_history]] = False
        not_held = np.delete(np.arange(len(subjects)), held)
        is_known[not_held] &= as_mask(pc.match_substring_regex(sites.take(not_held), _PLAIN_HOST))

        first_times = records["first_time"].astype(np.int64)
        period_numbers = self._period_numbers(classes["varies"], first_times, times[held])
        periods = self._arrays["periods"].take(classes["first_period"] + TWINS * period_numbers + twins[held])
        examples, places = distinct(periods["findings"])
        values = list(map(self._findings, periods["findings"][examples].tolist()))
        all_places = np.full(len(subjects), len(values))
        all_places[held] = places

        def quote(positions: Numbers) -> list[bytes | None]:
            among_held = np.searchsorted(held, positions)
            names = sites.take(positions).cast(pa.binary()).to_pylist()
            templates = periods["evidence"][among_held].tolist()
            citations = periods["citations"][among_held].tolist()
            return list(
                map(self._filled_in, templates, citations, names, first_times[among_held].tolist(), strict=True)
            )

        hearings = np.zeros(len(subjects), np.int64), np.zeros(len(subjects), np.int64), np.zeros(len(subjects), bool)
        for of_all, of_held in zip(hearings, self._hearings(records, classes, twins[held]), strict=True):
            of_all[held] = of_held
        return Recalled(FindingsColumn([*values, SILENT["uncaptured"]], all_places, quote), is_known, hearings)

    def _hearings(self, records: Records, classes: Records, twins: Numbers) -> tuple[Numbers, Numbers, Mask]:
        """Give the fields of a `Hearing` for each of these sites, as its twin in the same position."""
        positions = np.arange(len(twins))
        citations = classes["answered"][positions, twins]
        answered = np.where(citations == NEVER, 0, records["asked"]).astype(np.int64)
        is_earlier = citations >= 0
        times = self._arrays["times"][records["first_time"][is_earlier] + citations[is_earlier]]
        answered[is_earlier] = np.maximum(times.astype(np.uint32), UNDATED)
        return answered, records["asked"], classes["is_blocked"][positions, twins]

    def _may_refuse_others(self, texts: Records, agents: frozenset[str]) -> Mask | bool:
        """Tell which classes may say something to an agent that the table was not built for."""
        if agents == ALWAYS_LOOKED_UP:
            return False
        others = agents - ALWAYS_LOOKED_UP | {"*"}
        examples, places = distinct(texts)
        return np.array([not others.isdisjoint(self._value(text)) for text in texts[examples].tolist()], bool)[places]

    def _period_numbers(self, varies: Mask, first_times: Numbers, times: Numbers) -> Numbers:
        """Give the period of each page: 0 without a date, 1 before its site's first capture, and so on.

        A stored time has its site's `first_time` in its upper 32 bits, so one sorted array serves all the sites.
        """
        numbers = np.zeros(len(times), np.int64)
        is_dated = varies & (times > 0)
        firsts = first_times[is_dated]
        captures_before = np.searchsorted(self._arrays["times"], firsts << 32 | times[is_dated] // 1000, "right")
        numbers[is_dated] = 1 + captures_before - firsts
        return numbers

    def _filled_in(self, template: int, citations: int, site: bytes, first_time: int) -> bytes:
        """Give a template's evidence with the site's name, and the times of its captures, in the blanks."""
        evidence = self._value(template).replace(SITE_BLANK, site)
        for blank, citation in zip(TIME_BLANKS, self._value(citations), strict=False):
            second = self._seconds[2 * (first_time + citation)]
            evidence = evidence.replace(blank, encode_json(datetime.fromtimestamp(second, UTC)))
        return evidence

    def _text(self, number: int) -> memoryview:
        start, end = self._arrays["text_ends"][number : number + 2].tolist()
        return self._arrays["texts"][start:end].data

    @cached_property
    def _seconds(self) -> memoryview:
        """The halves of the times, of which every other one is a second. Python reads these faster than numpy's."""
        return self._arrays["times"].view(np.uint32).data

    @cached_property
    def _arrays(self) -> dict[str, Records]:
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        arrays = {}
        offset = 0
        for name, record in ARRAYS.items():
            size = self.described.sizes[name]
            arrays[name] = np.frombuffer(mapped, record, size // record.itemsize, offset)
            offset += size
        return arrays


def checksum_of(descriptor: int) -> str:
    """Hash an open file without mapping it, or moving its position."""
    checksum = xxh3_64()
    offset = 0
    while block := os.pread(descriptor, 1 << 20, offset):
        checksum.update(block)
        offset += len(block)
    return checksum.hexdigest()


def _sites_of(subjects: Subjects) -> tuple[pa.Array, Numbers, Mask]:
    """Give each subject's site and twin, as in a `Key`, and whether it is a web address without a port."""
    sites = without_prefix(subjects.hosts, "www.")
    is_https = as_mask(pc.starts_with(subjects.urls, "https://"))
    is_http = as_mask(pc.starts_with(subjects.urls, "http://"))
    url_size, host_size, path_size, site_size = (
        as_numbers(pc.binary_length(texts)) for texts in (subjects.urls, subjects.hosts, subjects.paths, sites)
    )
    # The masks count as 0 and 1 here, which saves passes over the columns. https is one letter longer than http.
    has_port = url_size > len("http://") + is_https + host_size + path_size
    twins = is_https + 2 * (site_size < host_size)
    is_plain = (is_https | is_http) & ~has_port
    return sites, twins, is_plain
