"""A cheap, exact test that clears most paths before the one matcher sees them, as the byte prefilter does for pages."""

from collections.abc import Iterable
from itertools import chain

from msgspec import Struct

from warcfilter.model import Statement
from warcfilter.signals.parsers.robots import ACCESS
from warcfilter.signals.parsers.rule_sets import literals_of
from warcfilter.signals.parsers.site_file import SiteContent

_MOST_PATTERNS = 1000
_SHORT = 4


class Screen(Struct, array_like=True, frozen=True, gc=False):
    """All paths that pass a file's screen match the same rules of it, namely those that match every path."""

    prefixes: str = ""
    """One on each line. As a single text they take a fraction of the memory, and one search rules out most paths."""
    short_prefixes: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    agents: tuple[str, ...] = ()
    """Those to whom the file refuses a path that passes. `*` is among them if it says anything else about it."""
    invalid_kind: str = ""
    """Empty for a real robots.txt. Otherwise it is the same for all files that were not one in the same way."""
    statements: tuple[Statement, ...] | None = None
    """What the file says of a path that passes, without its URL and time, if the store's build has worked that out."""

    def passes(self, path: str) -> bool:
        """Whether a path, with `$` after it, starts with none of the prefixes and holds none of the words."""
        if path[:_SHORT] in self.prefixes and path.startswith(tuple(self.prefixes.split("\n"))):
            return False
        return not (path.startswith(self.short_prefixes) or (self.words and any(map(path.__contains__, self.words))))


STOPS_EVERY_PATH = Screen(short_prefixes=("",), agents=("*",))


def screen_of(content: SiteContent) -> Screen:
    if content.tdmrep or content.licence or content.fields:
        return STOPS_EVERY_PATH
    prefixes, words = {"/robots.txt"}, set()  # That path is always allowed.
    agents = {"*"} if content.is_cut or content.notice else set()
    is_real = "robots" in (content.syntax or ()) or content.syntax == ("blank",)
    invalid_kind = "" if is_real else f"{content.syntax} {content.has_rules}"
    for robots in filter(None, (content.robots, content.mended_robots)):
        if "license" in robots.kinds:
            return STOPS_EVERY_PATH
        refusing = set[int]()
        for kind, group in ((kind, group) for kind, groups in robots.kinds.items() for group in list(groups)):
            for rule in robots.all_rules(kind, [group]):
                if rule.pattern.rstrip("*") in ("", "/"):
                    refusing.update([group] if rule.value == "disallow" else ())
                    agents.update("*" * (kind != ACCESS))
                elif "*" in rule.pattern.rstrip("*"):
                    words.add(max(literals_of(rule.pattern + "*"), key=lambda literal: len(literal.strip("/"))))
                else:
                    prefixes.add(rule.pattern.rstrip("*"))
        named = chain(robots.groups_of.items(), robots.also_named.items())
        agents.update(agent for agent, groups in named if not refusing.isdisjoint(groups))
    if len(prefixes) + len(words) > _MOST_PATTERNS:  # The matcher's buckets are quicker for so many.
        return STOPS_EVERY_PATH
    return _screen(prefixes, words, agents, invalid_kind)


def join_screens(screens: Iterable[Screen]) -> Screen:
    if len(distinct := set(screens)) == 1:
        return distinct.pop()
    return _screen(
        {prefix for each in distinct for prefix in (*each.prefixes.splitlines(), *each.short_prefixes)},
        {word for each in distinct for word in each.words},
        {agent for each in distinct for agent in each.agents},
        max(each.invalid_kind for each in distinct),
    )


def _screen(prefixes: set[str], words: set[str], agents: set[str], invalid_kind: str) -> Screen:
    kept: list[str] = []
    for prefix in sorted(prefixes):
        if not (kept and prefix.startswith(kept[-1])):
            kept.append(prefix)
    lines, short = (
        "\n".join(each for each in kept if len(each) >= _SHORT),
        (each for each in kept if len(each) < _SHORT),
    )
    return Screen(lines, tuple(short), tuple(sorted(words)), tuple(sorted(agents)), invalid_kind)
