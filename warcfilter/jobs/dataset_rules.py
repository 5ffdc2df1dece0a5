"""What documents are judged by, for `apply`, `scan`, `load_judge` and the datatrove filter alike."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError
from warcfilter.index.matching import TABLE_VERSION, IndexMatcher
from warcfilter.index.rejudged import RejudgedIndex, open_rejudged
from warcfilter.jobs.running import NO_SITES_NOTE
from warcfilter.rules.judge import Judge, Unmatched
from warcfilter.rules.loading import Rules, make_judge, one_policy
from warcfilter.rules.settings import Settings, combined
from warcfilter.storage.locations import Locations, as_list
from warcfilter.storage.scratch import Scratch
from warcfilter.version import __version__


class DatasetRules:
    """Any indexes, under whatever rules are given, or else the rules alone."""

    def __init__(self, index: Locations, unmatched: Unmatched | None, rules: Rules) -> None:
        if unmatched not in (None, *get_args(Unmatched)):
            raise UsageError(f"unmatched must be one of {', '.join(get_args(Unmatched))}")
        self.views: Sequence[RejudgedIndex] = open_rejudged(index, rules) if as_list(index) else ()
        # A list says nothing of the rows that are not on it, and whoever applies one expects no more.
        self._is_of_lists = bool(self.views) and all(view.index.is_list for view in self.views)
        self.unmatched: Unmatched = unmatched or ("keep" if self._is_of_lists else "fail")
        if not self.views:
            self.judge = make_judge(rules)
            if not (self.judge.stores or self.judge.deny):
                raise UsageError("name an index with --index, or judge by URL alone with --sites or --deny")
            self.settings: Settings = replace(self.judge.settings, source="documents", gaps=("urls alone",))
            return
        self.judge = self.views[0].judge or Judge(one_policy(view.settings for view in self.views))
        self._digests = [view.index.digest() for view in self.views]
        index = xxh3_64_hexdigest(" ".join(sorted(self._digests)).encode())
        # An index knows a store and a deny list only by what they said of its captures, so giving them again counts.
        if self.judge.goes_by_url or len({view.index.settings.policy for view in self.views}) > 1:
            index += f", with {self.judge.settings.fingerprint()}"
        together = combined([view.settings for view in self.views])
        self.settings = replace(
            together,
            source="documents",
            index=index,
            has_own_sites=False,
            given_sites=None,
            forgotten=self.judge.forget,
        )

    def document_judge(self, tables: Scratch) -> Judge:
        """`tables` is where the indexes' look-up tables are built, when they are first needed."""
        rules = f"{__version__}-{TABLE_VERSION}-{self.judge.settings.fingerprint()}"
        matchers = [IndexMatcher(view, tables, f"{self._digests[n]}-{rules}") for n, view in enumerate(self.views)]
        return dataclasses.replace(self.judge, indexes=matchers, unmatched=self.unmatched)

    def notes(self) -> Iterator[str]:
        """What this run does not do, though its user may think so."""
        scans, sites = [view.index.settings for view in self.views], self.judge.stores
        if not sites and not (scans and all(scan.sites for scan in scans)):
            yield NO_SITES_NOTE
        yield from () if self._is_of_lists else self.settings.caveats()
        if self.unmatched == "keep":
            if self._is_of_lists:
                yield "Rows that are not on the list were kept. They are not known to be clean."
                return
            if not sites and any(scan.sites for scan in scans):
                yield "Unmatched rows were not checked against the scan's site store; give --sites for that."
            if not self.judge.deny and any(scan.deny_list for scan in scans):
                yield "Unmatched rows were not checked against the scan's deny list; give --deny for that."
