"""Claims an output folder for a run, and publishes files in it once they are complete. Knows nothing of their content.

A claim is a file that holds a run's settings. Runs under the same rules, such as shards, may share a folder. A run
holds a lock beside its claim, so a claim whose lock is free was left by a killed run, and is cleared away.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

import msgspec

from warcfilter.errors import UsageError
from warcfilter.index.layout import Layout
from warcfilter.index.receipts import Receipt, ReceiptName
from warcfilter.rules.settings import Settings
from warcfilter.storage.folder import NewFile
from warcfilter.storage.locations import Source, name_key
from warcfilter.storage.streams import Sink

Destination = Literal["files", "pipe", "nowhere"]
"""Where the kept records or rows go."""
_CLAIM = re.compile(r"\.claim-(?P<owner>(?P<fingerprint>\w+)_\w+)")


class Output:
    """Where one run writes, and under which settings."""

    def __init__(self, layout: Layout, settings: Settings, share: Sequence[Source], destination: Destination) -> None:
        """`share` are the inputs of this run."""
        self.layout = layout
        self.folder = layout.folder
        self.settings = settings
        self.destination = destination
        self.fingerprint = settings.fingerprint()
        self.owner = f"{self.fingerprint}_{name_key(' '.join(sorted(source.key for source in share)))}"
        """The name of this run. The same command always has the same, so a second start waits for the first."""

    def mark_of(self, source: Source) -> str:
        """Name the file which says that an input's output is ours, until its receipt stands."""
        return f".publishing-{source.key}"

    @contextmanager
    def claimed(self, overwrite: bool) -> Iterator[None]:
        """Keep runs under other rules out. Each run announces itself before it looks, so two cannot both pass."""
        folder = self.folder
        our_claim = f".claim-{self.owner}"
        self.layout.data.make()
        folder.make()
        with folder.locked(
            f"{our_claim}.lock", busy=f"The same command is already writing to {folder}. Waiting for it."
        ):
            try:
                self._sweep(self.owner)
                folder.put(our_claim, msgspec.json.encode(self.settings))
                claims = {claim[0]: claim for name in folder.names("") if (claim := _CLAIM.match(name))}
                for name in claims.keys() - {our_claim}:
                    self._respect(name, claims[name]["owner"], claims[name]["fingerprint"], overwrite=overwrite)
                yield
                # Without locks, a killed run's claim looks like a running one's. By now receipts guard the folder.
                folder.remove(() if folder.is_local else claims)
            finally:
                self._sweep(self.owner)
                folder.remove([our_claim])

    def _sweep(self, owner: str) -> None:
        """Delete the unpublished files of a run."""
        for folder in {self.folder, self.layout.data}:
            folder.sweep(owner)

    def _respect(self, claim: str, owner: str, fingerprint: str, *, overwrite: bool) -> None:
        """Clear another run's claim away if it is abandoned, and raise `UsageError` if it is live under other rules."""
        folder = self.folder
        with folder.locked(f"{claim}.lock", wait=False) as is_abandoned:
            if is_abandoned or (overwrite and not folder.is_local and fingerprint != self.fingerprint):
                self._sweep(owner)
                folder.remove([claim])
                return
        if fingerprint != self.fingerprint:
            with suppress(FileNotFoundError, msgspec.DecodeError):  # It has just ended, or has yet to see our claim.
                theirs = msgspec.json.decode(folder.read(claim), type=Settings)
                raise UsageError(
                    f"another run is writing to {folder}, with {theirs.differences(self.settings)}; wait for it, or "
                    f"use another output folder{'' if folder.is_local else '; if it was killed, use --overwrite'}"
                )

    @contextmanager
    def pending(self, source: Source, with_sha256: bool) -> Iterator[PendingOutput]:
        """Open one input's filtered file and index part. They vanish unless they are published."""
        with ExitStack() as stack:
            file = None
            if self.destination == "files":
                file = stack.enter_context(self.layout.data.create(self.owner, self.layout.files + source.name))
            part = stack.enter_context(self.folder.create(self.owner))
            sink = None
            if file:
                sink = Sink(file.file, with_sha256=with_sha256)
            elif self.destination == "pipe":
                sink = Sink(sys.stdout.buffer, flushes=True)
            yield PendingOutput(self, source, file, sink, part)

    def part_of(self, source: Source, receipt: Receipt) -> str:
        return f"{self.layout.index}/{ReceiptName.of(source, self.fingerprint, receipt)}{self.layout.suffix}"


@dataclass
class PendingOutput:
    """One input's filtered file and index part, before anybody can see them."""

    output: Output
    source: Source
    file: NewFile | None
    sink: Sink | None
    part: NewFile

    def publish(self, receipt: Receipt) -> None:
        """Publish the file and then the part, so that the receipt in the part never stands for a missing file."""
        output = self.output
        marks = [self.output.mark_of(self.source)] if self.file else []
        self.part.finish()
        if receipt.is_left_out:
            output.layout.data.remove([output.layout.files + self.source.name])
        elif self.file:
            self.file.finish()
            output.folder.put(marks[0], b"")
            self.file.publish(output.layout.files + self.source.name)
        self.part.publish(output.part_of(self.source, receipt))
        output.folder.remove(marks)
