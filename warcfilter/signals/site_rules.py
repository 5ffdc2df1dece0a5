"""What the conventions that are written in robots.txt syntax have in common."""

from collections.abc import Callable, Iterator

from warcfilter.model import Basis, Statement, Use
from warcfilter.parsers.robots import NO_GROUP, RobotsFile, longest
from warcfilter.parsers.rule_sets import Rule
from warcfilter.parsers.site_file import SiteFile
from warcfilter.signals.convention import Visit

ROBOTS_TXT = "/robots.txt"


def robots_files(visit: Visit, path: str) -> list[tuple[SiteFile, RobotsFile]]:
    return [(file, file.content.robots) for file in visit.files.get(path, ()) if file.content.robots]


def all_audiences(robots: RobotsFile, visit: Visit) -> dict[tuple[int, ...], tuple[str, ...]]:
    """A refusal of training matters whoever it is addressed to, so every agent in the file is looked up."""
    return robots.audiences(visit.agents.union(robots.groups_of) - {NO_GROUP})


def refusal(
    signal: str, use: Use, agents: tuple[str, ...], file: SiteFile, path: str, rule: Rule, basis: Basis = "stated"
) -> Statement:
    evidence = file.evidence(path[1:], rule.line, rule.number)
    basis = file.basis if basis == "stated" else basis
    return Statement(signal, use, agents, basis, from_site=True, evidence=evidence)


def read_preferences(
    visit: Visit, signal: str, refusal_in: Callable[[str], Basis | None], counts: Callable[[Rule], bool]
) -> Iterator[Statement]:
    """Rules of the form `Signal: [/path ]preference`. The longest path decides, and among equals a refusal."""
    for file, robots in robots_files(visit, ROBOTS_TXT):
        if signal not in robots.kinds:
            continue
        ungrouped = robots.groups_of[NO_GROUP]
        for groups, agents in [*all_audiences(robots, visit).items(), (ungrouped, ())]:
            for rule in longest(list(filter(counts, robots.matching(signal, groups, visit.path)))):
                if basis := refusal_in(rule.value):
                    basis = "malformed" if groups == ungrouped else basis
                    yield refusal(signal, "training", agents, file, ROBOTS_TXT, rule, basis)
