"""Writes what describes a release: its card, its licence and the like, and the manifest of its files. Knows no rows.

They are written before the data, so that `verify` can tell what an interrupted run lacks. A file that loses every row
may be left out, and the card must not name it, so they are written again if the run has changed which files those are.
"""

from warcfilter.output.card import Files, carry_over
from warcfilter.output.folder import Output
from warcfilter.output.manifest import Manifest, write_manifest
from warcfilter.storage.locations import name_key
from warcfilter.work.inventory import Inventory


def describe_release(
    output: Output, inventory: Inventory, emptied: list[str], annotate: bool, notes: list[str]
) -> None:
    """Copy the card and the like into the release, and write the manifest."""
    names = [source.name for source in inventory.data]
    copied = carry_over(output, inventory.descriptions, annotate, Files(names, emptied), notes)
    write_manifest(output, inventory.folders, Manifest(names, inventory.left_out, copied))


def emptied_files(output: Output) -> list[str]:
    """Name the files that have lost every row, and are left out of the release."""
    layout = output.layout.listed_again()
    present = set(map(name_key, layout.data.sizes("")))
    receipts = (location.read() for location in layout.receipts() if location.name.key not in present)
    return sorted(receipt.name for receipt in receipts if receipt.is_left_out)


def mend_for_emptied_files(output: Output, inventory: Inventory, emptied_before: list[str], notes: list[str]) -> None:
    """After a run, bring the card up to date with the files that are left out, and name those in `notes`."""
    emptied = emptied_files(output)
    if emptied != emptied_before:
        describe_release(output, inventory, emptied, annotate=False, notes=[])
    if not emptied:
        return
    names = ", ".join(emptied[:10])
    if len(emptied) > 10:
        names += f", and {len(emptied) - 10:,} more"
    notes.append(f"Left out {len(emptied):,} file(s) with no row left: {names}")
    if inventory.has_card:
        notes.append("The card has lost any split or config that had only such files, even its default one.")
