"""The few texts that a path must hold before a robots.txt can treat it differently from any other path."""

from itertools import chain

from msgspec import Struct

from warcfilter.signals.parsers.robots import ACCESS, RobotsFile
from warcfilter.signals.parsers.rule_sets import literals_of, matches
from warcfilter.signals.parsers.site_file import SiteContent

ORDINARY_PATH = "/\0"
"""Only a pattern that matches every path matches this one."""
_MOST_PATTERNS = 5000


class Screen(Struct, array_like=True, frozen=True, gc=False):
    """A path passes if, with `$` after it, it starts with none of the prefixes and holds none of the words.

    The file says the same of all the paths that pass, and the same on any host.
    """

    prefixes: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    """Those to whom the file refuses a path that passes. `*` is among them if it says anything else about it."""


def screen_of(content: SiteContent) -> Screen | None:
    """Make the screen of a robots.txt, or give None if every path needs the matcher."""
    readings = [robots for robots in (content.robots, content.mended_robots) if robots]
    agents = {"*"} if content.is_cut or content.notice else set()
    for robots in readings:
        if any(kind == "license" or kind.startswith(f"{ACCESS} ") for kind in robots.kinds):
            return None  # What these say depends on another file, or on the host.
        agents |= _agents_refused_everywhere(robots)
    # That path is always allowed. Like any other permission, it matters only where something is refused.
    patterns = {"/robots.txt"} if agents else set()
    for robots in readings:
        for kind, groups in robots.kinds.items():
            rules = robots.all_rules(kind, list(groups))
            patterns.update(rule.pattern for rule in rules if agents or (kind, rule.value) != (ACCESS, "allow"))
    if len(patterns) > _MOST_PATTERNS:
        return None
    return _screen([pattern for pattern in patterns if not _matches_every_path(pattern)], agents)


def _matches_every_path(pattern: str) -> bool:
    return matches(pattern, ORDINARY_PATH)


def _agents_refused_everywhere(robots: RobotsFile) -> set[str]:
    agents = set()
    refusing_groups = set()
    for kind, groups in robots.kinds.items():
        for group in list(groups):
            values = {rule.value for rule in robots.all_rules(kind, [group]) if _matches_every_path(rule.pattern)}
            if values and kind != ACCESS:
                agents.add("*")
            if "disallow" in values:
                refusing_groups.add(group)
    for agent, named_in in chain(robots.groups_of.items(), robots.also_named.items()):
        if not refusing_groups.isdisjoint(named_in):
            agents.add(agent)
    return agents


def _screen(patterns: list[str], agents: set[str]) -> Screen:
    """Keep of each pattern its longest literal, which a path must hold to match."""
    prefixes = set()
    words = set()
    for pattern in patterns:
        literals = literals_of(pattern + "*")
        longest = max(literals, key=lambda literal: (len(literal.strip("/")), len(literal)))
        if longest == literals[0]:
            prefixes.add(longest)
        else:
            words.add(longest)
    shortest: list[str] = []
    for prefix in sorted(prefixes):
        if not (shortest and prefix.startswith(shortest[-1])):
            shortest.append(prefix)
    return Screen(tuple(shortest), tuple(sorted(words)), tuple(sorted(agents)))
