"""Decides, before any work starts, which inputs are finished and whether the rest may go into the folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.index.layout import Layout, ReceiptLocation
from warcfilter.index.receipts import Receipt, ReceiptName, label_of, stamp_of
from warcfilter.output.folder import Output
from warcfilter.storage.locations import Source, scheme
from warcfilter.storage.opening import open_source
from warcfilter.storage.streams import Content, Stream


class Survey:
    """What a listing of an output folder shows."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.sizes = layout, layout.data.sizes(layout.files)
        self.receipts: dict[str, list[ReceiptLocation]] = {}
        self.superseded: list[ReceiptName] = []
        """The compacted receipts of inputs that have been done again since."""
        for found in layout.receipts():
            if not found.file and found.name.key in self.receipts:
                self.superseded.append(found.name)
            else:
                self.receipts.setdefault(found.name.key, []).append(found)

    def unfinished(
        self, sources: Sequence[Source], fingerprint: str, needs_file: bool, overwrite: bool
    ) -> list[Source]:
        """Raises `UsageError` where doing an input again would replace something else, unless that is allowed."""
        to_do = []
        for source in sources:
            fingerprints = [found.name.fingerprint for found in self.receipts.get(source.key, ())]
            try:
                if fingerprints == [fingerprint] and self._is_finished(source, needs_file):
                    continue
            except UsageError:
                if not overwrite:
                    raise
            to_do.append(source)
        return to_do

    def _is_finished(self, source: Source, needs_file: bool) -> bool:
        [found], size = self.receipts[source.key], self.sizes.get(source.name)
        if (size is not None or not needs_file) and source.version and found.name.stamp == stamp_of(source, size):
            return True
        try:
            receipt = found.read()
        except WarcfilterError as error:
            raise UsageError(f"{error}; use --overwrite to do its input again") from None
        if not _is_same_input(source, receipt):
            raise UsageError(
                f"{source.shown} is not the {source.name} that {self.layout.folder} already holds; "
                "use --overwrite to replace that, or another output folder"
            )
        if receipt.is_left_out:
            return size is None
        return not needs_file or (receipt.output is not None and receipt.output.size == size)


def plan(
    output: Output, share: Sequence[Source], everything: Sequence[Source], overwrite: bool
) -> tuple[Survey, list[Source]]:
    """What the folder holds, and the inputs of this `share` that need work. `everything` has other shards' too."""
    folder = output.folder
    if folder.exists(output.layout.plan):
        with folder.locked():
            output.layout.carry_out_plan()
    layout = output.layout.listed_again()
    if problem := layout.missing_files():
        raise UsageError(f"{folder} {problem}")
    survey, keys = Survey(layout), {source.key for source in everything}
    _refuse_other_rules(survey, output, keys, overwrite)
    # A pipe's file is never there, so a finished input runs again for its records.
    to_do = survey.unfinished(share, output.fingerprint, output.destination != "nowhere", overwrite)
    _refuse_second_names(survey, to_do, keys)
    _refuse_to_overwrite_inputs(layout, to_do if output.destination == "files" else [], everything)
    refuse_to_replace(output, survey, to_do, overwrite)
    return survey, to_do


def refuse_to_replace(output: Output, survey: Survey, to_do: Sequence[Source], overwrite: bool) -> None:
    for source in (source for source in to_do if source.name in survey.sizes):
        receipts = survey.receipts.get(source.key, ())
        if output.destination != "files":
            if receipts:
                raise UsageError(
                    f"{output.folder} holds filtered files that a new index would not describe; use `filter`"
                )
        elif not (overwrite or output.folder.exists(output.mark_of(source))):
            _refuse_unless_ours(survey, source)


def _refuse_unless_ours(survey: Survey, source: Source) -> None:
    name = survey.layout.files + source.name
    written = {found.read().output for found in survey.receipts.get(source.key, ())} - {None}
    if written:
        with survey.layout.data.open(name) as file:
            if Stream(file.read).content() in written:
                return
    problem = "has been changed since warcfilter wrote it" if written else "warcfilter did not write"
    raise UsageError(
        f"{survey.layout.data} already has a {name} that {problem}; "
        "use --overwrite to replace it, or another output folder"
    )


def _is_same_input(source: Source, receipt: Receipt) -> bool:
    """A file that was only copied or touched is still the same."""
    if source.is_pipe or source.size not in (None, receipt.input.size):
        return False
    if source.version and source.version == receipt.input_version:
        return True
    try:
        with open_source(source) as stream:
            stream.peek(1)
            if stream.version() and stream.version() == receipt.input_version:
                return True
            return bool(receipt.input.xxh128) and stream.content() == receipt.input
    except FileNotFoundError:
        return True  # A listed input that was deleted once it was done.
    except (OSError, WarcfilterError) as error:
        raise WarcfilterError(f"{source.shown}: {describe(error)}") from None


def _refuse_other_rules(survey: Survey, output: Output, keys: set[str], overwrite: bool) -> None:
    receipts = (found for some in survey.receipts.values() for found in some)
    if not (others := [found for found in receipts if found.name.fingerprint != output.fingerprint]):
        return
    problem = f"{output.folder} holds results of other rules"
    with suppress(WarcfilterError):
        problem = f"{output.folder} holds results of {others[0].read().settings.differences(output.settings)}"
    if not overwrite:
        raise UsageError(f"{problem}; use --overwrite to replace them, or another output folder")
    if left := [found.name.label for found in others if found.name.key not in keys]:
        raise UsageError(
            f"{problem}, and --overwrite would leave {len(left):,} of them (such as {left[0]}) among the "
            "new ones; name those inputs too, or use another output folder"
        )


def _refuse_second_names(survey: Survey, to_do: Sequence[Source], keys: set[str]) -> None:
    """A finished input that was moved, copied or found from another folder would put its pages in twice."""
    alike: dict[str, list[ReceiptLocation]] = {}
    for found in (found for key, some in survey.receipts.items() if key not in keys for found in some):
        alike.setdefault(found.name.size, []).append(found)
        alike.setdefault(found.name.label, []).append(found)

    @cache
    def held(likeness: str) -> dict[object, str]:
        receipts = [receipt for found in alike.get(likeness, ()) if (receipt := found.read()).counts.captures]
        return {mark: each.name for each in receipts for mark in (each.input, (each.location, each.input_version))}

    for source in to_do if alike else ():
        known = held(label_of(source.name) if source.size is None else f"{source.size:x}")
        if source.is_pipe or not known:
            continue
        other = known.get((source.shown, source.version)) or (source.size and known.get(_content(source)))
        if other:
            raise UsageError(
                f"{survey.layout.folder} already holds {source.shown} as {other}, and would hold it again "
                f"as {source.name}; name the inputs as before, or use another output folder"
            )


def _content(source: Source) -> Content | None:
    with suppress(OSError, WarcfilterError), open_source(source) as stream:  # It fails when its turn comes.
        return stream.content()
    return None


def _refuse_to_overwrite_inputs(layout: Layout, replaced: list[Source], everything: Sequence[Source]) -> None:
    targets = {_inode(layout.data.path(layout.files + source.name)) for source in replaced} - {None}
    for source in everything if targets else ():
        if _inode(source.location) in targets:
            raise UsageError(f"{source.shown} is an input, and would be overwritten; use another output folder")


def _inode(location: str) -> object:
    if scheme(location):
        return location
    try:
        status = os.stat(0 if location == "-" else location)
    except OSError:
        return None
    return status.st_dev, status.st_ino
