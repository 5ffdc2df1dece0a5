"""DONOTTRAIN: robots.txt and its header, addressed to those who train models."""

from collections.abc import Iterator

from warcfilter.model import Statement, quote
from warcfilter.parsers.directives import parse_directives
from warcfilter.parsers.robots import ACCESS, disallowing
from warcfilter.signals.convention import Convention, Page, Visit
from warcfilter.signals.site_rules import all_audiences, refusal, robots_files

SIGNAL = "learners"
PATH = "/learners.txt"
_REFUSALS = frozenset({"noindex", "none"})


def read_page(page: Page) -> Iterator[Statement]:
    for line in page.headers.get("x-learners-tag", ()):
        for agent, _ in parse_directives(line, _REFUSALS):
            agents = (agent,) if agent and agent != "*" else ()
            yield Statement(SIGNAL, "training", agents, evidence=quote("X-Learners-Tag header", line))


def read_site(visit: Visit) -> Iterator[Statement]:
    for file, robots in robots_files(visit, PATH):
        for groups, agents in all_audiences(robots, visit).items():
            if rule := disallowing(robots.matching(ACCESS, groups, visit.path)):
                yield refusal(SIGNAL, "training", agents, file, PATH, rule)


CONVENTION = Convention(
    title="DONOTTRAIN (learners.txt)",
    signals=(SIGNAL,),
    headers=("x-learners-tag",),
    read_page=read_page,
    site_path=PATH,
    read_site=read_site,
)
