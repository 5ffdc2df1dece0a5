"""What documents are judged by, for `apply`, `scan`, `load_judge` and the datatrove filter alike."""

from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError
from warcfilter.index.matching import IndexMatcher
from warcfilter.index.rejudged import RejudgedIndex, open_rejudged
from warcfilter.jobs.running import NO_SITES_NOTE
from warcfilter.rules.judge import Judge, Unmatched
from warcfilter.rules.loading import Rules, make_judge
from warcfilter.rules.settings import Settings, combined
from warcfilter.storage.locations import Location, Locations, as_list
from warcfilter.storage.scratch import Scratch, cache


class DatasetRules:
    """Any indexes, under whatever rules are given, or else the rules alone."""

    def __init__(self, index: Locations, unmatched: Unmatched, rules: Rules) -> None:
        if unmatched not in get_args(Unmatched):
            raise UsageError(f"unmatched must be one of {', '.join(get_args(Unmatched))}")
        self.unmatched = unmatched
        self.views: Sequence[RejudgedIndex] = open_rejudged(index, rules) if as_list(index) else ()
        if not self.views:
            self._judge = make_judge(rules)
            if not self._judge.goes_by_url:
                raise UsageError("name an index with --index, or judge by URL alone with --sites or --deny")
            self.settings: Settings = replace(self._judge.settings, source="documents", gaps=("urls alone",))
            return
        self._digests = [view.index.digest() for view in self.views]
        together = combined([view.settings for view in self.views])
        self._judge = self.views[0].judge or Judge(together.policy)
        index = xxh3_64_hexdigest(" ".join(sorted(self._digests)).encode())
        # An index knows a store and a deny list only by what they said of its captures, so giving them again counts.
        policies = {view.index.settings.policy for view in self.views}
        if self.views[0].judge and (self._judge.goes_by_url or len(policies) > 1):
            index += f", judged by {self._judge.settings.fingerprint()}"
        self.settings = replace(together, source="documents", index=index)

    @property
    def is_of_lists(self) -> bool:
        return bool(self.views) and all(view.index.is_list for view in self.views)

    def document_judge(self, tables: Scratch) -> Judge:
        """`tables` is where the indexes' look-up tables are built, when they are first needed."""
        matchers = [IndexMatcher(view, tables, self._digests[n]) for n, view in enumerate(self.views)]
        return Judge(self._judge.policy, self._judge.sites, self._judge.deny, matchers, self.unmatched)

    def cached_judge(self, folder: Location | None) -> Judge:
        """A judge whose tables serve later runs too, for as long as the indexes and the rules stay the same."""
        return self.document_judge(cache(folder, self.settings.fingerprint()) if self.views else Scratch(""))

    def notes(self) -> Iterator[str]:
        """What this run does not do, though its user may think so."""
        scans, sites = [view.index.settings for view in self.views], self._judge.sites
        if not sites and not (scans and all(scan.sites for scan in scans)):
            yield NO_SITES_NOTE
        size = sum(sites.facts.captures.values()) if sites else 0
        if sites and any(scan.sites and sum(scan.sites.captures.values()) > size for scan in scans):
            yield "This site store is smaller than the scan's, and replaces it: what only that knew no longer counts."
        if not scans:
            yield from self.settings.caveats()
        if self.unmatched == "keep":
            if self.is_of_lists:
                yield "Rows that are not on the list were kept. They are not known to be clean."
            if not sites and any(scan.sites for scan in scans):
                yield "Unmatched rows were not checked against the scan's site store; give --sites for that."
            if not self._judge.deny and any(scan.deny_list for scan in scans):
                yield "Unmatched rows were not checked against the scan's deny list; give --deny for that."
