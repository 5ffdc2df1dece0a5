"""A folder, local or remote, whose files appear only when they are complete."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from typing import IO, Self


class NewFile(ABC):
    """Nobody sees it until `publish`, and leaving the `with` block before then discards it."""

    file: IO[bytes]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.discard()

    @abstractmethod
    def finish(self) -> None:
        """Hand over the last bytes, which is where a full disk shows."""

    @abstractmethod
    def publish(self, name: str) -> None: ...
    @abstractmethod
    def discard(self) -> None: ...


class Folder(ABC):
    location: str
    identity: str
    """The same however the folder was named."""
    is_local: bool

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def write(self, name: str, data: bytes, owner: str) -> None:
        with self.create(owner) as new:
            new.file.write(data)
            new.publish(name)

    @abstractmethod
    def create(self, owner: str, name: str | None = None) -> NewFile:
        """`owner` tells `sweep` whose it is. Giving the `name` now lets an upload start at once."""

    @abstractmethod
    def sizes(self, subfolder: str) -> dict[str, int]:
        """Every file below a subfolder, by its path from there."""

    @abstractmethod
    def sweep(self, owners: Collection[str]) -> None:
        """Remove what killed runs left. Other owners' files may belong to a shard that is still running."""

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...
    @abstractmethod
    def exists(self, name: str) -> bool: ...
    @abstractmethod
    def names(self, subfolder: str) -> list[str]: ...
    @abstractmethod
    def move(self, old: str, new: str) -> None: ...
    @abstractmethod
    def remove(self, names: Iterable[str]) -> None: ...
    @abstractmethod
    def remove_tree(self, subfolder: str) -> None: ...
    @abstractmethod
    def locked(self) -> AbstractContextManager[None]: ...
