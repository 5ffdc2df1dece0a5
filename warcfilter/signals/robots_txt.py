"""The Robots Exclusion Protocol (RFC 9309)."""

from collections.abc import Iterator

from warcfilter.model import Statement
from warcfilter.parsers.robots import ACCESS, disallowing
from warcfilter.signals.convention import Convention, Visit
from warcfilter.signals.site_rules import ROBOTS_TXT, refusal, robots_files

SIGNAL = "robots-txt"


def read_site(visit: Visit) -> Iterator[Statement]:
    if visit.path == ROBOTS_TXT:  # Always allowed (2.2.2).
        return
    for file, robots in robots_files(visit, ROBOTS_TXT):
        for groups, agents in robots.audiences(visit.agents).items():
            if rule := disallowing(robots.matching(ACCESS, groups, visit.path)):
                yield refusal(SIGNAL, "crawling", agents, file, ROBOTS_TXT, rule)
        for agent in sorted(visit.agents.intersection(robots.also_named)) if robots.also_named else ():
            groups = robots.also_named[agent] + robots.groups_of.get(agent, ())
            if rule := disallowing(robots.matching(ACCESS, groups, visit.path)):
                yield refusal(SIGNAL, "crawling", (agent,), file, ROBOTS_TXT, rule, "malformed")


CONVENTION = Convention(title="robots.txt (RFC 9309)", signals=(SIGNAL,), site_path=ROBOTS_TXT, read_site=read_site)
