"""Finds the releases that the inputs of `apply` belong to, and hands their history on to the new evidence.

It knows where evidence lies and whether it is complete. `index/history.py` knows how a history is stored.
"""

import os
from collections.abc import Iterable, Iterator, Sequence

from warcfilter.errors import UsageError
from warcfilter.index.history import Release, record_lineages, take_over
from warcfilter.index.layout import EVIDENCE, Layout
from warcfilter.index.reader import Index, open_index
from warcfilter.output.checksums import lost_receipts
from warcfilter.output.folder import Output
from warcfilter.rules.policy import firmest_policy
from warcfilter.rules.settings import Settings
from warcfilter.storage.locations import Source, is_http, scheme
from warcfilter.storage.opening import open_folder
from warcfilter.work.inventory import Inventory


def carry_history(inventory: Inventory, output: Output, notes: list[str]) -> set[Source]:
    """Put into the new evidence the history of the inputs that come from releases, and give those inputs."""
    lineage_of: dict[Source, list[Release]] = {}
    for layout in _releases_around(inventory):
        if layout.folder.identity == output.folder.identity:
            continue
        prefix = f"{layout.data.location}/"
        inputs = {
            source.location.removeprefix(prefix): source
            for source in inventory.data
            if source.location.startswith(prefix)
        }
        if not _is_whole(layout, {name: source.size for name, source in inputs.items()}, inventory.left_out, notes):
            notes.append(f"The inputs are only a part of {layout.data}, so its removals are not in the new evidence.")
            continue
        predecessor = open_index(layout.data.location)
        lineage_of |= dict.fromkeys(inputs.values(), take_over(predecessor, output.layout, output.owner))
        notes.append(f"The new evidence also holds the removals of {predecessor.label} and of any release before it.")
        notes += _rules_left_behind(predecessor, output.settings)
    record_lineages(output.folder, output.owner, {source.name: releases for source, releases in lineage_of.items()})
    return {source for source, releases in lineage_of.items() if releases}


def end_history(redone: Iterable[Source], output: Output) -> None:
    """Record that these inputs, whose outputs now stand, stem from no release."""
    record_lineages(output.folder, output.owner, {source.name: [] for source in redone})


def _is_whole(layout: Layout, inputs: dict[str, int | None], left_out: list[str], notes: list[str]) -> bool:
    """Tell whether some inputs, given with their sizes, are all that is left of a release.

    Raises `UsageError` if the release's evidence is incomplete.
    """
    sizes = layout.data.sizes("")
    receipts = [location.read() for location in layout.receipts()]
    for name in sizes.keys() & lost_receipts(layout, receipts):
        raise UsageError(
            f"the evidence in {layout.folder} lacks {name}, so it cannot tell what was removed before; "
            "restore it, or move it away to start a new history"
        )
    written = {receipt.name: receipt.output.size for receipt in receipts if receipt.output}
    if any(name in sizes and name not in inputs and name not in left_out for name in written):
        return False
    changed = sorted(name for name in written | inputs if sizes.get(name) != written.get(name))
    if changed:
        notes.append(f"{len(changed):,} file(s) of {layout.data}, such as {changed[0]}, are not as its evidence says.")
    return True


def _rules_left_behind(predecessor: Index, settings: Settings) -> Iterator[str]:
    """Say where the earlier release had stricter rules. A run goes by its own alone, which its user may not expect."""
    earlier = predecessor.settings
    if earlier.deny_list and not (settings.deny_list or settings.index):
        yield f"{predecessor.label} was made with a deny list. Give --deny again, or new rows of its sites are kept."
    policy = settings.policy.as_today
    if firmest_policy([earlier.policy.as_today, policy]) != policy:
        yield f"{predecessor.label} was made under a policy that drops more ({earlier.policy.name}) than this one."


def _releases_around(inventory: Inventory) -> Iterator[Layout]:
    for location in _folders_around(inventory.data, inventory.folders):
        layout = Layout.of_release(open_folder(location))
        if layout.parts:
            yield layout


def _folders_around(sources: Sequence[Source], named: Sequence[str]) -> list[str]:
    """Give the folders that may be releases and hold some of the inputs.

    Looking beside a remote folder costs a request, which may be forbidden, so only the named ones are tried.
    """
    folders = set()
    for parent in {os.path.dirname(source.location) for source in sources if not scheme(source.location)}:
        while parent != os.path.dirname(parent):
            folders.add(parent)
            parent = os.path.dirname(parent)
    local = [folder for folder in folders if _may_have_evidence(folder)]
    remote = [name for name in named if scheme(name) not in ("", "hf") and not is_http(name)]
    # With only two slashes it is a whole bucket, which has nothing beside it.
    return sorted(local) + [name for name in remote if name.rstrip("/").count("/") > 2 and "*" not in name]


def _may_have_evidence(folder: str) -> bool:
    places = (folder + EVIDENCE, os.path.realpath(folder) + EVIDENCE, os.path.join(folder, EVIDENCE))
    return any(map(os.path.isdir, places))
