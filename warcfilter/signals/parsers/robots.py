"""Files in robots.txt syntax (RFC 9309), parsed into a form that is quick to load and to match.

A run of `User-agent` lines starts a group, and groups are numbered from 1. Group 0 holds the rules before the first.
Rules are filed by kind and group, and stay packed until a path is matched against them.
A file with slips is parsed twice: as it is written, and mended, as it was meant.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Raw, Struct

from warcfilter.agents import agent_token, meant_token
from warcfilter.model import MAX_EVIDENCE_LENGTH
from warcfilter.signals.parsers.rule_sets import Rule, RuleSet, normalise_pattern, pack_rules, unpack_rules
from warcfilter.signals.parsers.text import straighten_quotes
from warcfilter.urls import parse_typed_url

ACCESS = "access"
"""The kind of `Allow` and `Disallow` rules. The other kinds are named as they are written."""
NO_GROUP = ""
"""The agent of lines that come before any `User-agent`."""
AI_TRAINING = "ai-training"
"""The kind of `AllowAITraining` and `DisallowAITraining` rules."""

# Google's parser accepts these misspellings, and any ending. We take no ending after `Allow`, so that an unknown key
# cannot lift a refusal.
_KEYS = {
    "user-agent": "user-agent|useragent|user agent",
    "disallow-ai": "disallow-ai$",
    "disallow training": "disallowaitraining$",
    "malformed training": "(?:disallow|no)[-_ ]?(?:(?:ai|ml|llm)[-_ ]?)?train(?:ing)?$",
    "allow training": "allowaitraining$",
    "disallow": "disallow|dissallow|dissalow|disalow|diasllow|disallaw",
    "allow": "allow$",
    "content-usage": "content-usage$",
    "content-signal": "content-signals?$",
    "license": "licen[sc]e$",
}
_KEY = re.compile("|".join(f"({spellings})" for spellings in _KEYS.values()))
_INNER_KEY = r"(?:user-agent|(?:dis)?allow(?:aitraining)?|content-(?:signal|usage)|sitemap|crawl-delay)[ \t]*:"
_RUN_ON = re.compile(rf"(?i)(?<=[ \t*])(?={_INNER_KEY})")
_INVISIBLE = re.compile("\xef\xbb\xbf|\xc3\xaf\xc2\xbb\xc2\xbf|\xe2\x80\x8b|\xc2\xa0")
_QUOTED_VALUE = re.compile(r""":[ \t]*["']([^"']*)["'][ \t]*$""")
_LEADING_DOTS = re.compile(r"^(?:/\.\.?)++(?=/[^*$])")
_ADDRESS = re.compile(r"(?i)https?://|www\.")
_MAY_BE_MISTYPED = re.compile(rb"\xef\xbb\xbf|\xc2[\xa0\xbb]|\xe2\x80")
_MAY_HAVE_SLIPS = re.compile(
    rb"""a(?:llow|gent)[ \t]*:[ \t]*(?:["']|https?:|www\.|/\.\.?/|(?=[^\n\r#:]*+:)[^\n\r#]{0,2000}?%b)"""
    % _INNER_KEY.encode()
)
_BLOCKS = rb"(?:html|head|body|title|pre|code|p|div|li|ul|td|tr|table|h\d|textarea|xmp|plaintext)"
_ENDS_A_LINE = re.compile(rb"(?i)</?br\s?/?>|</%b>|<!--(?:(?!-->|<!--)[^\n\r])*+(?:-->)?" % _BLOCKS)
_OPENS_A_BLOCK = re.compile(rb"(?i)<(?:%b|!doctype|meta)\b[^<>\n\r]*+>" % _BLOCKS)
_INSIDE_A_LINE = re.compile(rb"(?i)</?(?:span|b|i|u|em|strong|font)\b[^<>\n\r]*+>")
_STARTS_AS_MARKUP = re.compile(rb"(?:\xef\xbb\xbf)?[\s\0]*<")
_SPACE = " \t\x0b\x0c"
_LATER_NAME = re.compile(r"[\s,;|(]([A-Za-z][A-Za-z0-9_-]*)")
_BETWEEN_NAMES = re.compile(r"[,;|(]")
_INDEX_PAGE = re.compile(r"/index\.htm[^/]*$")


class RobotsFile(Struct, array_like=True, gc=False):
    groups_of: dict[str, tuple[int, ...]]
    """The numbers of the groups that name each agent."""
    kinds: dict[str, dict[int, Raw]]
    """The rules, by kind and group. Each group is decoded in place when it is first needed."""
    also_named: dict[str, tuple[int, ...]] = {}
    """The groups that name an agent in a way that the RFC does not read, such as after a line's first word."""

    def audiences(self, agents: frozenset[str]) -> dict[tuple[int, ...], tuple[str, ...]]:
        """The agents, gathered by the groups that they obey."""
        named = self.groups_of.keys() & agents
        named.discard("*")
        audiences = {self.groups_of.get("*", ()): _without(agents, frozenset(named))}
        for agent in sorted(named):
            groups = self.groups_of[agent]
            audiences[groups] = (*audiences.get(groups, ()), agent)
        return audiences

    def matching(self, kind: str, groups: Iterable[int], path: str) -> list[Rule]:
        """The rules of one kind, in these groups, that match a path."""
        matched = []
        for group in groups:
            if rules := self._rules(kind, group):
                matched += rules.matching(path)
        return matched

    def all_rules(self, kind: str, groups: Iterable[int]) -> Iterator[Rule]:
        for group in groups:
            yield from self._rules(kind, group) or ()

    def _rules(self, kind: str, group: int) -> RuleSet | None:
        rules = self.kinds[kind].get(group) if kind in self.kinds else None
        if isinstance(rules, Raw):
            rules = self.kinds[kind][group] = unpack_rules(rules)  # type: ignore[assignment]
        return rules  # type: ignore[return-value]


@lru_cache(maxsize=1024)
def _without(agents: frozenset[str], named: frozenset[str]) -> tuple[str, ...]:
    return tuple(sorted(agents - named))


def longest(rules: list[Rule]) -> list[Rule]:
    """The rules whose pattern is the longest."""
    if len(rules) < 2:
        return rules
    length = max(len(rule.pattern) for rule in rules)
    return [rule for rule in rules if len(rule.pattern) == length]


def disallowing(rules: list[Rule]) -> Rule | None:
    """Of the access rules that match a path, the one that refuses it. `Allow` wins a tie."""
    rules = longest(rules)
    return rules[0] if rules and all(rule.value == "disallow" for rule in rules) else None


def access_on(host: str) -> str:
    """The kind of the access rules that are written with a whole URL on this host."""
    return f"{ACCESS} {host.removeprefix('www.')}"


def parse_robots(data: bytes) -> RobotsFile | None:
    """Parse a file as it is written, or give None if nothing in it is a rule."""
    return _parse(_lines(data), is_mending=False)


def parse_mended_robots(data: bytes, as_written: RobotsFile | None) -> RobotsFile | None:
    """Parse a file as it was meant, or give None if that is as it is written.

    The slips are several rules on a line, quotation marks, invisible characters, a path that starts with dot
    segments, a whole URL for a path, and HTML tags.
    """
    lowered = data.lower()
    has_tags = b"<" in data and b"user-agent" in lowered
    if not (has_tags or _MAY_HAVE_SLIPS.search(lowered) or (not data.isascii() and _MAY_BE_MISTYPED.search(data, 1))):
        return None
    mended = []
    lines = _lines_without_tags(data) if has_tags else _lines(data)
    for number, line in lines:
        line = straighten_quotes(_INVISIBLE.sub(" ", line)).strip(_SPACE)
        parts = _RUN_ON.split(line) if _known_key(line.partition(":")[0][:40]) else [line]
        mended += [(number, _QUOTED_VALUE.sub(r": \1", part).rstrip(_SPACE)) for part in parts]
    robots = _parse(mended, is_mending=True)
    return None if robots == as_written else robots


def _lines(data: bytes) -> list[tuple[int, str]]:
    """Give each line's number and its text, without any comment."""
    # As Latin-1, each byte stays what it was until it is escaped. Google's parser skips even a part of a BOM.
    lines = re.sub(rb"^\xef(?:\xbb\xbf?)?", b"", data).splitlines()
    return [(number, raw.decode("latin-1").partition("#")[0].strip(_SPACE)) for number, raw in enumerate(lines, 1)]


def _lines_without_tags(data: bytes) -> list[tuple[int, str]]:
    """Give the lines of a file that has HTML in it. A tag that ends a line is marked with a zero byte, and cut there.

    Opening tags only count in a web page. Elsewhere one may be a pattern's text, as in `/<code>/`.
    """
    data = _ENDS_A_LINE.sub(b"\0", data)
    if _STARTS_AS_MARKUP.match(data):
        data = _INSIDE_A_LINE.sub(b"", _OPENS_A_BLOCK.sub(b"\0", data)).replace(b"&nbsp;", b" ")
    return [(number, part.strip(_SPACE)) for number, line in _lines(data) for part in line.split("\0")]


def _parse(lines: list[tuple[int, str]], is_mending: bool) -> RobotsFile | None:
    groups_of: dict[str, list[int]] = {NO_GROUP: [0]}
    also_named: dict[str, list[int]] = {}
    rules: defaultdict[str, defaultdict[int, list[Rule]]] = defaultdict(lambda: defaultdict(list))
    group = 0
    is_naming_agents = False
    for number, line in lines:
        written, colon, value = line.partition(":")
        if not colon:
            words = line.split(None, 2)
            if len(words) != 2:
                continue
            written, value = words
        key = _known_key(written[:40])
        value = value.strip(_SPACE)
        if key == "user-agent":
            if not is_naming_agents:
                group += 1
            is_naming_agents = True
            if agent := agent_token(value):
                groups_of.setdefault(agent, []).append(group)
            for name in _other_names(value, agent):
                also_named.setdefault(name, []).append(group)
        elif key:
            if key != "license":  # Like Sitemap, it is no rule, and so does not end a run of agents.
                is_naming_agents = False
            shown = line if line.isascii() else line.encode("latin-1").decode(errors="replace")
            shown = shown[:MAX_EVIDENCE_LENGTH]
            for kind, pattern, meaning in _read_rule(key, value, is_mending):
                rules[kind][group].append(Rule(pattern, meaning, number, shown))
    if not rules:
        return None
    kinds = {
        kind: {number: pack_rules(group_rules) for number, group_rules in groups.items()}
        for kind, groups in rules.items()
    }
    return RobotsFile(_distinct(groups_of), kinds, _distinct(also_named))


def _other_names(value: str, first: str) -> list[str]:
    """The agents that a line names after its first word, or with other spaces or hyphens."""
    names = [*_BETWEEN_NAMES.split(value), *_LATER_NAME.findall(value)]
    return [token for token in map(meant_token, names) if token not in (first, "", "*")]


def _distinct(groups_of: dict[str, list[int]]) -> dict[str, tuple[int, ...]]:
    return {agent: tuple(dict.fromkeys(groups)) for agent, groups in groups_of.items()}


@lru_cache(maxsize=1024)
def _known_key(written: str) -> str | None:
    """The name in `_KEYS` of a key as it is written, or None for an unknown key."""
    match = _KEY.match(written.strip(_SPACE).lower())
    return list(_KEYS)[match.lastindex - 1] if match and match.lastindex else None


def _read_rule(key: str, value: str, is_mending: bool) -> list[tuple[str, str, str]]:
    """The kind, pattern and value of each rule that a line makes."""
    if not value:
        return []
    if key == "license":
        return [(key, "", value.encode("latin-1").decode(errors="replace"))]
    if key.startswith("content-"):
        path, *preference = value.split(None, 1) if value[0] in "/*" else ("/", value)
        return [(key, normalise_pattern(path, "latin-1"), "".join(preference))]
    if is_mending and key in ("allow", "disallow") and _ADDRESS.match(value):
        url = parse_typed_url(value.encode("latin-1").decode(errors="replace"))[0]
        return [(access_on(url.host), normalise_pattern(url.path), key)]
    pattern = normalise_pattern(_LEADING_DOTS.sub("", value) if is_mending else value, "latin-1")
    if key.endswith(" training"):
        return [(AI_TRAINING, pattern, key.removesuffix(" training"))]
    if key == "allow" and (index_page := _INDEX_PAGE.search(pattern)):  # As Google reads it: its folder too.
        return [(ACCESS, pattern, key), (ACCESS, pattern[: index_page.start()] + "/$", key)]
    return [(key if key == "disallow-ai" else ACCESS, pattern, key)]
