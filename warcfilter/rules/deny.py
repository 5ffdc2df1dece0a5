"""A user's own list of domains and URL prefixes to leave out."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Iterable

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
from warcfilter.urls import LONGEST_HOST, Url, parse_typed_url

_COMMENT = re.compile(r"(?:^|\s)#.*")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*|\[[0-9a-f:.]+\]")
_LINE = re.compile(r"([a-z0-9][a-z0-9.-]*+(?<!\.))(?:\r\n?|\n|\Z)|(?=.|\n)([^\r\n]*+)(?:\r\n?|\n|\Z)")
_DENIED = Findings((Statement(DENY_LIST, "any"),), unmatched=True)


class DenyList:
    """Entries are kept as sorted 64-bit hashes, so that millions of them take little memory in each process."""

    def __init__(self, files: Iterable[tuple[str, str]]) -> None:
        """Add up the entries of several files, each given as its name and its text."""
        keys, lengths = array("Q"), set[int]()
        for filename, text in files:
            for number, line in enumerate(_LINE.finditer(text), 1):
                if (domain := line[1]) and ".." not in domain:  # Most lines are a domain in its normal spelling.
                    keys.append(_key(domain))
                elif entry := _COMMENT.sub("", domain or line[2]).strip():
                    domain, prefixes = _parse_entry(entry, f"{filename}, line {number}")
                    keys.extend(map(_key, [f"/{domain}", *prefixes] if prefixes else [domain]))
                    lengths.update(map(len, prefixes))
        self._keys, self._prefix_lengths = array("Q", np.unique(keys).tobytes()), sorted(lengths)
        self.digest = xxh3_64_hexdigest(self._keys.tobytes())

    def findings(self, url: Url) -> Findings:
        entry = self._domain_of(url.host) or self._prefix_of(url)
        if not entry:
            return NEVER_CHECKED
        return Findings((Statement(DENY_LIST, "any", evidence=quote("deny list", entry)),), unmatched=True)

    def look_up(self, subjects: Subjects) -> tuple[Numbers, FindingsColumn[Findings]]:
        """Give the subjects that are denied, and the findings on each."""
        is_denied = self._are_in_domains(subjects.hosts)
        if self._prefix_lengths:
            has_prefixes = self._have(pc.binary_join_element_wise("/", subjects.hosts, ""))
            candidates = np.flatnonzero(has_prefixes & ~is_denied)
            is_denied[candidates] = [bool(self._prefix_of(url)) for url in subjects.parsed(candidates)]
        numbers = np.flatnonzero(is_denied)

        def evidence(positions: Numbers) -> list[bytes | None]:
            return [encode_evidence(self.findings(url).statements) for url in subjects.parsed(numbers[positions])]

        return numbers, FindingsColumn([_DENIED], np.zeros(len(numbers), np.int64), evidence)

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
        have = np.zeros(len(entries), bool)
        have[search_keys(np.frombuffer(self._keys, np.uint64), hashes_of(entries)).positions] = True
        return have

    def _domain_of(self, host: str) -> str | None:
        host = host[-LONGEST_HOST:]
        while host and not self._has(host):
            host = host.partition(".")[2]
        return host or None

    def _prefix_of(self, url: Url) -> str | None:
        if not (self._prefix_lengths and self._has(f"/{url.host}")):
            return None
        text = str(url).replace("*", "%2A")
        return next((text[:n] for n in self._prefix_lengths if n <= len(text) and self._has(text[:n])), None)

    def _has(self, entry: str) -> bool:
        position = bisect_left(self._keys, key := _key(entry))
        return position < len(self._keys) and self._keys[position] == key


def _key(entry: str) -> int:
    return xxh3_64_intdigest(entry.encode(errors="replace"))


def _parse_entry(entry: str, place: str) -> tuple[str, list[str]]:
    """The host of an entry, and its URL prefixes unless it is a whole domain."""
    urls = parse_typed_url(entry.removeprefix("*.").removeprefix("."))
    if not _HOST.fullmatch(urls[0].host) or urls[0].path.startswith("/:") or re.search(r"\s|\*", entry[1:]):
        raise UsageError(
            f"{place}: {entry!r} is not one domain or URL prefix (no spaces or wildcards; a literal * is %2A)"
        )
    return urls[0].host, list(map(str, urls)) if "://" in entry or urls[0].path != "/" or urls[0].port else []
