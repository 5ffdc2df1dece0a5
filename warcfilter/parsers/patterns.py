"""The path patterns of robots.txt (RFC 9309, 2.2.2 and 2.2.3), which other conventions borrow."""

import re

from warcfilter.urls import Url, normalise_escapes

_IS_NORMAL = re.compile(r"[A-Za-z0-9._~:/?\[\]@!&'()*+,;=-]*\$?").fullmatch


def normalise_pattern(pattern: str, encoding: str = "utf-8") -> str:
    if _IS_NORMAL(pattern):
        return pattern
    escaped = normalise_escapes(pattern.encode(encoding, "replace"))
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
