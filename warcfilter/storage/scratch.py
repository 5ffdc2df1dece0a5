"""Local folders for what all of a run's workers need, and only one should build: its scratch, and the user's cache.

Knows paths and locks. The caller passes in the function that builds an entry.
"""

import atexit
import glob
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from warcfilter.errors import notify
from warcfilter.storage.folder import Folder, LocalFolder, locked, walk
from warcfilter.storage.locations import Location, name_key

_MOST_CACHED = 10 * 10**9
_WORTH_TELLING = 100 * 10**6
_SECONDS_IN_USE = 24 * 3600
_SEAL = ".seal"
_HASH = "[0-9a-f]" * 16


class _CacheEntry(NamedTuple):
    last_used: float
    size: int
    path: str


class Scratch:
    """A folder that lasts for one run."""

    def __init__(self, path: str) -> None:
        self.path = path

    def built(self, name: str, build: Callable[[str], None]) -> str:
        """The path of a file or folder, which `build` makes unless another process has."""
        path = f"{self.path}/{name}"
        if os.path.exists(path):
            return path
        if not os.path.isdir(self.path):  # This is another machine, which builds its own.
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            atexit.register(shutil.rmtree, self.path, ignore_errors=True)
        with locked(f"{path}.lock"):
            if not os.path.exists(path):
                shutil.rmtree(f"{path}.partial", ignore_errors=True)
                build(f"{path}.partial")
                os.replace(f"{path}.partial", path)
        return path


class Cache(Scratch):
    """A folder that outlasts the run.

    It changes no result: an entry is named by its content, and is built again if anything has touched it.
    """

    def __init__(self, folder: Location | None = None) -> None:
        super().__init__(os.path.abspath(os.path.expanduser(folder)) if folder else "")

    @property
    def root(self) -> str:
        """The cache's folder: the one that the user named, or else this machine's usual one."""
        usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "warcfilter")
        return self.path or _writable(os.path.abspath(os.path.expanduser(usual)))

    def entry(self, name: str, place: str = "") -> str:
        return f"{self.root}/{name_key(place or name)}/{name_key(name)}"

    def built(self, name: str, build: Callable[[str], None], place: str = "", is_small: bool = False) -> str:
        """Return the path of a folder, which `build` makes unless the cache holds it untouched.

        A new folder replaces any that was made from earlier content of the same `place`. Unless it `is_small`, the
        cache is then tidied.
        """
        entry = self.entry(name, place)
        os.makedirs(self.root, exist_ok=True)
        with locked(f"{os.path.dirname(entry)}.lock"):
            if is_sealed(entry):
                os.utime(f"{entry}/{_SEAL}")
                return entry
            shutil.rmtree(os.path.dirname(entry), ignore_errors=True)
            build(entry)
            Path(entry, _SEAL).write_bytes(_seal_of(entry))
        size = 0 if is_small else self.tidy()
        if size >= _WORTH_TELLING:
            notify(f"The cache in {self.root} holds {size / 1e6:,.0f} MB. Deleting it changes no result.")
        return entry

    def tidy(self) -> int:
        """Remove the entries that were used longest ago until the rest fit, and give their size."""
        entries = []
        for path in glob.iglob(f"{glob.escape(self.root)}/{_HASH}/{_HASH}"):
            with suppress(OSError):  # Another run has just replaced it.
                files = [file.stat() for file in os.scandir(path)]
                last_used = max((file.st_mtime for file in files), default=0)
                size = sum(file.st_size for file in files)
                entries.append(_CacheEntry(last_used, size, path))
        total = sum(entry.size for entry in entries)
        for entry in sorted(entries):
            if total > _MOST_CACHED and entry.last_used < time.time() - _SECONDS_IN_USE:
                shutil.rmtree(os.path.dirname(entry.path), ignore_errors=True)
                total -= entry.size
        return total


def is_sealed(entry: str) -> bool:
    """Whether a cache entry is complete, and untouched since it was built."""
    with suppress(OSError):
        return Path(entry, _SEAL).read_bytes() == _seal_of(entry)
    return False


def _seal_of(entry: str) -> bytes:
    """Return the names, sizes and ctimes of an entry's files.

    No program can write to a file without changing its ctime, so this spares reading gigabytes again.
    """
    return str(sorted((name, file.st_size, file.st_ctime_ns) for name, file in walk(entry))).encode()


@cache
def _writable(root: str) -> str:
    """Return `root` if it can be written to, or else a temporary folder."""
    with suppress(OSError):
        os.makedirs(root, exist_ok=True)
        if os.access(root, os.W_OK):
            return root
    notify(f"Cannot write to the cache in {root}, so nothing is kept for later runs; XDG_CACHE_HOME names another.")
    temporary = tempfile.mkdtemp(prefix="warcfilter-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return temporary


@contextmanager
def scratch(beside: Folder | None = None, owner: str = "") -> Iterator[Scratch]:
    """Make a scratch folder, and remove it afterwards.

    It goes in the output folder where that is local: there is room, and the next run sweeps up after a kill.
    """
    if isinstance(beside, LocalFolder):
        path = beside.path(beside.partial_name(owner))
        os.mkdir(path)
    else:
        path = tempfile.mkdtemp(prefix="warcfilter-")
    try:
        yield Scratch(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
