"""The path patterns of robots.txt (RFC 9309, 2.2.2 and 2.2.3), and sets of them packed for quick matching.

Each packed rule stands beside a literal, which is a piece of its pattern without wildcards. A rule is only decoded and
matched if the path holds that literal. A large set is also split into buckets, by the hash of four characters of each
literal, so a path opens only the buckets of its own runs of four characters.
"""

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
    """Spell a pattern's escapes as those of a path are spelt. Only a last `$` stays an anchor."""
    if _IS_NORMAL(pattern):
        return pattern
    # As in `/*%`, a last percent sign stands for the start of any escape.
    escaped = "%".join(normalise_escapes(part.encode(encoding, "replace")) for part in _OPEN_ESCAPE.split(pattern))
    return escaped[:-1].replace("$", "%24") + escaped[-1:]


def matchable_path(url: Url) -> str:
    """Spell a URL's path for matching. A pattern can only name a literal `*` or `$` by its escape."""
    return url.path.replace("*", "%2A").replace("$", "%24") or "/"


def literals_of(pattern: str) -> list[str]:
    """Split a pattern at its wildcards. A path that matches holds each piece, which is quick to test."""
    return pattern.removesuffix("$").split("*")


def matches(pattern: str, path: str) -> bool:
    """Whether a pattern matches a path. Each literal is taken at its first place, which needs no backtracking."""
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
        """The rules that match a path."""
        matched = []
        for raw in compress(self.rules, map(path.__contains__, self.literals)):  # Dense, since it runs for each URL.
            rule = _decode_rule(raw)
            if matches(rule.pattern, path):
                matched.append(rule)
        if self.buckets:
            for number in sorted(set(_buckets_of(path, len(self.buckets)))):
                matched += unpack_rules(self.buckets[number]).matching(path)
        return matched


_encode = msgpack.Encoder().encode
_decode_rule = msgpack.Decoder(Rule).decode
unpack_rules = msgpack.Decoder(RuleSet).decode


def pack_rules(rules: list[Rule]) -> Raw:
    """Encode rules as a `RuleSet`. In a large one, each goes to the emptiest bucket that its literal allows."""
    whole = RuleSet()
    buckets = [RuleSet() for _ in range(len(rules) // _RULES_PER_BUCKET)] if len(rules) >= _MANY_RULES else []
    loads = [0] * len(buckets)
    for rule, literal in zip(rules, _telling_literals(rules), strict=True):
        chosen = whole
        if buckets and len(literal) >= _KEY_LENGTH:
            number = min(_buckets_of(literal[-16:], len(buckets)), key=loads.__getitem__)
            chosen = buckets[number]
            loads[number] += 1
        chosen.literals.append(literal)
        chosen.rules.append(Raw(_encode(rule)))
    whole.buckets = [memoryview(_encode(bucket)) for bucket in buckets]  # Unlike Raw, skipped without reading.
    return Raw(_encode(whole))


def _telling_literals(rules: list[Rule]) -> Iterator[str]:
    """Choose from each pattern a literal that is long, and that few others share."""
    choices = [literals_of(rule.pattern) for rule in rules]
    uses = Counter(literal for literals in choices if len(literals) > 1 for literal in literals)
    for literals in choices:
        if len(literals) > 1:
            yield max(literals, key=lambda literal: len(literal) / uses[literal])
        else:
            yield literals[0]


def _buckets_of(text: str, count: int) -> list[int]:
    """The bucket of each run of `_KEY_LENGTH` bytes in a text."""
    data = text.encode()
    return [crc32(data[start : start + _KEY_LENGTH]) % count for start in range(len(data) - _KEY_LENGTH + 1)]
