"""The URLs that the rows of a batch are about, as one flat table. Knows URLs, and nothing of what is said of them.

A row's first subject is its page. It has more if it also names images, or if a URL lacks its scheme and so stands
for both https and http. The judge adds the original of each URL that is a copy. Nearly all URLs are normal as they are
written, and are taken apart a column at a time.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.arrays import (
    NO_NUMBERS,
    Mask,
    Numbers,
    as_mask,
    as_numbers,
    distinct,
    ends_of,
    kept,
    keys_of,
    scattered,
    starts_of_runs,
)
from warcfilter.copies import SERVICE_HOST, originals_of
from warcfilter.urls import LONGEST_HOST, NORMAL_ADDRESS, Url, parse_url, urls_written_as

FEW = 16
"""Starting a step on columns costs as much as doing it for this many values one by one."""
_STARTS = [("https?://", [""]), ("", ["https://", "http://"])]
"""How a text may start, and what must then be put before it."""


class WrittenUrls(NamedTuple):
    """Some URLs as they are written, each with its row. The rows ascend."""

    rows: Numbers
    texts: pa.Array

    @classmethod
    def of_lists(cls, lists: pa.Array) -> Self:
        """Take the items of a column that has a list for each row."""
        return cls(np.repeat(np.arange(len(lists)), as_numbers(pc.list_value_length(lists))), lists.flatten())


class Subjects:
    def __init__(
        self, rows: Numbers, urls: pa.Array, hosts: pa.Array, paths: pa.Array, copies: pa.Array | None = None
    ) -> None:
        """The `rows` ascend, and the URLs are in their normal spelling."""
        self.rows = rows
        self.urls = urls
        self.hosts = hosts
        self.paths = paths
        self.copies = pa.nulls(len(rows), pa.string()) if copies is None else copies
        """For a subject that is only the original of one of its row's URLs, that URL."""

    @classmethod
    def of_urls(cls, rows: Sequence[int] | Numbers, urls: Sequence[Url]) -> Self:
        texts = pa.array([url.origin + url.path for url in urls], pa.string())
        hosts = pa.array([url.host for url in urls], pa.string())
        paths = pa.array([url.path for url in urls], pa.string())
        return cls(np.asarray(rows, np.int64), texts, hosts, paths)

    @classmethod
    def of_written(cls, written: Sequence[WrittenUrls], are_of_captures: bool = False) -> Subjects:
        """Read URLs as a dataset spells them, or a WARC file. A row's repeats are left out."""
        rows = np.concatenate([NO_NUMBERS, *(some.rows for some in written)])
        texts = pa.concat_arrays([pa.nulls(0, pa.string()), *(some.texts for some in written)])
        if len(written) > 1:
            order = np.argsort(rows, kind="stable")
            rows = rows[order]
            texts = texts.take(order)
        positions = np.arange(len(texts))
        parts = []
        for start, schemes in _STARTS[: 1 if are_of_captures else None]:
            if len(texts) > FEW:
                is_normal = as_mask(pc.match_substring_regex(texts, f"^{start}{NORMAL_ADDRESS}$"))
                parts += [_split(positions[is_normal], scheme, kept(texts, is_normal)) for scheme in schemes]
                positions = positions[~is_normal]
                texts = texts.filter(~is_normal)
        parts.append(_parse(positions, texts, are_of_captures))
        subjects = _in_order(parts)
        return Subjects(rows[subjects.rows], subjects.urls, subjects.hosts, subjects.paths)._without_repeats()

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, numbers: Numbers) -> Subjects:
        columns = (self.urls, self.hosts, self.paths, self.copies)
        return Subjects(self.rows[numbers], *(column.take(numbers) for column in columns))

    def with_originals(self) -> Subjects:
        """Give the rows, as further subjects, the originals of those URLs that are copies."""
        candidates = np.flatnonzero(as_mask(pc.match_substring_regex(self.hosts, SERVICE_HOST)))
        rows = []
        urls = []
        copies = []
        for row, copy in zip(self.rows[candidates].tolist(), self.parsed(candidates), strict=True):
            for original in originals_of(copy):
                rows.append(row)
                urls.append(original)
                copies.append(str(copy))
        if not rows:
            return self
        originals = Subjects.of_urls(rows, urls)
        originals.copies = pa.array(copies, pa.string())
        return self.with_more(originals)

    def with_more(self, others: Subjects) -> Subjects:
        """Give the rows further subjects, after those that they have."""
        return _in_order([self, others])._without_repeats()

    def parsed(self, numbers: Numbers) -> list[Url]:
        """Make an object of each of these subjects."""
        if not len(numbers):
            return []
        some = self.take(numbers)
        return list(
            map(Url.of_parts, some.urls.to_pylist(), some.hosts.to_pylist(), some.paths.to_pylist(), strict=True)
        )

    @cached_property
    def keys(self) -> Numbers:
        """The hash by which an index finds each URL."""
        return keys_of(self.urls)

    @cached_property
    def is_first(self) -> Mask:
        return starts_of_runs(self.rows)

    @cached_property
    def is_alone(self) -> Mask:
        """Whether a subject is the only one of its row."""
        return self.is_first & np.append(self.is_first[1:], True)[: len(self)]

    @cached_property
    def is_page(self) -> Mask:
        """Whether a subject is its row's first, or the same under another scheme."""
        if self.is_first.all():
            return self.is_first
        firsts = np.flatnonzero(self.is_first)[np.cumsum(self.is_first) - 1]
        has_same_host = pc.equal(self.hosts, self.hosts.take(firsts))
        has_same_path = pc.equal(self.paths, self.paths.take(firsts))
        return as_mask(pc.and_(has_same_host, has_same_path))

    def of_first(self, values: pa.Array, size: int) -> pa.Array:
        """Give each of `size` rows the value of its first subject, or null if it has none."""
        return scattered(kept(values, self.is_first), self.rows[self.is_first], size)

    def further_urls(self, size: int) -> pa.Array:
        """List for each of `size` rows its URLs after the first, or give null if there are none."""
        is_further = ~self.is_first
        counts = np.bincount(self.rows[is_further], minlength=size)
        offsets = pa.array(np.append(0, counts.cumsum()), pa.int32())
        return pa.ListArray.from_arrays(offsets, self.urls.filter(is_further), mask=pa.array(counts == 0))

    def _without_repeats(self) -> Subjects:
        shared = np.flatnonzero(~self.is_alone)
        if not len(shared):
            return self
        _, url_numbers = distinct(keys_of(self.urls.take(shared)))
        _, firsts = np.unique(self.rows[shared] * len(self) + url_numbers, return_index=True)
        if len(firsts) == len(shared):
            return self
        return self.take(np.union1d(np.flatnonzero(self.is_alone), shared[firsts]))


def reversed_hosts(hosts: pa.Array) -> pa.Array:
    """Turn `www.a.example` into `example.a.www`, which sorts subdomains next to their domain."""
    labels = pc.split_pattern(ends_of(hosts, LONGEST_HOST), ".")
    bounds = as_numbers(labels.offsets)
    mirrored = np.repeat(bounds[:-1] + bounds[1:] - 1, np.diff(bounds)) - np.arange(bounds[-1])
    return pc.binary_join(pa.ListArray.from_arrays(labels.offsets, labels.values.take(mirrored)), ".")


def _split(rows: Numbers, scheme: str, texts: pa.Array) -> Subjects:
    """Take apart texts that are normal URLs once this scheme is put before them."""
    urls = pc.binary_join_element_wise(scheme, texts, "") if scheme else texts
    pieces = pc.split_pattern(urls, "/", max_splits=3)
    paths = pc.binary_join_element_wise("/", pc.list_element(pieces, 3), "")
    return Subjects(rows, urls, pc.list_element(pieces, 2), paths)


def _parse(positions: Numbers, texts: pa.Array, are_of_captures: bool) -> Subjects:
    rows = []
    urls = []
    for position, text in zip(positions.tolist(), texts.to_pylist(), strict=True):
        meant = [parse_url(text)] if are_of_captures else urls_written_as(text)
        rows += [position] * len(meant)
        urls += meant
    return Subjects.of_urls(rows, urls)


def _in_order(parts: list[Subjects]) -> Subjects:
    """Join several tables. Within a row, the subjects of an earlier table come first."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    joined = Subjects(
        np.concatenate([part.rows for part in parts]),
        pa.concat_arrays([part.urls for part in parts]),
        pa.concat_arrays([part.hosts for part in parts]),
        pa.concat_arrays([part.paths for part in parts]),
        pa.concat_arrays([part.copies for part in parts]),
    )
    return joined.take(np.argsort(joined.rows, kind="stable"))
