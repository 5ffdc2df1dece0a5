"""A user's own list of domains and URL prefixes to leave out.

Knows URLs and the list's syntax, and no policy or site files.

One sorted array holds the hashes of three kinds of key: a domain, a URL prefix, and `/HOST` for each host that has a
prefix. A host is looked up with each of its parent domains. Only if its `/HOST` is there is a URL cut to each length
that some prefix has, and looked up too.
"""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from warcfilter.arrays import Mask, Numbers, as_numbers, ends_of, hashes_of
from warcfilter.batches import FindingsColumn
from warcfilter.errors import UsageError
from warcfilter.model import DENY_LIST, NEVER_CHECKED, Findings, Statement, encode_evidence, quote
from warcfilter.storage.sorted_keys import search_keys
from warcfilter.subjects import Subjects
from warcfilter.urls import LONGEST_HOST, Url, make_url, parse_typed_url

_COMMENT = re.compile(r"(?:^|\s)#.*")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\]")
_LINE = re.compile(r"((?!www\.)[a-z0-9][a-z0-9.-]*+(?<!\.))(?:\r\n?|\n|\Z)|(?=.|\n)([^\r\n]*+)(?:\r\n?|\n|\Z)")
_DENIED = Findings((Statement(DENY_LIST, "any"),), unmatched=True)


class DenyList:
    """Entries are kept as sorted 64-bit hashes, so that millions of them take little memory in each process."""

    def __init__(self, files: Iterable[tuple[str, str]]) -> None:
        """Add up the entries of several files, each given as its name and its text."""
        keys = array("Q")
        lengths = set[int]()
        self._packed_files = []
        for filename, text in files:
            self._packed_files.append((filename, zstd.compress(text.encode(errors="replace"), 1)))
            for _, domain, prefixes in _entries(filename, text):
                if domain:
                    keys.append(_key(domain))
                for prefix in prefixes:
                    keys.extend((_key(f"/{prefix.host}"), _key(str(prefix))))
                    lengths.add(len(str(prefix)))
        self._keys = array("Q", np.unique(keys).tobytes())
        self._prefix_lengths = sorted(lengths)
        self.digest = xxh3_64_hexdigest(self._keys.tobytes())

    def findings(self, url: Url) -> Findings:
        entry = next(self._entries_for(url), None)
        if not entry:
            return NEVER_CHECKED
        return Findings((Statement(DENY_LIST, "any", evidence=quote("deny list", entry)),), unmatched=True)

    def look_up(self, subjects: Subjects) -> tuple[Numbers, FindingsColumn[Findings]]:
        """Give the subjects that are denied, and the findings on each."""
        is_denied = self._are_in_domains(subjects.hosts)
        if self._prefix_lengths:
            candidates = np.flatnonzero(self._have_prefixes(subjects) & ~is_denied)
            is_denied[candidates] = [any(self._prefixes_of(url)) for url in subjects.parsed(candidates)]
        numbers = np.flatnonzero(is_denied)

        def evidence(positions: Numbers) -> list[bytes | None]:
            return [encode_evidence(self.findings(url).statements) for url in subjects.parsed(numbers[positions])]

        return numbers, FindingsColumn([_DENIED], np.zeros(len(numbers), np.int64), evidence)

    def used_entries(self, subjects: Subjects) -> set[str]:
        """Give the domains and prefixes that cover any of these subjects."""
        used = set[str]()
        hosts = subjects.hosts.unique()
        for host in hosts.filter(self._are_in_domains(hosts)).to_pylist():
            used.update(self._domains_of(host))
        for url in subjects.parsed(np.flatnonzero(self._have_prefixes(subjects))):
            used.update(self._prefixes_of(url))
        return used

    def unused_entries(self, used: set[str]) -> Iterator[str]:
        """Give, as they were typed, the entries that have none of these domains and prefixes."""
        for filename, packed in self._packed_files:
            for typed, domain, prefixes in _entries(filename, zstd.decompress(packed).decode()):
                if domain not in used and used.isdisjoint(map(str, prefixes)):
                    yield typed

    def _have_prefixes(self, subjects: Subjects) -> Mask:
        return self._have(pc.binary_join_element_wise("/", subjects.hosts, ""))

    def _are_in_domains(self, hosts: pa.Array) -> Mask:
        encoded = hosts.dictionary_encode()
        names = ends_of(encoded.dictionary, LONGEST_HOST)
        are_listed = np.zeros(len(names), bool)
        positions = np.arange(len(names))
        while len(names):
            are_listed[positions[self._have(names)]] = True
            halves = pc.split_pattern(names, ".", max_splits=1)
            has_parent = as_numbers(pc.list_value_length(halves)) == 2
            names = pc.list_element(halves.filter(has_parent), 1)
            positions = positions[has_parent]
        return are_listed[as_numbers(encoded.indices)]

    def _have(self, entries: pa.Array) -> Mask:
        """Tell which of these keys are listed."""
        are_listed = np.zeros(len(entries), bool)
        are_listed[search_keys(np.frombuffer(self._keys, np.uint64), hashes_of(entries)).positions] = True
        return are_listed

    def _entries_for(self, url: Url) -> Iterator[str]:
        return chain(self._domains_of(url.host), self._prefixes_of(url))

    def _domains_of(self, host: str) -> Iterator[str]:
        host = host[-LONGEST_HOST:]
        while host:
            if self._has(host):
                yield host
            host = host.partition(".")[2]

    def _prefixes_of(self, url: Url) -> Iterable[str]:
        if not (self._prefix_lengths and self._has(f"/{url.host}")):
            return ()
        text = str(url).replace("*", "%2A")
        return (text[:n] for n in self._prefix_lengths if n <= len(text) and self._has(text[:n]))

    def _has(self, entry: str) -> bool:
        key = _key(entry)
        position = bisect_left(self._keys, key)
        return position < len(self._keys) and self._keys[position] == key


def _key(entry: str) -> int:
    return xxh3_64_intdigest(entry.encode(errors="replace"))


def _entries(filename: str, text: str) -> Iterator[tuple[str, str, Sequence[Url]]]:
    """Give each entry as it was typed, the whole domain that it denies if any, and the URL prefixes that it denies."""
    for number, line in enumerate(_LINE.finditer(text), 1):
        domain = line[1]
        if domain and ".." not in domain:  # Most lines are a domain in its normal spelling.
            yield domain, domain, ()
        elif entry := _COMMENT.sub("", domain or line[2]).strip():
            yield entry, *_parse_entry(entry, f"{filename}, line {number}")


def _parse_entry(entry: str, place: str) -> tuple[str, list[Url]]:
    """Give the whole domain that an entry denies if any, and the URL prefixes that it denies.

    People name a site by any of its four spellings, with http or https and with or without www., and mean them all.
    """
    url = parse_typed_url(entry.removeprefix("*.").removeprefix("."))[0]
    if not _HOST.fullmatch(url.host) or url.path.startswith("/:") or re.search(r"\s|\*", entry[1:]):
        raise UsageError(
            f"{place}: {entry!r} is not one domain or URL prefix (no spaces or wildcards; a literal * is %2A)"
        )
    site = url.host.removeprefix("www.")
    is_domain = "://" not in entry and url.path == "/" and not url.port
    if is_domain and site == url.host:
        return site, []
    if url.scheme not in ("https", "http"):
        return "", [url]
    twins = [
        make_url(scheme, host, url.port, url.path) for scheme in ("https", "http") for host in (site, f"www.{site}")
    ]
    return url.host if is_domain else "", twins
