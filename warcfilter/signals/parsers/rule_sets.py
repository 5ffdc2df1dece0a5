"""The path patterns of robots.txt (RFC 9309, 2.2.2 and 2.2.3), and sets of them packed for quick matching."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import compress
from zlib import crc32

from msgspec import Raw, Struct, msgpack

from warcfilter.urls import Url, normalise_escapes

_IS_NORMAL = re.compile(r"[A-Za-z0-9._~:/?\[\]@!&'()*+,;=-]*\$?").fullmatch
_OPEN_ESCAPE = re.compile(r"%(?=\*|\Z)")


def normalise_pattern(pattern: str, encoding: str = "utf-8") -> str:
    if _IS_NORMAL(pattern):
        return pattern
    # As in `/*%`, a last percent sign stands for the start of any escape.
    escaped = "%".join(normalise_escapes(part.encode(encoding, "replace")) for part in _OPEN_ESCAPE.split(pattern))
    return escaped[:-1].replace("$", "%24") + escaped[-1:]


def matchable_path(url: Url) -> str:
    """A pattern can only name a literal `*` or `$` by its escape."""
    return url.path.replace("*", "%2A").replace("$", "%24") or "/"


def literals_of(pattern: str) -> list[str]:
    """A path that matches holds each of these, which is quick to test."""
    return pattern.removesuffix("$").split("*")


def matches(pattern: str, path: str) -> bool:
    """Taking each literal at its first place never needs backtracking."""
    is_anchored = pattern.endswith("$")
    if "*" not in pattern:
        return path == pattern[:-1] if is_anchored else path.startswith(pattern)
    first, *middle, last = literals_of(pattern)
    if not path.startswith(first):
        return False
    position = len(first)
    for literal in middle:
        position = path.find(literal, position)
        if position < 0:
            return False
        position += len(literal)
    return path.endswith(last, position) if is_anchored else path.find(last, position) >= 0


_MANY_RULES = 1000
_RULES_PER_BUCKET = 8
_KEY_LENGTH = 4


class Rule(Struct, array_like=True, frozen=True, gc=False):
    pattern: str
    value: str
    """`allow` or `disallow` for an access rule, and otherwise what follows the path."""
    number: int
    line: str


class RuleSet(Struct, array_like=True, gc=False):
    literals: list[str] = []
    """For each rule, something that every path that it matches holds."""
    rules: list[Raw] = []
    buckets: list[memoryview] = []
    """A large set is split into these smaller ones, each rule filed under a few characters of its literal."""

    def __iter__(self) -> Iterator[Rule]:
        yield from map(_decode_rule, self.rules)
        for bucket in self.buckets:
            yield from unpack_rules(bucket)

    def matching(self, path: str) -> list[Rule]:
        found = []
        for raw in compress(self.rules, map(path.__contains__, self.literals)):
            if matches((rule := _decode_rule(raw)).pattern, path):
                found.append(rule)
        for number in sorted(set(_buckets_of(path, len(self.buckets)))) if self.buckets else ():
            found += unpack_rules(self.buckets[number]).matching(path)
        return found


_encode = msgpack.Encoder().encode
_decode_rule = msgpack.Decoder(Rule).decode
unpack_rules = msgpack.Decoder(RuleSet).decode


def pack_rules(rules: list[Rule]) -> Raw:
    whole = RuleSet()
    buckets = [RuleSet() for _ in range(len(rules) // _RULES_PER_BUCKET)] if len(rules) >= _MANY_RULES else []
    loads = [0] * len(buckets)
    for rule, literal in zip(rules, _telling_literals(rules), strict=True):
        chosen = whole
        if buckets and len(literal) >= _KEY_LENGTH:
            number = min(_buckets_of(literal[-16:], len(buckets)), key=loads.__getitem__)
            chosen, loads[number] = buckets[number], loads[number] + 1
        chosen.literals.append(literal)
        chosen.rules.append(Raw(_encode(rule)))
    whole.buckets = [memoryview(_encode(bucket)) for bucket in buckets]  # Unlike Raw, skipped without reading.
    return Raw(_encode(whole))


def _telling_literals(rules: list[Rule]) -> Iterator[str]:
    """Choose from each pattern a literal that is long, and that few others share."""
    choices = [literals_of(rule.pattern) for rule in rules]
    uses = Counter(literal for some in choices if len(some) > 1 for literal in some)
    return (max(some, key=lambda one: len(one) / uses[one]) if len(some) > 1 else some[0] for some in choices)


def _buckets_of(text: str, count: int) -> list[int]:
    data = text.encode()
    return [crc32(data[start : start + _KEY_LENGTH]) % count for start in range(len(data) - _KEY_LENGTH + 1)]
