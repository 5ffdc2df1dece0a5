"""A folder whose files appear only when they are complete."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Self

from warcfilter.errors import WarcfilterError
from warcfilter.storage.locks import locked

_PARTIAL = re.compile(r"\.partial-(\w+)-\w+")


class NewFile:
    """Nobody sees it until `publish`, and leaving the `with` block before then discards it."""

    def __init__(self, folder: "Folder", owner: str) -> None:
        self._folder = folder
        self._partial = folder.partial_path(owner)
        with _writing_to(folder):
            self.file: IO[bytes] = open(self._partial, "xb", buffering=1 << 20)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with suppress(OSError):
            self.file.close()
        with suppress(OSError):
            os.unlink(self._partial)

    def finish(self) -> None:
        """Get the bytes onto the disk, which is where a full one shows."""
        if not self.file.closed:
            self.file.flush()
            os.fsync(self.file.fileno())
            self.file.close()

    def publish(self, name: str) -> None:
        self.finish()
        self._folder.move_in(self._partial, name)


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = os.path.abspath(location)

    is_local = True

    @property
    def identity(self) -> str:
        return os.path.realpath(self.location)

    def __str__(self) -> str:
        return self.location

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def partial_path(self, owner: str) -> str:
        with _writing_to(self):
            os.makedirs(self.location, exist_ok=True)
        return self.path(f".partial-{owner}-{secrets.token_hex(4)}")

    def create(self, owner: str) -> NewFile:
        return NewFile(self, owner)

    def write(self, name: str, data: bytes, owner: str) -> None:
        with self.create(owner) as new:
            new.file.write(data)
            new.publish(name)

    def move_in(self, path: str, name: str) -> None:
        os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        os.replace(path, self.path(name))

    def move(self, old: str, new: str) -> None:
        self.move_in(self.path(old), new)

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.location)

    def remove_tree(self, subfolder: str) -> None:
        shutil.rmtree(self.path(subfolder), ignore_errors=True)

    def open(self, name: str) -> IO[bytes]:
        return open(self.path(name), "rb")

    def sizes(self, subfolder: str) -> dict[str, int]:
        """Every file below a subfolder, by its path from there."""
        root = self.path(subfolder)
        return {name: stat.st_size for name, stat in walk(root)} if os.path.isdir(root) else {}

    def names(self, subfolder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(subfolder)))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(self.path(name))

    def sweep(self, owners: Collection[str]) -> None:
        """Remove what killed runs left. Other owners' files may belong to a shard that is still running."""
        for name in self.names(""):
            if (partial := _PARTIAL.fullmatch(name)) and partial[1] in owners:
                self.remove_tree(name)
                self.remove([name])


def walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """The files below a local folder. Links are followed, and a folder that cannot be listed is an error."""
    pending = [("", frozenset({os.path.realpath(root)}))]
    while pending:
        prefix, above = pending.pop()
        for entry in os.scandir(os.path.join(root, prefix)):
            if not entry.is_dir():
                with suppress(FileNotFoundError):  # Another shard has just moved it.
                    yield prefix + entry.name, entry.stat(follow_symlinks=os.path.exists(entry))
            elif (real := os.path.realpath(entry)) not in above:
                pending.append((f"{prefix}{entry.name}/", above | {real}))


@contextmanager
def _writing_to(folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WarcfilterError(f"cannot write to {folder}: {error.strerror}") from None
