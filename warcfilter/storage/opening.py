"""Opens whatever location a user names."""

import os

from warcfilter.storage.folder import Folder
from warcfilter.storage.local_folder import LocalFolder
from warcfilter.storage.locations import normalise, scheme


def open_folder(location: str | os.PathLike[str]) -> Folder:
    if not scheme(text := normalise(location)):
        return LocalFolder(text)
    from warcfilter.storage.remote_folder import RemoteFolder

    return RemoteFolder(text)


def split_file(location: str | os.PathLike[str]) -> tuple[Folder, str]:
    """A file's folder and name."""
    folder, name = os.path.split(normalise(location))
    return open_folder(folder), name
