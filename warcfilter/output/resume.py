"""Decides, before any work starts, which inputs are finished and whether the rest may go into the folder.

It knows receipts, names, sizes and checksums, and nothing of what is in a file.

There is no journal. An input's receipt lies in its index part, which is published last, so an input that a killed run
was working on has no new receipt, and is simply done again. The part's name holds the input's key, the fingerprint of
the rules, and a stamp of the input's version and the output's size. An input is finished if all of these hold:

1. It has exactly one receipt, with this run's fingerprint. Two mean that a run died while it replaced one.
2. It is the input that the receipt describes.
3. Its output, if the run needs one, has the receipt's size, or is absent because it lost every row.

A matching stamp proves the last two from a listing alone, so that resuming usually opens no file. Otherwise the
receipt is read, and if the input's version has changed, its checksum decides.

`plan` raises `UsageError`, in this order, where going on would lose or double something:

    The folder holds                                     --overwrite
    an index that lacks some of its files                does not help
    results of other rules                               replaces them, if all their inputs are named
    a damaged receipt, or another input of that name     replaces it
    this input under another name                        does not help
    an input in the place of an output                   does not help
    filtered files, and this run writes only an index    does not help
    an output that we did not write, or that was edited  replaces it

A run may die between publishing an output and its receipt. The mark that it leaves shows that this output is ours.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain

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
        self.layout = layout
        self.sizes = layout.data.sizes(layout.files)
        """The size of each output, by its name."""
        self.receipts: dict[str, list[ReceiptLocation]] = {}
        """The receipts of each input, by its key."""
        self.superseded: list[ReceiptName] = []
        """The compacted receipts of inputs that have been done again since."""
        for location in layout.receipts():
            if not location.file and location.name.key in self.receipts:
                self.superseded.append(location.name)
            else:
                self.receipts.setdefault(location.name.key, []).append(location)

    def unfinished(
        self, sources: Sequence[Source], fingerprint: str, needs_file: bool, overwrite: bool
    ) -> list[Source]:
        """Give the inputs that need work.

        Without `overwrite`, raises `UsageError` if a receipt is damaged, or is that of another input of the same name.
        """
        to_do = []
        for source in sources:
            fingerprints = [location.name.fingerprint for location in self.receipts.get(source.key, ())]
            try:
                if fingerprints == [fingerprint] and self._is_finished(source, needs_file):
                    continue
            except UsageError:
                if not overwrite:
                    raise
            to_do.append(source)
        return to_do

    def _is_finished(self, source: Source, needs_file: bool) -> bool:
        [location] = self.receipts[source.key]
        size = self.sizes.get(source.name)
        lacks_file = needs_file and size is None
        if not lacks_file and source.version and location.name.stamp == stamp_of(source, size):
            return True
        try:
            receipt = location.read()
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
    """Give what the folder holds, and the inputs of this `share` that need work. `everything` is of all shards."""
    folder = output.folder
    if folder.exists(output.layout.plan):  # A compaction has not got to its end.
        with folder.locked():
            output.layout.carry_out_plan()
    layout = output.layout.listed_again()
    problem = layout.missing_files()
    if problem:
        raise UsageError(f"{folder} {problem}")
    survey = Survey(layout)
    keys = {source.key for source in everything}
    _refuse_other_rules(survey, output, keys, overwrite)
    # A pipe's file is never there, so a finished input runs again for its records.
    needs_file = output.destination != "nowhere"
    to_do = survey.unfinished(share, output.fingerprint, needs_file, overwrite)
    _refuse_second_names(survey, to_do, keys)
    if output.destination == "files":
        _refuse_to_overwrite_inputs(layout, to_do, everything)
    refuse_to_replace(output, survey, to_do, overwrite)
    return survey, to_do


def refuse_to_replace(output: Output, survey: Survey, to_do: Sequence[Source], overwrite: bool) -> None:
    """Raise `UsageError` if doing these inputs would replace a file that is not ours, or leave one undescribed."""
    for source in to_do:
        if source.name not in survey.sizes:
            continue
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
    written = {location.read().output for location in survey.receipts.get(source.key, ())} - {None}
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
    """Tell whether an input is the one that a receipt describes. A file that was only copied or touched still is."""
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
    """Refuse to mix results of different rules in one folder. `keys` are those of all the named inputs."""
    locations = chain.from_iterable(survey.receipts.values())
    others = [location for location in locations if location.name.fingerprint != output.fingerprint]
    if not others:
        return
    problem = f"{output.folder} holds results of other rules"
    with suppress(WarcfilterError):
        problem = f"{output.folder} holds results of {others[0].read().settings.differences(output.settings)}"
    if not overwrite:
        raise UsageError(f"{problem}; use --overwrite to replace them, or another output folder")
    left = [location.name.label for location in others if location.name.key not in keys]
    if left:
        raise UsageError(
            f"{problem}, and --overwrite would leave {len(left):,} of them (such as {left[0]}) among the "
            "new ones; name those inputs too, or use another output folder"
        )


def _refuse_second_names(survey: Survey, to_do: Sequence[Source], keys: set[str]) -> None:
    """Refuse an input that the folder holds under another name, since its pages would be in twice.

    That happens when a finished input is moved, copied or found from another folder. Only the receipts of inputs that
    this run does not name are read, and of those only the ones with its size, or with its label if that is unknown.
    """
    by_size_or_label: dict[str, list[ReceiptLocation]] = {}
    for key, locations in survey.receipts.items():
        if key not in keys:
            for location in locations:
                by_size_or_label.setdefault(location.name.size, []).append(location)
                by_size_or_label.setdefault(location.name.label, []).append(location)
    if not by_size_or_label:
        return

    @cache
    def names_held(size_or_label: str) -> dict[object, str]:
        """Give the names of such inputs, each under its content, and under its location and version."""
        names: dict[object, str] = {}
        for location in by_size_or_label.get(size_or_label, ()):
            receipt = location.read()
            if receipt.counts.captures:
                names[receipt.input] = receipt.name
                names[receipt.location, receipt.input_version] = receipt.name
        return names

    for source in to_do:
        names = names_held(label_of(source.name) if source.size is None else f"{source.size:x}")
        if source.is_pipe or not names:
            continue
        other_name = names.get((source.shown, source.version))
        if not other_name and source.size:
            other_name = names.get(_content(source))
        if other_name:
            raise UsageError(
                f"{survey.layout.folder} already holds {source.shown} as {other_name}, and would hold it again "
                f"as {source.name}; name the inputs as before, or use another output folder"
            )


def _content(source: Source) -> Content | None:
    with suppress(OSError, WarcfilterError), open_source(source) as stream:  # It fails when its turn comes.
        return stream.content()
    return None


def _refuse_to_overwrite_inputs(layout: Layout, replaced: list[Source], everything: Sequence[Source]) -> None:
    targets = {_inode(layout.data.path(layout.files + source.name)) for source in replaced} - {None}
    if not targets:
        return
    for source in everything:
        if _inode(source.location) in targets:
            raise UsageError(f"{source.shown} is an input, and would be overwritten; use another output folder")


def _inode(location: str) -> str | tuple[int, int] | None:
    """Give a value that is equal for all names of one file, or None if a local file is not there."""
    if scheme(location):
        return location
    try:
        status = os.stat(0 if location == "-" else location)  # 0 is standard input, which may be a file.
    except OSError:
        return None
    return status.st_dev, status.st_ino
