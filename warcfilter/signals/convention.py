"""What a convention is given and declares, and the helpers that several share. Knows no single convention."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from warcfilter.model import UNREAD_TERMS, Certainty, Statement, Use, quote
from warcfilter.signals.parsers.html import Element
from warcfilter.signals.parsers.media import Media
from warcfilter.signals.parsers.robots import ACCESS, NO_GROUP, RobotsFile, access_on, disallowing, longest
from warcfilter.signals.parsers.rule_sets import Rule
from warcfilter.signals.parsers.site_file import SiteFile, Syntax
from warcfilter.signals.parsers.xmp import property_values
from warcfilter.urls import Url


class Page(Struct, gc=False):
    """A capture, opened as far as the conventions need."""

    url: str
    headers: Mapping[str, Sequence[str]]
    elements: Sequence[Element]
    is_image: bool
    media: Media | None = None

    def xmp_values(self, namespace: str, name: str) -> list[str]:
        """The values of one XMP property, from all the file's packets."""
        if not self.media:
            return []
        return [value for tree in self.media.trees for value in property_values(tree, namespace, name)]

    def metas(self, name: str) -> list[str]:
        """The content of each `<meta>` with this name that is well written."""
        return [
            element.attributes.get("content", "")
            for element in self.elements
            if element.tag == "meta" and not element.is_mended and element.keyword("name") == name
        ]

    def misplaced_metas(self, name: str) -> list[str]:
        """The content of each `<meta>` that has this name, but with a fault or in `http-equiv` or `property`."""
        return [
            element.attributes.get("content", "")
            for element in self.elements
            if element.tag == "meta"
            and (
                (element.is_mended and element.keyword("name") == name)
                or element.keyword("http-equiv") == name
                or element.keyword("property") == name
            )
        ]


class SiteContext(Struct, gc=False):
    """A page's URL, with the site files that speak for it."""

    url: Url
    path: str
    """The URL's path, spelt as patterns match it."""
    agents: frozenset[str]
    """The agents whose rules are to be looked up."""
    files: Mapping[str, Sequence[SiteFile]]
    """The site's files by their path, such as `/robots.txt`."""
    statements: Sequence[Statement]
    """What the page said itself, and what an index holds of it."""
    fetch: Callable[[str], Sequence[SiteFile]]
    """Gives the captures of any other URL, from any store."""


class Convention(NamedTuple):
    """One way of opting out: where it is written, and the functions that read it."""

    title: str
    signals: tuple[str, ...]
    headers: tuple[str, ...] = ()
    """The headers that it reads, in lower case. A capture without any declared header or word is passed over."""
    tag_words: Mapping[str, str] = {}
    """For each tag, a pattern in lower case that matches inside every start tag that can matter."""
    script_marks: tuple[str, ...] = ()
    """Plain words, one of which is in every page whose scripts can matter. Each costs a pass over every page."""
    xmp_namespaces: tuple[str, ...] = ()
    read_page: Callable[[Page], Iterable[Statement]] | None = None
    site_paths: tuple[str, ...] = ()
    site_syntax: tuple[Syntax, ...] = ("robots", "blank")
    """What a real file at those paths is written in. Only such a file lifts an earlier refusal."""
    read_site: Callable[[SiteContext], Iterable[Statement]] | None = None


def unread_terms(carrier: str, text: str, from_site: bool = False) -> Statement:
    """Say that something which may hold terms could not be read, and why."""
    return Statement(UNREAD_TERMS, "unknown", from_site=from_site, evidence=quote(carrier, text))


ROBOTS_TXT = "/robots.txt"


def robots_files(site: SiteContext, path: str) -> list[tuple[SiteFile, RobotsFile]]:
    """Give each capture of a site file with its rules as written and, if it has slips, again as they were meant.

    A refusal that only the second reading finds is malformed.
    """
    readings = []
    for file in site.files.get(path, ()):
        if file.content.robots:
            readings.append((file, file.content.robots))
        if file.content.mended_robots:
            readings.append((replace(file, basis="malformed"), file.content.mended_robots))
    return readings


def disallowing_rule(robots: RobotsFile, groups: Sequence[int], site: SiteContext) -> Rule | None:
    """The rule by which these groups refuse access to the page."""
    rules = robots.matching(ACCESS, groups, site.path)
    if len(robots.kinds) > 1 or ACCESS not in robots.kinds:  # Some rules may be written with a whole URL.
        rules += robots.matching(access_on(site.url.host), groups, site.path)
    return disallowing(rules)


def all_audiences(robots: RobotsFile, site: SiteContext) -> dict[tuple[int, ...], tuple[str, ...]]:
    """Gather the site's agents, and all that the file names, by the groups that they obey.

    A refusal of training matters whoever it is addressed to.
    """
    return robots.audiences(site.agents.union(robots.groups_of) - {NO_GROUP})


def refusal(
    signal: str, use: Use, agents: tuple[str, ...], file: SiteFile, path: str, rule: Rule, basis: Certainty = "stated"
) -> Statement:
    """Make the statement of a rule that refuses a use. A well-written rule is as certain as its file."""
    evidence = file.evidence(path[1:], rule.line, rule.number)
    if basis == "stated":
        basis = file.basis
    return Statement(signal, use, agents, basis, from_site=True, evidence=evidence)


def read_preference_metas(
    page: Page, signal: str, refusal_in: Callable[[str], Certainty | None]
) -> Iterator[Statement]:
    """Read the refusals in meta tags named after a signal. No spec puts them there, but publishers do."""
    if not page.elements:
        return
    for content in [*page.metas(signal), *page.misplaced_metas(signal)]:
        if refusal_in(content):
            evidence = quote("meta tag", f'<meta name="{signal}" content="{content}">')
            yield Statement(signal, "training", basis="malformed", evidence=evidence)


def read_preferences(
    site: SiteContext, signal: str, refusal_in: Callable[[str], Certainty | None], counts: Callable[[Rule], bool]
) -> Iterator[Statement]:
    """Read robots.txt rules of the form `Signal: [/path ]preference`, passing over those for which `counts` is false.

    The longest path decides, and among equals a refusal.
    """
    for file, robots in robots_files(site, ROBOTS_TXT):
        if signal not in robots.kinds:
            continue
        ungrouped = robots.groups_of[NO_GROUP]
        for groups, agents in [*all_audiences(robots, site).items(), (ungrouped, ())]:
            rules = list(filter(counts, robots.matching(signal, groups, site.path)))
            for rule in longest(rules):
                if basis := refusal_in(rule.value):
                    if groups == ungrouped:
                        basis = "malformed"
                    yield refusal(signal, "training", agents, file, ROBOTS_TXT, rule, basis)
