"""A folder on disk. A new file is written under a hidden name, and renamed when it is complete."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import IO

from warcfilter.errors import WarcfilterError
from warcfilter.storage.folder import Folder, NewFile
from warcfilter.storage.locks import locked

_PARTIAL = re.compile(r"\.partial-(\w+)-\w+")


class _PartialFile(NewFile):
    def __init__(self, folder: "LocalFolder", name: str) -> None:
        self._folder, self._name = folder, name
        self.file = open(folder.path(name), "xb", buffering=1 << 18)  # noqa: SIM115

    def finish(self) -> None:
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, name: str) -> None:
        self.finish()
        self._folder.move(self._name, name)

    def discard(self) -> None:
        with suppress(OSError):
            self.file.close()
        self._folder.remove([self._name])


class LocalFolder(Folder):
    is_local = True

    def __init__(self, location: str) -> None:
        self.location = os.path.abspath(location)
        self.identity = os.path.realpath(location)

    def __str__(self) -> str:
        return self.location

    def partial_name(self, owner: str) -> str:
        """A new name that `sweep` will recognise."""
        try:
            os.makedirs(self.location, exist_ok=True)
        except OSError as error:
            raise WarcfilterError(f"cannot write to {self}: {error.strerror}") from None
        if not os.access(self.location, os.W_OK):
            raise WarcfilterError(f"cannot write to {self}: no permission, or a read-only disk")
        return f".partial-{owner}-{os.urandom(4).hex()}"

    def create(self, owner: str, name: str | None = None) -> NewFile:
        return _PartialFile(self, self.partial_name(owner))

    def open(self, name: str) -> IO[bytes]:
        return open(self.path(name), "rb")

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def sizes(self, subfolder: str) -> dict[str, int]:
        root = self.path(subfolder)
        return {name: stat.st_size for name, stat in walk(root)} if os.path.isdir(root) else {}

    def names(self, subfolder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(subfolder)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def move(self, old: str, new: str) -> None:
        os.makedirs(os.path.dirname(self.path(new)), exist_ok=True)
        os.replace(self.path(old), self.path(new))

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(self.path(name))

    def remove_tree(self, subfolder: str) -> None:
        shutil.rmtree(self.path(subfolder), ignore_errors=True)

    def sweep(self, owners: Collection[str]) -> None:
        for name in self.names(""):
            if (partial := _PARTIAL.fullmatch(name)) and partial[1] in owners:
                self.remove_tree(name)
                self.remove([name])

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.location)


def walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """The files below a folder, but no hidden ones. Links are followed, and an unreadable folder is an error."""
    pending = [("", frozenset({os.path.realpath(root)}))]
    while pending:
        prefix, above = pending.pop()
        for entry in os.scandir(os.path.join(root, prefix)):
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                with suppress(FileNotFoundError):  # Another shard has just moved it.
                    yield prefix + entry.name, entry.stat(follow_symlinks=entry.is_file())
            elif (real := os.path.realpath(entry)) not in above:
                pending.append((f"{prefix}{entry.name}/", above | {real}))
