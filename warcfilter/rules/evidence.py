"""Adds up what the indexes, the site stores and the deny list say of a row. Knows no policy.

The rule: every statement of every source stands, as that source made it. No source edits or lifts another's, so one
more source never brings a row back. Only the user leaves stored statements out, by forgetting their kind.

Sources are asked about each of a row's subjects in the same way. What they say of any subject counts for the row, but
only its page tells whether the row was checked, and what they say of a copy's original counts as inferred.

One thing passes between sources: a site's files are read in the light of that very capture.
It dates a row that has no date, may link to a licence, and outranks its site's `tdmrep.json`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from warcfilter.arrays import Mask, Numbers
from warcfilter.batches import Batch, FindingsColumn, Testimony, add_up_columns
from warcfilter.copies import originals_of
from warcfilter.model import DENY_LIST, GAPS, Findings, Statement, add_up
from warcfilter.rules.deny import DenyList
from warcfilter.rules.hearing import Listener, heard_of_one_row
from warcfilter.signals import rsl
from warcfilter.sites.history import Answer, Hearing
from warcfilter.sites.store import SiteStore
from warcfilter.subjects import FEW, Subjects
from warcfilter.urls import Url, is_same_page, parse_url

Forgettable = Literal["deny", "sites"]


class IdMatches(NamedTuple):
    testimonies: list[Testimony]
    rows: Numbers
    """The rows that were found."""
    times: Numbers
    """When the capture of each of those was fetched, or 0."""
    is_settled: Mask
    """Which rows of the batch have their capture's URL, and so need not be sought by that."""


class Matcher(Protocol):
    """An index in which a row matches by its id, or else by its page's URL. Its further URLs only add to that."""

    is_list: bool

    def match_ids(self, batch: Batch, listener: Listener) -> IdMatches: ...
    def match_urls(self, batch: Batch, is_settled: Mask, listener: Listener) -> list[Testimony]: ...


@dataclass
class Sources:
    indexes: Sequence[Matcher]
    stores: Sequence[SiteStore]
    deny: DenyList | None
    agents: frozenset[str]
    """Those whose rules are looked up in site files."""
    oldest: int = 0
    """An answer of this second or before counts as none."""

    def add_to_row(
        self, known_findings: Findings, urls: Sequence[Url], time: int | None, row_id: str | None = None
    ) -> tuple[Findings, int]:
        """Give all that is found of one row, and the second of its site's last answer. Its first URL is its page."""
        if self.indexes:
            batch = Batch()
            subjects = Subjects.of_urls([0] * len(urls), urls)
            batch.set_documents(pa.array([row_id], pa.string()), subjects, np.array([time or 0]), needs_match=True)
            batch.findings = FindingsColumn.of([known_findings])
            [findings] = self.add_to_batch(batch)
            return findings, int(batch.answered[0])
        all_findings = [known_findings]
        of_page: list[Hearing] = []
        of_further_urls = []
        copies = {original: url for url in reversed(urls) for original in originals_of(url) if original not in urls}
        for url in (*urls, *copies):
            is_page = is_same_page(url, urls[0])
            of_url = [self._in_store(store, url, time, known_findings, is_page) for store in self.stores]
            hearings = [store.hearing(url) for store in self.stores]
            if is_page:
                of_page += hearings
            else:
                of_further_urls.append(hearings)
            if self.deny:
                of_url.append(self.deny.findings(url))
            for findings in of_url:
                if url in copies:
                    findings = findings.for_a_copy(url, copies[url])
                elif not is_page:
                    findings = findings.only_statements()
                all_findings.append(findings.about(url) if len(urls) > 1 or copies else findings)
        gap, answered = heard_of_one_row(of_page, of_further_urls, self.oldest)
        return add_up(*all_findings).with_gap(gap), answered

    def add_to_batch(self, batch: Batch) -> FindingsColumn[Findings]:
        """Give for each row what `add_to_row` would. The seconds of the last answers go into the batch."""
        batch.subjects = batch.subjects.with_originals()
        listener = Listener(batch, self.oldest, any(store.is_fetched for store in self.stores))
        known_findings = self._with_indexes(batch, listener) if self.indexes else batch.findings
        testimonies: list[Testimony] = []
        for store in self.stores:
            testimonies += self._testimonies_of(store, batch, known_findings, listener)
        if self.deny:
            testimonies.append(Testimony.of_subjects(batch.subjects, *self.deny.look_up(batch.subjects)))
        gaps, batch.answered = listener.of_rows()
        return add_up_columns(known_findings, testimonies).map_with(
            gaps, lambda findings, rank: findings.with_gap(GAPS[rank])
        )

    def _with_indexes(self, batch: Batch, listener: Listener) -> FindingsColumn[Findings]:
        by_id = [index.match_ids(batch, listener) for index in self.indexes]
        batch.times = np.where(batch.times, batch.times, _agreed_times(by_id, len(batch)))
        testimonies = []
        needs_url = batch.findings.where(_is_unmatched)
        for index, matches in zip(self.indexes, by_id, strict=True):
            testimonies += matches.testimonies + index.match_urls(batch, matches.is_settled, listener)
            needs_url[matches.rows] = False
        known_findings = add_up_columns(batch.findings, testimonies)
        batch.matched_by_url = int(np.count_nonzero(needs_url & ~known_findings.where(_is_unmatched)))
        return known_findings

    def _testimonies_of(
        self, store: SiteStore, batch: Batch, known_findings: FindingsColumn[Findings], listener: Listener
    ) -> Iterator[Testimony]:
        """The store's table remembers the answer for most subjects. The others are put to its history one by one."""
        subjects = batch.subjects
        times = batch.times[subjects.rows]
        is_remembered: Mask = np.zeros(len(subjects), bool)
        if len(subjects) > FEW and store.table:
            remembered, is_remembered, hearings = store.table.recall(subjects, times, self.agents)
            is_remembered &= ~known_findings.where(_links_to_a_licence)[subjects.rows]
            numbers = np.flatnonzero(is_remembered)
            answered, asked, is_blocked = hearings
            listener.add_from_a_store(numbers, answered[numbers], asked[numbers], is_blocked[numbers])
            yield Testimony.of_subjects(subjects, numbers, remembered.take(numbers))
        numbers = np.flatnonzero(~is_remembered)
        questions = zip(
            subjects.parsed(numbers),
            times[numbers].tolist(),
            known_findings.in_full(subjects.rows[numbers]),
            subjects.is_page[numbers].tolist(),
            strict=True,
        )
        site_findings = []
        heard = []
        for url, time, row_findings, is_page in questions:
            site_findings.append(self._in_store(store, url, time or None, row_findings, is_page))
            heard.append(store.hearing(url))
        answered, asked, blocks = np.array(heard, np.int64).reshape(-1, len(Hearing._fields)).T
        listener.add_from_a_store(numbers, answered, asked, blocks > 0)
        yield Testimony.of_subjects(subjects, numbers, FindingsColumn.of(site_findings))

    def _in_store(
        self, store: SiteStore, url: Url, time: int | None, known_findings: Findings, is_page: bool
    ) -> Findings:
        statements = [statement for statement in known_findings.statements if _is_about(statement, url, is_page)]
        return store.findings(url, time, self.agents, statements, self._fetch)

    def _fetch(self, url: str, time: int | None) -> list[Answer]:
        """Look a file up in all the stores, since a licence may lie in another than the robots.txt that names it."""
        return [file for store in self.stores for file in store.fetch(url, time)]

    def with_unread_licences(self, findings: Findings) -> Findings:
        """Say which of the licences that a page links to are in none of the stores."""
        links = [str(statement.link) for statement in findings.statements if rsl.is_pointer(statement)]
        unread = [link for link in links if not any(map(_is_a_verified_licence, self._fetch(link, None)))]
        if not unread:
            return findings
        return add_up(findings, Findings(tuple(map(rsl.unread_licence, unread)), unmatched=True))

    def has_answer_to(self, refusal: Statement, page: Url, time: int | None) -> bool:
        """Whether a store has a real answer from the site for the file in which a refusal once stood."""
        evidence = refusal.evidence
        if not (refusal.from_site and evidence):
            return False
        if evidence.carrier == rsl.LINKED:
            return any(answer.is_real for answer in self._fetch(evidence.url or evidence.text, time))
        url = parse_url(refusal.about) if refusal.about else page
        for store in self.stores:
            files, _ = store.files(url, time)
            if any(answer.is_real for path in files if path.endswith(evidence.carrier) for answer in files[path]):
                return True
        return False

    def without(self, forgotten: Collection[Forgettable], stored: Findings) -> Findings:
        """Leave out the stored statements of these kinds. A refusal stays in sight, as withdrawn."""
        statements = []
        for statement in stored.statements:
            if statement.stance == "withdrawn":
                continue
            # Without its URL, a refusal that was inherited could not be looked up in what is given now.
            if kind_of(statement) not in forgotten or (statement.inherited and not statement.about):
                statements.append(statement)
            elif statement.stance == "refuses":
                statements.append(replace(statement, stance="withdrawn"))
        if "sites" not in forgotten:
            return Findings(tuple(statements), stored.robots_txt, stored.unmatched, stored.unheard)
        return self.with_unread_licences(Findings(tuple(statements), "unchecked", stored.unmatched))


def _agreed_times(by_id: list[IdMatches], size: int) -> Numbers:
    """Give each row the time of the capture with its id, or 0 unless all the indexes that have one agree."""
    times = np.zeros((len(by_id), size), np.int64)
    for of_one_index, matches in zip(times, by_id, strict=True):
        of_one_index[matches.rows] = matches.times
    latest = times.max(axis=0)
    agree = ((times == latest) | (times == 0)).all(axis=0)
    return np.where(agree, latest, 0)


def kind_of(statement: Statement) -> Forgettable | None:
    """Give the name by which a statement can be forgotten. What a page said itself cannot be."""
    if statement.from_site:
        return "sites"
    return "deny" if statement.signal == DENY_LIST else None


def _is_about(statement: Statement, url: Url, is_page: bool) -> bool:
    if statement.about is None or statement.inherited:
        return is_page
    return statement.about == str(url) or (is_page and is_same_page(parse_url(statement.about), url))


def _is_a_verified_licence(file: Answer) -> bool:
    return file.content.licence is not None and not file.is_unverified


def _is_unmatched(findings: Findings) -> bool:
    return findings.unmatched


def _links_to_a_licence(findings: Findings) -> bool:
    return any(map(rsl.is_pointer, findings.statements))
