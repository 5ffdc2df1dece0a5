"""DONOTTRAIN: robots.txt and its header, addressed to those who train models."""

from collections.abc import Iterator

from warcfilter.model import Statement, quote
from warcfilter.parsers.directives import parse_directives
from warcfilter.signals.convention import Convention, Page

SIGNAL = "learners"
_REFUSALS = frozenset({"noindex", "none"})


def read_page(page: Page) -> Iterator[Statement]:
    for line in page.headers.get("x-learners-tag", ()):
        for agent, directive in parse_directives(line, _REFUSALS):
            if directive in _REFUSALS:
                agents = (agent,) if agent and agent != "*" else ()
                yield Statement(SIGNAL, "training", agents, evidence=quote("X-Learners-Tag header", line))


CONVENTION = Convention(signals=(SIGNAL,), headers=("x-learners-tag",), read_page=read_page)
