"""Decides, before any work starts, which inputs are finished and whether the rest may go into the folder."""

import os
from collections.abc import Sequence

from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.index.holders import Holder
from warcfilter.jobs.output import Output
from warcfilter.receipts import Receipt, ReceiptName
from warcfilter.storage.locations import scheme
from warcfilter.storage.source import Source, name_key, open_source


class Survey:
    """What a listing of an output folder shows."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.sizes = output.folder.sizes(output.files)
        self.receipts: dict[str, list[tuple[ReceiptName, Holder]]] = {}
        for name, holder in output.receipts():
            self.receipts.setdefault(name.key, []).append((name, holder))
        self.fingerprints = {name.fingerprint for some in self.receipts.values() for name, _ in some}

    def is_finished(self, source: Source, needs_file: bool) -> bool:
        """Raises `UsageError` where doing the input again would replace something else."""
        output, size, receipts = self.output, self.sizes.get(source.name), self.receipts.get(source.key, ())
        if len(receipts) != 1 or receipts[0][0].fingerprint != output.fingerprint:
            return False
        [(name, holder)] = receipts
        if (size is not None or not needs_file) and source.version and name == name.of(source, name.fingerprint, size):
            return True
        try:
            receipt = output.read(holder)
        except WarcfilterError as error:
            raise UsageError(f"{error}; use --overwrite to do its input again") from None
        if not is_same_input(source, receipt):
            raise UsageError(
                f"{source.shown} is not the {source.name} that {output.folder} already holds; "
                "use --overwrite to replace that, or another output folder"
            )
        return not needs_file or (receipt.output is not None and receipt.output.size == size)

    def unfinished(self, sources: Sequence[Source], needs_file: bool, overwrite: bool) -> list[Source]:
        to_do = []
        for source in sources:
            try:
                if self.is_finished(source, needs_file):
                    continue
            except UsageError:
                if not overwrite:
                    raise
            to_do.append(source)
        return to_do


def prepare(
    output: Output, sources: Sequence[Source], everything: Sequence[Source], needs_file: bool, overwrite: bool
) -> list[Source]:
    """The `sources` that need work, with their outdated results removed. `everything` has other shards' too."""
    survey = Survey(output)
    if survey.fingerprints - {output.fingerprint}:
        _refuse_other_settings(survey, everything, overwrite)
    to_do = survey.unfinished(sources, needs_file, overwrite)
    _refuse_second_names(survey, to_do)
    _refuse_to_overwrite_inputs(output, to_do, everything)
    outdated = [source.name for source in to_do if source.key in survey.receipts and source.name in survey.sizes]
    if outdated and not needs_file:
        raise UsageError(f"{output.folder} holds filtered files that a new index would not describe; use `filter`")
    output.forget([receipt for source in to_do for receipt in survey.receipts.get(source.key, ())])
    output.folder.remove(output.files + name for name in outdated)
    return to_do


def is_same_input(source: Source, receipt: Receipt) -> bool:
    """A file that was only copied or touched is still the same."""
    if source.is_pipe or source.size not in (None, receipt.input.size):
        return False
    if source.version and source.version == receipt.input_version:
        return True
    try:
        with open_source(source) as stream:
            stream.peek(1)
            return (
                bool(stream.version() and stream.version() == receipt.input_version)
                or stream.content() == receipt.input
            )
    except FileNotFoundError:
        return True  # A listed input that was deleted once it was done.
    except (OSError, WarcfilterError) as error:
        raise WarcfilterError(f"{source.shown}: {describe(error)}") from None


def _refuse_other_settings(survey: Survey, everything: Sequence[Source], overwrite: bool) -> None:
    problem = f"{survey.output.folder} holds results of another policy, deny list, site store or index"
    if not overwrite:
        raise UsageError(f"{problem}; use --overwrite to replace them, or another output folder")
    keys = {source.key for source in everything}
    others = (name for key, some in survey.receipts.items() if key not in keys for name, _ in some)
    if left := [name for name in others if name.fingerprint != survey.output.fingerprint]:
        raise UsageError(
            f"{problem}, and --overwrite would leave {len(left):,} of them (such as {left[0].label}) among the "
            "new ones; name those inputs too, or use another output folder"
        )


def _refuse_second_names(survey: Survey, to_do: Sequence[Source]) -> None:
    """Naming another folder above a finished input gives it another name, and would put its pages in twice."""
    for source in to_do if survey.receipts else ():
        parts = source.location.split("/")
        for other in {"/".join(parts[start:]) for start in range(1, len(parts))} - {source.name}:
            for name, holder in survey.receipts.get(name_key(other), ()):
                is_alike = name.stamp == name.of(source, "", survey.sizes.get(other)).stamp  # Spares most reading.
                if is_alike and _inode(survey.output.read(holder).location) == _inode(source.shown):
                    raise UsageError(
                        f"{survey.output.folder} already holds {source.shown} as {other}, and would hold it again "
                        f"as {source.name}; name the inputs as before, or use another output folder"
                    )


def _refuse_to_overwrite_inputs(output: Output, replaced: list[Source], everything: Sequence[Source]) -> None:
    targets = {_inode(output.folder.path(output.files + source.name)) for source in replaced} - {None}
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
