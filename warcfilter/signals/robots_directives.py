"""`noai`, `noml`, `noindex` and their kin, in `X-Robots-Tag`, `Robots-Tag` and meta tags.

Each carrier is read into pairs of agent and directive. `_SIGNALS_OF` gives the signals that a directive stands for,
and `_USES` what each of those refuses.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from warcfilter.agents import KNOWN, TRAINING, agent_token, meant_token
from warcfilter.model import Certainty, Evidence, Statement, Use, quote
from warcfilter.signals.convention import Convention, Page
from warcfilter.signals.parsers.directives import MAX_AGENTS, parse_directives
from warcfilter.signals.parsers.html import Element

_USES: dict[str, Use] = {
    "noai": "training",
    "noimageai": "training",
    "noml": "training",
    "ai-training": "training",
    "disallow-ai-training": "training",
    "noindex": "search",
    "noimageindex": "search",
    "nofollow": "following",
    "noarchive": "caching",
    "nocache": "caching",
    "nosnippet": "excerpts",
}
_SIGNALS_OF = {signal: (signal,) for signal in _USES if "-" not in signal} | {
    "disallowaitraining": ("disallow-ai-training",),
    "none": ("noindex", "nofollow"),
    "ai-training:disallow": ("ai-training",),
    "max-snippet:0": ("nosnippet",),
}
# These operators document that their crawlers take a refusal of cached copies for one of training.
_TRAINING_BY_OPERATOR = {("noarchive", "amazonbot"), ("noarchive", "bingbot"), ("nocache", "bingbot")}
_DIRECTIVES = frozenset(_SIGNALS_OF)
# Hyperscan skips ahead fastest when few bytes can start a word, so two of them start at their hyphen.
# `max-snippet:-1` is on a large share of all pages, and refuses nothing.
_WORDS = "|".join([*sorted(signal for signal in _USES if "-" not in signal), "waitraining", "none(?:[^a-z]|$)"])
_WORDS += "|-training[^!-~]*[:&]|-snippet[^-0-9a-z>&]*[0&]"
_ANY_WORD = re.compile(_WORDS)

# Under these names a page describes itself, so `noai` there is a topic or a tag.
_DESCRIPTIVE = re.compile(
    r"[:.]|description|keywords?$|author|title|^$|^(?:abstract|subject|summary|topic|category|classification"
    r"|tags?|section|generator|application-name|creator|publisher|copyright|owner|designer|name|headline)$"
    r"|^(?:citation|twitter|og|parsely|sailthru)[_-]"
)
_MISSPELT_HEADERS = (
    "x-robots-tags", "x-robot-tag", "x-robot-tags", "x-robots", "x-robotstag", "x_robots_tag", "xrobots-tag",
    "robots-tags", "robot-tag", "robots",
)  # fmt: skip
_YES = ("true", "1", "yes", "on", "")
_CRAWLER_LIKE = re.compile(r"bots?\b|spider|crawler")


def read_page(page: Page) -> Iterator[Statement]:
    for name in filter(page.headers.get, ("x-robots-tag", *_MISSPELT_HEADERS)):
        for line in page.headers[name]:
            yield from _read_header(page, name, line)
    for line in page.headers.get("robots-tag", ()):
        yield from _read_robots_tag(page, line)
    metas = (element for element in page.elements if element.tag == "meta" and "content" in element.attributes)
    worded = (meta for meta in metas if _ANY_WORD.search(meta.attributes["content"].lower()))
    yield from _read_meta_names(page)
    for number, meta in enumerate(worded):
        yield from _read_meta(page, meta, has_many_agents=number >= MAX_AGENTS)


def _read_header(page: Page, name: str, line: str) -> Iterator[Statement]:
    evidence = quote(f"{name.title()} header", line)
    is_misspelt = name in _MISSPELT_HEADERS
    written = [] if is_misspelt else parse_directives(line, _DIRECTIVES)
    yield from _statements(page, written, evidence)
    if is_misspelt or "\\" in line:  # A server's configuration may leave the backslashes before its quotes.
        meant = parse_directives(line.replace("\\", " "), _DIRECTIVES)
        yield from _statements(page, (pair for pair in meant if pair not in written), evidence, "malformed")


def _read_meta_names(page: Page) -> Iterator[Statement]:
    """Read the refusals of training that are a tag's name, as in `<meta name="noai" content="true">`."""
    for meta in page.elements:
        name = meta.keyword("name")
        content = meta.keyword("content")
        if meta.tag != "meta" or content not in _YES:
            continue
        directives = parse_directives(name, _DIRECTIVES)
        if not directives:
            continue
        evidence = quote("meta tag", f'<meta name="{name}" content="{content}">')
        for statement in _statements(page, directives, evidence, "malformed"):
            if statement.use == "training":
                yield statement


def _read_robots_tag(page: Page, line: str) -> Iterator[Statement]:
    """Read a `Robots-Tag` (draft-illyes-repext): a Structured Fields list of agents, with rules as parameters."""
    import http_sf

    evidence = quote("Robots-Tag header", line)
    try:
        members: Any = http_sf.parse(line.lower().encode(), tltype="list")
    except ValueError:
        members = None
    if members is None or any(str(agent) in _DIRECTIVES for agent, _ in members):
        # Written like X-Robots-Tag. Only the first word of a member can be an agent.
        loose = re.sub(r"(^|,)\s*([\w*-]+)\s*;", r"\1 \2:", line)
        yield from _statements(page, parse_directives(loose, _DIRECTIVES), evidence, "malformed")
        return
    for agent, rules in members:
        directives = (rule if value is True else f"{rule}:{value}" for rule, value in rules.items())
        yield from _statements(page, ((agent_token(str(agent)), rule) for rule in directives), evidence)


def _read_meta(page: Page, meta: Element, has_many_agents: bool) -> Iterator[Statement]:
    """Read one meta tag. With `has_many_agents`, its directives count for everyone, which bounds the statements."""
    name = meta.keyword("name")
    content = meta.attributes["content"]
    directives = parse_directives(content, _DIRECTIVES)
    if has_many_agents:
        directives = [("*", directive) for directive in dict.fromkeys(directive for _, directive in directives)]
    for attribute in ("http-equiv", "property"):
        if attribute not in meta.attributes:
            continue
        value = meta.keyword(attribute)
        if value in ("x-robots-tag", *_MISSPELT_HEADERS):
            evidence = quote("meta tag", f'<meta {attribute}="{value}" content="{content}">')
            yield from _statements(page, directives, evidence, "malformed")
    if _DESCRIPTIVE.search(name):
        return
    evidence = quote("meta tag", f'<meta name="{name}" content="{content}">')
    basis: Certainty = "malformed" if meta.is_mended else "stated"
    max_splits = 0 if has_many_agents else 16
    for addressee in name.split(",", max_splits):
        token = "*" if addressee.strip() == "robots" else meant_token(addressee) or "unknown"
        is_crawler = token == "*" or token in KNOWN or _CRAWLER_LIKE.search(token)
        scoped = ((agent or token, directive) for agent, directive in directives)
        for statement in _statements(page, scoped, evidence, basis):
            if is_crawler or statement.use == "training":
                yield statement


def _statements(
    page: Page, directives: Iterable[tuple[str | None, str]], evidence: Evidence, basis: Certainty = "stated"
) -> Iterator[Statement]:
    """Turn pairs of agent and directive into statements."""
    for agent, directive in directives:
        agents = () if agent in (None, "*", "robots", "all") else (agent or "unknown",)
        for signal in _SIGNALS_OF.get(directive, ()):
            is_stretched = signal == "noimageai" and not page.is_image and basis == "stated"
            # On a page, `noimageindex` is about the pictures in it.
            use = "excerpts" if signal == "noimageindex" and not page.is_image else _USES[signal]
            yield Statement(signal, use, agents, "inferred" if is_stretched else basis, evidence=evidence)
            if (signal, agent) in _TRAINING_BY_OPERATOR:
                yield Statement(signal, "training", agents, basis, evidence=evidence)
            elif use == "search" and agent in TRAINING:  # Such a crawler has no search listing to be kept out of.
                yield Statement(signal, "training", agents, "inferred", evidence=evidence)


CONVENTION = Convention(
    title="Robots directives (noai, noml and others)",
    signals=tuple(_USES),
    headers=("x-robots-tag", "robots-tag", *_MISSPELT_HEADERS),
    tag_words={"meta": _WORDS},
    read_page=read_page,
)
