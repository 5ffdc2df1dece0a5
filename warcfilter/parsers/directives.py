"""The lists of robots directives in `X-Robots-Tag` headers and meta tags."""

import re
from collections.abc import Iterator

from warcfilter.agents import agent_token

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


def parse_directives(text: str, directives: frozenset[str]) -> Iterator[tuple[str | None, str]]:
    """Each directive in lower case, such as `noai` or `max-snippet:0`, with the agent that was named before it.

    A word with a colon is an agent, unless it takes a value, is one of `directives`, or is part of a time.
    """
    agent, rule = None, ""
    for word, colon, minutes in _WORD.findall(text.lower()):
        if rule:
            yield agent, f"{rule}:{word}"
        if colon and word in _TAKE_A_VALUE:
            rule = word
            continue
        if colon and word not in directives and not minutes:
            agent = agent_token(word) or agent
        elif not rule or word != "none":  # As in `max-image-preview:none`. Another word may follow an empty value.
            yield agent, word.rstrip("./")  # The slash of an unquoted `content=noai/>`, or a full stop.
        rule = ""
