"""The Robots Exclusion Protocol (RFC 9309)."""

from collections.abc import Iterator

from warcfilter.model import Statement
from warcfilter.signals.convention import ROBOTS_TXT, Convention, SiteContext, disallowing_rule, refusal, robots_files

SIGNAL = "robots-txt"


def read_site(site: SiteContext) -> Iterator[Statement]:
    if site.path == ROBOTS_TXT:  # Always allowed (2.2.2).
        return
    for file, robots in robots_files(site, ROBOTS_TXT):
        for groups, agents in robots.audiences(site.agents).items():
            if rule := disallowing_rule(robots, groups, site):
                yield refusal(SIGNAL, "crawling", agents, file, ROBOTS_TXT, rule)
        if not robots.also_named:
            continue
        for agent in sorted(site.agents.intersection(robots.also_named)):
            groups = robots.also_named[agent] + robots.groups_of.get(agent, ())
            if rule := disallowing_rule(robots, groups, site):
                yield refusal(SIGNAL, "crawling", (agent,), file, ROBOTS_TXT, rule, "malformed")


CONVENTION = Convention(title="robots.txt (RFC 9309)", signals=(SIGNAL,), site_paths=(ROBOTS_TXT,), read_site=read_site)
