"""The rules that a run was decided by, as its receipts record them.

Knows how to compare, combine and describe them. It holds only digests of stores and lists, and opens neither.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from typing import Literal

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.agents import CATALOGUE_DATE
from warcfilter.rules.policy import PRESETS, Policy, firmest_policy
from warcfilter.sites.format import StoreFacts
from warcfilter.version import REVISION

Kind = Literal["warc", "wat", "documents"]
_GAPS = {
    "wat": (
        "The source was WAT files, so inline RSL licences were not checked, nor meta tags with value in place of "
        "content, nor what is inside images and PDFs."
    ),
    "urls alone": "The rows were judged by URL alone, so opt-outs in the pages' own headers and tags were not checked.",
    "list": (
        "An exported list holds only pages that opted out. A page that is not on it is not known to be clean, "
        "since it may never have been scanned."
    ),
    "takedown": "A takedown list holds only the pages that have opted out since an earlier release.",
    "repeated headers": (
        "WAT files from before CC-MAIN-2024-51 keep only the last of a repeated header, so the rest were not checked."
    ),
}


class Settings(msgspec.Struct, frozen=True):
    policy: Policy
    signals: tuple[str, ...]
    """The signals that the detectors knew."""
    deny_list: str | None = None
    """A digest of the deny list's entries."""
    sites: StoreFacts | None = None
    agents_looked_up: tuple[str, ...] = ()
    agent_catalogue: str = CATALOGUE_DATE
    revision: int = 1
    """The revision of the detectors that found the statements."""
    has_own_sites: bool = False
    """Whether each input is judged by the site files that came with it, which `sites` then describes too."""
    given_sites: str | None = None
    """The digest of a store that was named beside those."""
    forgotten: tuple[str, ...] = ()
    unchecked: str | None = None
    max_age: float | None = None
    source: Kind = "warc"
    """What the rows were read from."""
    gaps: tuple[str, ...] = ()
    """What could not be seen, by the names of `_GAPS`."""
    index: str | None = None
    """A digest of the indexes that told the rows' statements, if any did."""
    options: dict[str, str] = {}
    """The other options that change an output, by their names on the command line."""

    def rules(self) -> dict[str, object]:
        """What must be equal for two runs to share a folder, under the names that messages give it."""
        policy = self.policy
        sites = "the site files that came with the inputs" if self.has_own_sites else self.sites and self.sites.digest
        given = {
            "--forget": " and ".join(self.forgotten) or None,
            "--unchecked": self.unchecked,
            "--max-age": self.max_age,
        }
        options = self.options | {name: value for name, value in given.items() if value is not None}
        return {
            "revision of the detectors": self.revision,
            "policy": policy.extends,
            "list of agents in the policy": policy.agents,
            "list of signals that the policy drops": policy.drop,
            "list of signals that the policy ignores": policy.ignore,
            "deny list": self.deny_list,
            "site store": self.given_sites or sites,
            "index": self.index,
            "kind of input": self.source,
        } | dict(sorted(options.items()))

    def fingerprint(self) -> str:
        return xxh3_64_hexdigest(msgspec.json.encode([REVISION, self.rules()]))[:10]

    def differences(self, new: Settings) -> str:
        """Say in words which of these rules are not those of a new run."""
        old_rules = self.rules()
        new_rules = new.rules()
        names = [name for name in old_rules | new_rules if old_rules.get(name) != new_rules.get(name)]
        if self.revision < new.revision or not names:
            return "older detectors, of an earlier release"
        return " and ".join(f"another {name} ({_change(old_rules.get(name), new_rules.get(name))})" for name in names)

    def under(self, new: Settings) -> Settings:
        """These settings once their index is judged by new rules, whose store and deny list add to the old."""
        old_deny_list = None if "deny" in new.forgotten else self.deny_list
        old_sites = None if "sites" in new.forgotten else self.sites
        deny_lists = {old_deny_list, new.deny_list}
        stores = [store for store in (old_sites, new.sites) if store]
        return replace(
            self,
            policy=new.policy,
            deny_list=" and ".join(sorted(filter(None, deny_lists))) or None,
            sites=reduce(StoreFacts.union, stores) if stores else None,
            has_own_sites=False,
            given_sites=None,
            forgotten=new.forgotten,
            unchecked=new.unchecked or self.unchecked,
            max_age=self.max_age if new.max_age is None else new.max_age,
            agents_looked_up=self._agents_known_under(new),
        )

    def _agents_known_under(self, new: Settings) -> tuple[str, ...]:
        """Give the agents that both the stored site files and the new ones were asked about."""
        if not self.sites or "sites" in new.forgotten:
            return new.agents_looked_up
        if not new.sites:
            return self.agents_looked_up
        # An agent of the user's own is accepted only with a store that holds the earlier files.
        added = set(new.policy.agents).difference(PRESETS[new.policy.extends].agents)
        return tuple(sorted(added.union(set(self.agents_looked_up).intersection(new.agents_looked_up))))

    def caveats(self) -> Iterator[str]:
        """What results under these settings leave out, though their reader may not think so."""
        if self.revision < REVISION:
            yield (
                "The index was made by older detectors, which missed some opt-outs. "
                "Scan its inputs again with --overwrite to find those."
            )
        yield from (_GAPS[gap] for gap in self.gaps if gap in _GAPS)
        if self.sites:
            yield from self.sites.caveats()


def all_gaps(several: Iterable[Settings]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(gap for settings in several for gap in settings.gaps))


def combined(several: Sequence[Settings], are_disjoint: bool = False) -> Settings:
    """Describe several indexes together, claiming no more than all of them checked."""
    stores = list({settings.sites.digest: settings.sites for settings in several if settings.sites}.values())
    deny_lists = {settings.deny_list for settings in several if settings.deny_list}
    gaps = all_gaps(several)
    stores.sort(key=lambda store: store.digest)
    agents = [set(settings.agents_looked_up) for settings in several if settings.sites]
    return replace(
        max(several, key=lambda settings: (settings.sites is not None, settings.fingerprint())),
        policy=firmest_policy([settings.policy for settings in several]),
        deny_list=" and ".join(sorted(deny_lists)) or None,
        sites=reduce(partial(StoreFacts.union, are_disjoint=are_disjoint), stores) if stores else None,
        agents_looked_up=tuple(sorted(set.intersection(*agents))) if agents else (),
        revision=min(settings.revision for settings in several),
        source="documents" if any(settings.source == "documents" for settings in several) else several[0].source,
        gaps=gaps,
    )


def _change(old: object, new: object) -> str:
    if isinstance(old, tuple) and isinstance(new, tuple):
        sides = {"there": set(old) - set(new), "here": set(new) - set(old)}
        return "; ".join(f"only {side}: {', '.join(sorted(names)[:5])}" for side, names in sides.items() if names)
    return f"{old or 'none'} there, {new or 'none'} here"
