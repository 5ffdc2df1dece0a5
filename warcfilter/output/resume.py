"""Decides, before any work starts, which inputs are finished and whether the rest may go into the folder."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.index.layout import Layout, ReceiptLocation
from warcfilter.index.receipts import Receipt, label_of, stamp_of
from warcfilter.output.folder import PUBLISHING, Output
from warcfilter.storage.locations import Source, scheme
from warcfilter.storage.opening import open_source
from warcfilter.storage.streams import Content

IsUnaffected = Callable[[Source, ReceiptLocation], bool]


class Survey:
    """What a listing of an output folder shows."""

    def __init__(self, layout: Layout, is_unaffected: IsUnaffected | None = None) -> None:
        self.layout, self._is_unaffected = layout, is_unaffected
        self.sizes = layout.folder.sizes(layout.files)
        self.receipts: dict[str, list[ReceiptLocation]] = {}
        for found in layout.receipts():
            self.receipts.setdefault(found.name.key, []).append(found)

    def unfinished(
        self, sources: Sequence[Source], fingerprint: str, needs_file: bool, overwrite: bool
    ) -> list[Source]:
        """Raises `UsageError` where doing an input again would replace something else, unless that is allowed."""
        to_do = []
        for source in sources:
            fingerprints = [found.name.fingerprint for found in self.receipts.get(source.key, ())]
            try:
                if (
                    fingerprints == [fingerprint]
                    and self._is_finished(source, needs_file)
                    and not self.is_outdated(source)
                ):
                    continue
            except UsageError:
                if not overwrite:
                    raise
            to_do.append(source)
        return to_do

    def is_outdated(self, source: Source) -> bool:
        """Whether other site files have come with a finished input since, and they change some row."""
        return any(
            source.context not in ("", found.name.context)
            and not (self._is_unaffected and self._is_unaffected(source, found))
            for found in self.receipts.get(source.key, ())
        )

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
        return not needs_file or (receipt.output is not None and receipt.output.size == size)


def prepare(
    output: Output,
    sources: Sequence[Source],
    everything: Sequence[Source],
    needs_file: bool,
    overwrite: bool,
    is_unaffected: IsUnaffected | None,
) -> list[Source]:
    """The `sources` that need work, with their outdated results removed. `everything` has other shards' too."""
    layout, folder = output.layout.listed_again(), output.folder
    if problem := layout.missing_files():
        raise UsageError(f"{folder} {problem}")
    survey, keys = Survey(layout, is_unaffected), {source.key for source in everything}
    _refuse_other_rules(survey, output, keys, overwrite)
    to_do = survey.unfinished(sources, output.fingerprint, needs_file, overwrite)
    _refuse_second_names(survey, to_do, keys)
    _refuse_to_overwrite_inputs(layout, to_do if output.has_files else [], everything)
    present = [source for source in to_do if source.name in survey.sizes]
    outdated = [source.name for source in present if source.key in survey.receipts]
    if outdated and not needs_file:
        raise UsageError(f"{folder} holds filtered files that a new index would not describe; use `filter`")
    if layout.is_applied and not overwrite:
        ours = {*survey.receipts, *folder.names(PUBLISHING)}
        if foreign := [source.name for source in present if source.key not in ours]:
            raise UsageError(
                f"{folder} already has a {foreign[0]} that `apply` did not write; "
                "use --overwrite to replace it, or another output folder"
            )
    folder.remove(layout.files + name for name in outdated)
    _forget(layout, [found for source in to_do for found in survey.receipts.get(source.key, ())])
    return to_do


def _forget(layout: Layout, receipts: list[ReceiptLocation]) -> None:
    if layout.folder.exists(layout.plan):
        with layout.folder.locked():
            layout.carry_out_plan()
    layout.folder.remove(found.file.name for found in receipts if found.file)
    if compacted := [found.name for found in receipts if not found.file]:
        from warcfilter.index.compact import compact_without

        compact_without(layout, compacted)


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
    targets = {_inode(layout.folder.path(layout.files + source.name)) for source in replaced} - {None}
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
