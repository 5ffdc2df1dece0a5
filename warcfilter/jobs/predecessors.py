"""Finds the releases that the inputs of `apply` belong to, and hands their history on to the new evidence."""

import os
from collections.abc import Iterator, Sequence

from warcfilter.errors import UsageError
from warcfilter.index.history import take_over
from warcfilter.index.layout import EVIDENCE, Layout
from warcfilter.index.reader import open_index
from warcfilter.jobs.inventory import Inventory
from warcfilter.output.checksums import lost_receipts
from warcfilter.output.folder import Output
from warcfilter.storage.locations import Source, is_http, scheme
from warcfilter.storage.opening import open_folder


def lineages_of(inventory: Inventory, output: Output, notes: list[str]) -> dict[Source, str]:
    """Give each input that comes from a release the key under which the new evidence now has that one's history."""
    lineages: dict[Source, str] = {}
    for layout in _releases_around(inventory):
        if layout.folder.identity == output.folder.identity:
            continue
        prefix = f"{layout.data.location}/"
        inputs = {
            each.location.removeprefix(prefix): each for each in inventory.data if each.location.startswith(prefix)
        }
        sizes = layout.data.sizes("")
        receipts = [found.read() for found in layout.receipts()]
        for name in sizes.keys() & lost_receipts(layout, receipts):
            raise UsageError(
                f"the evidence in {layout.folder} lacks {name}, so it cannot tell what was removed before; "
                "restore it, or move it away to start a new history"
            )
        written = {receipt.name: receipt.output.size for receipt in receipts if receipt.output}
        if written.keys() & sizes.keys() - inputs.keys() - set(inventory.left_out):
            notes.append(f"The inputs are only a part of {layout.data}, so its removals are not in the new evidence.")
            continue
        if changed := sorted(name for name, size in written.items() if sizes.get(name) != size):
            notes.append(f"{len(changed):,} file(s) of {layout.data}, such as {changed[0]}, were changed or deleted.")
        predecessor = open_index(layout.data.location)
        key = take_over(predecessor, output.folder, output.owner)
        lineages |= dict.fromkeys(inputs.values(), key)
        notes.append(f"The new evidence also holds the removals of {predecessor.label} and of any release before it.")
    return lineages


def _releases_around(inventory: Inventory) -> Iterator[Layout]:
    for location in _folders_around(inventory.data, inventory.folders):
        layout = Layout.of_release(open_folder(location))
        if layout.parts:
            yield layout


def _folders_around(sources: Sequence[Source], named: Sequence[str]) -> list[str]:
    """Looking beside a remote folder costs a request, which may be forbidden, so only the named ones are tried."""
    folders = set()
    for parent in {os.path.dirname(source.location) for source in sources if not scheme(source.location)}:
        while parent != os.path.dirname(parent):
            folders.add(parent)
            parent = os.path.dirname(parent)
    local = [folder for folder in folders if _may_have_evidence(folder)]
    remote = [name for name in named if scheme(name) not in ("", "hf") and not is_http(name)]
    return sorted(local) + [name for name in remote if name.rstrip("/").count("/") > 2 and "*" not in name]


def _may_have_evidence(folder: str) -> bool:
    places = (folder + EVIDENCE, os.path.realpath(folder) + EVIDENCE, os.path.join(folder, EVIDENCE))
    return any(map(os.path.isdir, places))
