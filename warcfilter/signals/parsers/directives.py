"""The lists of robots directives in `X-Robots-Tag` headers and meta tags."""

import re

from warcfilter.agents import meant_token
from warcfilter.signals.parsers.text import straighten_quotes

MAX_AGENTS = 100
"""In one list, or in one page's tags. Past it, what follows counts for everyone."""

_TAKE_A_VALUE = frozenset(
    {
        "max-snippet",
        "max-image-preview",
        "max-video-preview",
        "unavailable_after",
        "ai-training",
        "ai-grounding",
    }
)
_WORD = re.compile(r"([^\s,;:\"'\uff0c]++)(\s*+:\s*+(?=(\d\d\b)?))?")


def parse_directives(text: str, directives: frozenset[str]) -> list[tuple[str | None, str]]:
    """Those of `directives` that the text holds, once each, with the agent that was named before them.

    A word with a colon is an agent, unless it takes a value, is a directive, or is part of a time.
    """
    pairs: dict[tuple[str | None, str], None] = {}  # A set that keeps its order.
    agent = None
    rule = ""  # The word before this one, if it takes a value.
    for word, colon, minutes in _WORD.findall(straighten_quotes(text).lower()):
        if rule and f"{rule}:{word}" in directives:
            pairs[agent, f"{rule}:{word}"] = None
        if colon and word in _TAKE_A_VALUE:
            rule = word
            continue
        if colon and word not in directives and not minutes:
            agent = (meant_token(word) or agent) if len(pairs) < MAX_AGENTS else None
        else:
            word = word.rstrip("./")  # An unquoted `content=noai/>` keeps its slash.
            # In `max-image-preview:none`, `none` is only a value.
            if word in directives and not (rule and word == "none"):
                pairs[agent, word] = None
        rule = ""
    return list(pairs)
