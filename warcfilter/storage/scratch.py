"""A local folder for what all of a run's workers need, and only one of them should build."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from warcfilter.storage.folder import Folder
from warcfilter.storage.local_folder import LocalFolder
from warcfilter.storage.locks import locked


class Scratch:
    def __init__(self, path: str) -> None:
        self.path = path

    def built(self, name: str, build: Callable[[str], None]) -> str:
        """The path of a file or folder, which `build` makes unless another process has."""
        path = f"{self.path}/{name}"
        if not os.path.isdir(self.path):  # This is another machine, which builds its own.
            os.makedirs(self.path, mode=0o700, exist_ok=True)
            atexit.register(shutil.rmtree, self.path, ignore_errors=True)
        with locked(self.path):
            if not os.path.exists(path):
                shutil.rmtree(f"{path}.partial", ignore_errors=True)
                build(f"{path}.partial")
                os.replace(f"{path}.partial", path)
        return path


@contextmanager
def scratch(beside: Folder | None = None, owner: str = "") -> Iterator[Scratch]:
    """In an output folder where possible: it has room, and the next run sweeps up after a kill."""
    if isinstance(beside, LocalFolder):
        beside.sweep({owner})
        path = beside.path(beside.partial_name(owner))
        os.mkdir(path)
    else:
        path = tempfile.mkdtemp(prefix="warcfilter-")
    try:
        yield Scratch(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)
