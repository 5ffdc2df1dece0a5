"""A folder whose files appear only when they are complete, and its form on a local disk.

Knows names, bytes and locks, and never what a file holds. A local file is written under a hidden name that tells its
owner, and renamed when it is complete. So a killed run leaves only hidden files, which `sweep` removes.
"""

import errno
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Self

from warcfilter.errors import WarcfilterError, notify

_PARTIAL = re.compile(r"\.partial-(\w+)-\w+")


class NewFile(ABC):
    """A file that nobody sees until `publish`. Leaving the `with` block before then discards it."""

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
    """A local or remote folder. The names of its files are paths from it, with `/` between the parts."""

    location: str
    identity: str
    """A text that is the same however the folder was named."""
    is_local: bool

    def path(self, name: str) -> str:
        return f"{self.location}/{name}"

    def make(self) -> None:  # noqa: B027
        """Create it, where the storage has folders, and fail if it cannot be written to."""

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, data: bytes, owner: str) -> None:
        with self.create(owner, name) as new:
            new.file.write(data)
            new.publish(name)

    def put(self, name: str, data: bytes) -> None:
        """Write a small file that need not outlast a crash, and may be seen before it is whole."""
        self.write(name, data, "")

    @abstractmethod
    def create(self, owner: str, name: str | None = None) -> NewFile:
        """Start a new file. `owner` tells `sweep` whose it is. Giving the `name` now lets an upload start at once."""

    @abstractmethod
    def sizes(self, subfolder: str) -> dict[str, int]:
        """The size of every file below a subfolder, by its path from there. Hidden files are left out."""

    @abstractmethod
    def sweep(self, owner: str) -> None:
        """Remove the unfinished files of a run that is over."""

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

    def locked(self, name: str = ".lock", wait: bool = True, busy: str = "") -> AbstractContextManager[bool]:
        """Take turns with other processes, where the storage has locks. Gives whether the lock was taken."""
        return nullcontext(False)


class _PartialFile(NewFile):
    def __init__(self, folder: LocalFolder, name: str) -> None:
        self._folder = folder
        self._name = name
        self.file = open(folder.path(name), "xb+", buffering=1 << 18)  # noqa: SIM115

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

    def make(self) -> None:
        try:
            os.makedirs(self.location, exist_ok=True)
        except OSError as error:
            raise WarcfilterError(f"cannot write to {self}: {error.strerror}") from None
        if not os.access(self.location, os.W_OK):
            raise WarcfilterError(f"cannot write to {self}: no permission, or a read-only disk")

    def partial_name(self, owner: str) -> str:
        """A new name that `sweep` will recognise."""
        self.make()
        return f".partial-{owner}-{os.urandom(4).hex()}"

    def create(self, owner: str, name: str | None = None) -> NewFile:
        return _PartialFile(self, self.partial_name(owner))

    def put(self, name: str, data: bytes) -> None:
        os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
        with open(self.path(name), "wb") as file:
            file.write(data)

    def open(self, name: str) -> IO[bytes]:
        return open(self.path(name), "rb")

    def exists(self, name: str) -> bool:
        return os.path.exists(self.path(name))

    def sizes(self, subfolder: str) -> dict[str, int]:
        root = self.path(subfolder)
        if not os.path.isdir(root):
            return {}
        return {name: status.st_size for name, status in walk(root)}

    def names(self, subfolder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path(subfolder)))
        except FileNotFoundError, NotADirectoryError:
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

    def sweep(self, owner: str) -> None:
        for name in self.names(""):
            partial = _PARTIAL.fullmatch(name)
            if partial and partial[1] == owner:
                self.remove_tree(name)
                self.remove([name])

    def locked(self, name: str = ".lock", wait: bool = True, busy: str = "") -> AbstractContextManager[bool]:
        return locked(self.path(name), wait, busy)


@contextmanager
def locked(path: str, wait: bool = True, busy: str = "") -> Iterator[bool]:
    """Hold a lock between processes, and give whether it was taken. Its file exists only while it is held.

    If another process holds it and `busy` is given, the user is told that message, and this waits.
    """
    import filelock

    # Without flock, the library would use marker files, and wait for ever for that of another host's killed run.
    lock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(blocking=wait and not busy)
    except filelock.Timeout:
        if busy:
            notify(busy)
            lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
        raise WarcfilterError(f"the disk of {path} has no file locks; mount it with flock, or use another") from None
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(FileNotFoundError):
                os.unlink(path)  # Whoever waits for it sees that it is gone, and makes a new one.
            lock.release()


def is_hidden(name: str) -> bool:
    """Whether any part of a path starts with a dot."""
    return "/." in f"/{name}"


def walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """The files below a folder, but no hidden ones. Links are followed, and an unreadable folder is an error."""
    pending = [("", frozenset({os.path.realpath(root)}))]
    while pending:
        prefix, ancestors = pending.pop()  # Their real paths tell a link that leads in a circle.
        for entry in os.scandir(os.path.join(root, prefix)):
            if entry.name.startswith("."):
                continue
            if not entry.is_dir():
                with suppress(FileNotFoundError):  # Another shard has just moved it.
                    yield prefix + entry.name, entry.stat(follow_symlinks=entry.is_file())
            else:
                real_path = os.path.realpath(entry)
                if real_path not in ancestors:
                    pending.append((f"{prefix}{entry.name}/", ancestors | {real_path}))
