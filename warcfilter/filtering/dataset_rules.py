"""Settles what documents are judged by, for `apply`, `scan`, `load_judge` and the datatrove filter alike.

It knows indexes and rules, and nothing of the dataset or of where its rows go.
"""

import dataclasses
from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError
from warcfilter.index.matching import TABLE_VERSION, IndexMatcher
from warcfilter.index.rejudged import RejudgedIndex, open_rejudged
from warcfilter.rules.judge import Choice, Judge
from warcfilter.rules.loading import Rules, fetch_command, known_choice, make_judge, one_policy
from warcfilter.rules.settings import Settings, combined
from warcfilter.storage.locations import Locations, as_list
from warcfilter.storage.scratch import Scratch
from warcfilter.version import __version__


class DatasetRules:
    """The judge and the settings for a dataset: its indexes under the given rules, or else those rules alone."""

    def __init__(self, index: Locations, unmatched: Choice | None, rules: Rules) -> None:
        # What becomes of unchecked rows is decided for the dataset's rows, and not for the captures in an index.
        index_rules: Rules = {**rules, "unchecked": None, "max_age": None}
        self.views: Sequence[RejudgedIndex] = open_rejudged(index, index_rules) if as_list(index) else ()
        self.is_of_lists = bool(self.views) and all(view.index.is_list for view in self.views)
        choices = make_judge({"unchecked": rules.get("unchecked"), "max_age": rules.get("max_age")})
        # A list says nothing of the rows that are not on it, and whoever applies one expects no more.
        default: Choice = "keep" if self.is_of_lists else choices.unmatched
        self.unmatched = known_choice("unmatched", unmatched) or default
        if not self.views:
            self.judge = make_judge(rules)
            if not (self.judge.stores or self.judge.deny):
                raise UsageError("name an index with --index, or judge by URL alone with --sites or --deny")
            self.settings: Settings = replace(self.judge.settings, source="documents", gaps=("urls alone",))
            return
        judge = self.views[0].judge or Judge(one_policy(view.settings for view in self.views))
        self.judge = dataclasses.replace(judge, unchecked=choices.unchecked, max_age=choices.max_age)
        self.judge.fetch_command = fetch_command(["DATASET"], rules)
        self._digests = [view.index.digest() for view in self.views]
        joint_digest = xxh3_64_hexdigest(" ".join(sorted(self._digests)).encode())
        # An index knows a store and a deny list only by what they said of its captures, so giving them again counts.
        if self.judge.goes_by_url or len({view.index.settings.policy for view in self.views}) > 1:
            joint_digest += f", with {self.judge.settings.fingerprint()}"
        self.settings = replace(
            combined([view.settings for view in self.views]),
            source="documents",
            index=joint_digest,
            has_own_sites=False,
            given_sites=None,
            forgotten=self.judge.forget,
            unchecked=choices.unchecked,
            max_age=choices.max_age,
        )

    def document_judge(self, tables: Scratch) -> Judge:
        """Give a judge that looks rows up in the indexes. Their look-up tables are built in `tables` when needed."""
        rules = f"{__version__}-{TABLE_VERSION}-{self.judge.settings.fingerprint()}"
        matchers = [
            IndexMatcher(view, tables, f"{self._digests[number]}-{rules}") for number, view in enumerate(self.views)
        ]
        return dataclasses.replace(self.judge, indexes=matchers, unmatched=self.unmatched)

    def notes(self) -> Iterator[str]:
        """Name the checks that the user may expect, and that this run does not make."""
        if not self.is_of_lists:
            yield from self.settings.caveats()
        has_deny_list = any(view.index.settings.deny_list for view in self.views)
        if self.unmatched == "keep" and has_deny_list and not (self.judge.deny or self.is_of_lists):
            yield "Unmatched rows were not checked against the scan's deny list; give --deny for that."
