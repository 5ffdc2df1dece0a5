"""What a site store and a deny list add to the findings on a page. Knows no policy."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, Literal

from msgspec.structs import replace

from warcfilter.dates import milliseconds
from warcfilter.model import DENY_LIST, NOTHING_SAID, SILENT, Batch, Findings, Statement, add_up
from warcfilter.rules.deny import DenyList
from warcfilter.signals import read_site_statements, rsl
from warcfilter.signals.convention import SiteContext
from warcfilter.signals.parsers.rule_sets import matchable_path
from warcfilter.signals.parsers.screen import STOPS_EVERY_PATH
from warcfilter.sites.outlines import Outline, Outliner
from warcfilter.sites.store import SiteStore
from warcfilter.urls import Url

Forgettable = Literal["deny", "sites"]
_MOST_ORIGINS = 250_000


class UrlRules:
    def __init__(
        self, sites: SiteStore | None, deny: DenyList | None, agents: frozenset[str], forget: Collection[Forgettable]
    ) -> None:
        self._sites, self._deny, self._agents, self._forget = sites, deny, agents, forget
        self._outliner = Outliner(sites, agents) if sites else None
        self._origins: dict[str, Outline] = {}

    def add_to(self, batch: Batch) -> list[Findings]:
        """Pages whose paths pass their origin's screen share their findings, so few need the matcher."""
        findings = []
        origins = self._origins_of(batch.urls) if self._sites else repeat(None)
        for known, url, time, origin in zip(batch.findings, batch.urls, batch.times, origins, strict=False):
            found = None
            if origin and url and not (self._forget or (known.statements and _has_links(known))):
                path = matchable_path(url) if "*" in url.path or "$" in url.path else url.path
                if origin.screen.passes(path + "$"):
                    found = origin.findings or self._for_origin(origin, url, time)
                    found = found if known is NOTHING_SAID else self._added(found, known, time)
            findings.append(found or (self.add(known, [url], time) if url else known))
        for n, others in batch.other_urls.items():
            findings[n] = self.add(batch.findings[n], list(filter(None, [batch.urls[n], *others])), batch.times[n])
        return findings

    def add(self, known: Findings, urls: Sequence[Url], time: int | None) -> Findings:
        """A row is looked up under each of its URLs. What is known of robots.txt is about the first, its page."""
        if not (self._forget or len(urls) > 1):
            return self._look_up(known, urls[0], time)
        subjects = [each.subjects(urls) for each in known.statements]
        found = []
        for url in dict.fromkeys(chain(urls, *subjects)):
            said = (each for each, some in zip(known.statements, subjects, strict=True) if url in some)
            own = replace(known, statements=tuple(said))
            new = self._look_up(self._without_forgotten(own, time) if self._forget else own, url, time)
            if url not in urls:  # Another row's image is only looked up in what has spoken of it before.
                sources = {each.from_site for each in own.statements}
                new = replace(new, statements=tuple(each for each in new.statements if each.from_site in sources))
            found.append(new if [url] == urls else new.about(url))
        return replace(add_up(*found), robots_txt=found[0].robots_txt)

    def _look_up(self, known: Findings, url: Url, time: int | None) -> Findings:
        statements, coverage = self._standing(known, time), known.robots_txt
        if sites := self._sites:
            files, coverage = sites.files(url, time)
            if files or statements:
                fetch = partial(sites.fetch, time=time)
                site = SiteContext(url, matchable_path(url), self._agents, files, statements, fetch)
                statements = _merged(statements, read_site_statements(site))
        if self._deny and (denied := self._deny.statement(url)):
            statements = _merged(statements, [denied])
        return _with_states(Findings(tuple(statements), coverage) if statements else SILENT[coverage], known)

    def _added(self, found: Findings, known: Findings, time: int | None) -> Findings:
        if known.statements and known.statements != found.statements:
            statements = _merged(self._standing(known, time), list(found.statements))
            found = Findings(tuple(statements), found.robots_txt)
        return _with_states(found, known)

    def _standing(self, known: Findings, time: int | None) -> list[Statement]:
        if not (sites := self._sites):
            return list(known.statements)
        return [left for each in known.statements if (left := _what_stands(each, sites, time))]

    def _without_forgotten(self, known: Findings, time: int | None) -> Findings:
        """A forgotten refusal stays in sight as withdrawn. One that cannot be looked up again is not forgotten."""
        statements = []
        for each in (each for each in known.statements if each.stance != "withdrawn"):
            source = "sites" if each.from_site else "deny" if each.signal == DENY_LIST else None
            if source not in self._forget or (each.inherited and not each.about):
                statements.append(each)
                if "sites" in self._forget and each.signal == rsl.SIGNAL and each.link:
                    statements.append(rsl.unread_licence(each.link))
            elif each.stance == "refuses" and (left := _what_stands(each, self._sites, time) if self._sites else each):
                statements.append(replace(left, stance="withdrawn"))
        return Findings(
            tuple(statements), "unchecked" if "sites" in self._forget else known.robots_txt, known.unmatched
        )

    def _for_origin(self, origin: Outline, url: Url, time: int | None) -> Findings:
        period = origin.period(time)
        origin.by_period = known = origin.by_period or {}
        if period not in known:
            known[period] = origin.findings_of_file(period) if origin.file else self._look_up(NOTHING_SAID, url, time)
        return known[period]

    def _origins_of(self, urls: list[Url | None]) -> list[Any]:
        assert self._outliner is not None
        origins, deny = self._origins, self._deny
        if len(origins) > min(64 * len(urls) + 1024, _MOST_ORIGINS):
            origins.clear()
        found = [url and origins.get(url.origin) for url in urls]
        new = {url.origin: url for url, origin in zip(urls, found, strict=True) if origin is None and url}
        origins.update(zip(new, self._outliner.outlines(list(new.values())), strict=True))
        for name, url in new.items() if deny else ():
            if deny and deny.may_match(url.host):
                screen = STOPS_EVERY_PATH if deny.has_prefixes(url.host) else origins[name].screen
                origins[name] = Outline(screen, changes=origins[name].changes)
        return [origin or (url and origins[url.origin]) for url, origin in zip(urls, found, strict=True)]


def _has_links(known: Findings) -> bool:
    """A licence that a page links to may be anywhere in the store."""
    return any(each.link for each in known.statements)


def _with_states(found: Findings, known: Findings) -> Findings:
    """A store that lacks a site does not make its robots.txt unknown, and no URL makes a page checked."""
    if known.robots_txt in (found.robots_txt, "unchecked") and not known.unmatched:
        return found
    is_answered = found.robots_txt in ("found", "absent")
    coverage = found.robots_txt if is_answered else add_up(found, known).robots_txt
    return Findings(found.statements, coverage, known.unmatched)


def _what_stands(statement: Statement, sites: SiteStore, time: int | None) -> Statement | None:
    """What is left of an earlier store's statement once this store's captures join the history of its file.

    It stands while its capture is in force for the page, or is the newest. Only real copies of that file end that.
    """
    evidence = statement.evidence
    if not (statement.from_site and evidence) or statement.inherited or statement.stance != "refuses":
        return statement
    if statement.basis == "malformed" and sites.facts.is_outdated:
        return statement  # Older parsers may have missed the same words in a newer copy.
    if evidence.carrier == rsl.LINKED and not evidence.url:
        is_read = any(file.content.licence is not None for file in sites.fetch(statement.link or evidence.text, time))
        return None if is_read else statement
    if not (evidence.url and evidence.captured and evidence.last_captured):
        return statement
    copies, captured = sites.real_copies(evidence.url, evidence.carrier), evidence.captured.timestamp()
    is_newest = max(copies, default=0) <= evidence.last_captured.timestamp()
    if time is None:
        is_in_force = is_newest
    elif captured <= time // 1000:
        is_in_force = not any(captured < copy <= time // 1000 for copy in copies)
    else:
        is_in_force = is_newest or min(copies) >= captured  # An older copy alone is no change of mind.
    if is_in_force and not evidence.is_later:
        return statement
    if not (is_newest or time is None):
        return None
    basis = "inferred" if statement.basis == "stated" else statement.basis
    return replace(statement, basis=basis, evidence=replace(evidence, is_later=time is not None))


def _merged(old: list[Statement], new: list[Statement]) -> list[Statement]:
    """Two stores may hold the same capture. Its statement stands once, from the store that has seen it for longer."""
    if not old:
        return new
    statements: dict[Statement, Statement] = {}
    for each in old + new:
        key = replace(each, about=None, evidence=each.evidence and replace(each.evidence, last_captured=None))
        statements[key] = max(statements.get(key, each), each, key=_last_captured)
    return list(statements.values())


def _last_captured(statement: Statement) -> int:
    return milliseconds(statement.evidence.last_captured if statement.evidence else None) or 0
