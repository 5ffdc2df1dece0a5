"""Decides, before any work starts, which inputs are finished and whether the rest may go into the folder."""

import os
from collections.abc import Sequence

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.jobs.output import Output
from warcfilter.receipts import Receipt, ReceiptName
from warcfilter.storage.source import Source, open_source


def unfinished(
    output: Output,
    sources: Sequence[Source],
    everything: Sequence[Source],
    writes_files: bool,
    overwrite: bool,
) -> list[Source]:
    """The `sources` that need work, with their outdated results removed. `everything` has other shards' too."""
    names = output.receipt_names()
    _refuse_other_settings(output, names, everything, overwrite)
    by_key: dict[str, list[ReceiptName]] = {}
    for name in names:
        by_key.setdefault(name.key, []).append(name)
    sizes = output.folder.sizes(output.files)
    _refuse_to_overwrite_inputs(output, [source for source in sources if source.name in sizes], everything)

    def is_finished(source: Source, name: ReceiptName) -> bool:
        size = sizes.get(source.name)
        if name.fingerprint != output.fingerprint:
            return False
        has_file = size is not None or not writes_files
        if has_file and source.version and name == ReceiptName.of(source, output.fingerprint, size):
            return True
        try:
            receipt = output.receipt(name)
        except WarcfilterError as error:
            if overwrite:
                return False
            raise UsageError(f"{error}; use --overwrite to do its input again") from None
        if is_same_input(source, receipt):
            return not writes_files or (receipt.output is not None and receipt.output.size == size)
        if not overwrite:
            raise UsageError(
                f"{source.shown} is not the {source.name} that {output.folder} already holds; "
                "use --overwrite to replace that, or another output folder"
            )
        return False

    to_do = [s for s in sources if len(by_key.get(s.key, ())) != 1 or not is_finished(s, by_key[s.key][0])]
    output.forget([name for source in to_do for name in by_key.get(source.key, ())])
    output.folder.remove(output.files + source.name for source in to_do if source.key in by_key)
    return to_do


def is_same_input(source: Source, receipt: Receipt) -> bool:
    """A file that was only copied or touched is still the same."""
    if source.is_pipe or source.size not in (None, receipt.input.size):
        return False
    if source.version and source.version == receipt.input_version:
        return True
    with open_source(source) as stream:
        return stream.checksum() == receipt.input.xxh128


def _refuse_other_settings(
    output: Output, names: list[ReceiptName], everything: Sequence[Source], overwrite: bool
) -> None:
    others = [name for name in names if name.fingerprint != output.fingerprint]
    problem = f"{output.folder} holds results of another policy, deny list, site store or index"
    if others and not overwrite:
        raise UsageError(f"{problem}; use --overwrite to replace them, or another output folder")
    keys = {source.key for source in everything} if others else set()
    if left := [name for name in others if name.key not in keys]:
        raise UsageError(
            f"{problem}, and --overwrite would leave {len(left):,} of them (such as {left[0].label}) among the "
            "new ones; name those inputs too, or use another output folder"
        )


def _refuse_to_overwrite_inputs(output: Output, replaced: list[Source], everything: Sequence[Source]) -> None:
    targets = {_inode(output.folder.path(output.files + source.name)) for source in replaced} - {None}
    for source in everything if targets else ():
        if _inode(source.location) in targets:
            raise UsageError(f"{source.shown} is an input, and would be overwritten; use another output folder")


def _inode(location: str) -> object:
    if "://" in location:
        return location
    try:
        status = os.stat(0 if location == "-" else location)
    except OSError:
        return None
    return status.st_dev, status.st_ino
