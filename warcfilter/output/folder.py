"""An output folder while a run writes to it: its claim, and files that appear only when they are complete."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import msgspec

from warcfilter.errors import UsageError
from warcfilter.index.layout import HIDDEN, Layout
from warcfilter.index.receipts import Receipt, ReceiptName
from warcfilter.rules.settings import Settings
from warcfilter.storage.folder import Folder, NewFile
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Sink

PUBLISHING = f"{HIDDEN}/publishing"
"""Here `apply` marks a file as its own until the receipt stands, since users keep other files in that folder."""
_CLAIM = re.compile(r"\.claim-(\w+)_\w+")


class Output:
    def __init__(self, folder: Folder, settings: Settings, *, is_applied: bool = False, has_files: bool = True) -> None:
        self.folder, self.settings, self.has_files = folder, settings, has_files
        self.layout = Layout(folder, is_applied)
        self.fingerprint = settings.fingerprint()

    @contextmanager
    def claimed(self, overwrite: bool) -> Iterator[None]:
        """Keep runs under other rules out. Each run announces itself before it looks, so two cannot both pass."""
        folder, owner = self.folder, f"{self.fingerprint}_{os.urandom(4).hex()}"
        folder.make()
        with folder.locked(f".claim-{owner}.lock"):
            try:
                folder.put(f".claim-{owner}", msgspec.json.encode(self.settings))
                claims = {claim[0]: claim[1] for name in folder.names("") if (claim := _CLAIM.match(name))}
                for name, fingerprint in claims.items():
                    if name != f".claim-{owner}":
                        self._respect(name, fingerprint, overwrite)
                yield
                # Without locks, a killed run's claim looks like a running one's. By now receipts guard the folder.
                folder.remove(() if folder.is_local else claims)
            finally:
                folder.remove([f".claim-{owner}"])

    def _respect(self, claim: str, fingerprint: str, overwrite: bool) -> None:
        folder = self.folder
        with folder.locked(f"{claim}.lock", wait=False) as is_abandoned:
            if is_abandoned or (overwrite and not folder.is_local and fingerprint != self.fingerprint):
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
    def pending(self, source: Source) -> Iterator["PendingOutput"]:
        with ExitStack() as stack:
            name = self.layout.files + source.name
            file = stack.enter_context(self.folder.create(source.key, name)) if self.has_files else None
            part = stack.enter_context(self.folder.create(source.key))
            yield PendingOutput(self, source, file, Sink(file.file) if file else None, part)


@dataclass
class PendingOutput:
    """One input's filtered file and index part, before anybody can see them."""

    output: Output
    source: Source
    file: NewFile | None
    sink: Sink | None
    part: NewFile

    def publish(self, receipt: Receipt) -> None:
        """The part holds the receipt, and goes last, so that it never stands for a file that is not there."""
        folder, layout, source = self.output.folder, self.output.layout, self.source
        name, marks = ReceiptName.of(source, self.output.fingerprint, receipt), []
        self.part.finish()
        if self.file:
            self.file.finish()
            if layout.is_applied:
                marks.append(f"{PUBLISHING}/{source.key}")
                folder.put(marks[0], b"")
            self.file.publish(layout.files + source.name)
        try:
            self.part.publish(f"{layout.index}/{name}{layout.suffix}")
        except BaseException:
            folder.remove([layout.files + source.name] if self.file else [])
            raise
        finally:
            folder.remove(marks)
