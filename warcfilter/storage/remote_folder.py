"""Folders at URLs: any fsspec file system, whose uploads are committed when complete, or an HTTP server.

Knows how each kind of storage lists and uploads, and never what a file holds.
"""

import html
import io
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import IO, Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from warcfilter.errors import UsageError, redact
from warcfilter.patches import abandon_upload
from warcfilter.storage.folder import Folder, NewFile, is_hidden
from warcfilter.storage.locations import filesystem, scheme
from warcfilter.storage.remote_file import RemoteFile
from warcfilter.storage.retries import call_fsspec, naming

_PART_SIZE = 16 << 20
_MAX_DEPTH = 32
_READ_ONLY = {
    "http": "HTTP is only for reading",
    "https": "HTTP is only for reading",
    "hf": "Hugging Face cannot hold a file back until it is complete; write to a folder, and upload that",
}
_WITHOUT_FOLDERS = ("s3", "s3a", "gs", "gcs", "az", "abfs")


class _Upload(NewFile):
    """A file that is uploaded as it is written, and appears when the upload is committed."""

    def __init__(self, folder: RemoteFolder, name: str) -> None:
        self._folder = folder
        self._is_committed = False
        self._upload = folder.call(name, self._open)
        self.file = self._upload

    def _open(self, files: Any, path: str) -> Any:
        if scheme(self._folder.location) not in _WITHOUT_FOLDERS:
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
        return files.open(path, "wb", autocommit=False, block_size=_PART_SIZE)

    def finish(self) -> None:
        self._upload.close()

    def publish(self, name: str) -> None:
        self.finish()
        self._upload.commit()
        self._is_committed = True

    def discard(self) -> None:
        if not self._is_committed:
            abandon_upload(self._upload)


class _Spool(NewFile):
    """A file that waits on this machine, because its name is only known at the end."""

    def __init__(self, folder: RemoteFolder) -> None:
        self._folder = folder
        self.file = tempfile.SpooledTemporaryFile(_PART_SIZE)  # noqa: SIM115

    def finish(self) -> None:
        self.file.flush()

    def publish(self, name: str) -> None:
        def upload() -> None:
            with _Upload(self._folder, name) as new:
                self.file.seek(0)
                shutil.copyfileobj(self.file, new.file, _PART_SIZE)
                new.publish(name)

        call_fsspec(str(self._folder), upload)

    def discard(self) -> None:
        self.file.close()


class RemoteFolder(Folder):
    is_local = False

    def __init__(self, location: str) -> None:
        self.location = self.identity = location.rstrip("/")
        filesystem(location)

    def __str__(self) -> str:
        return redact(self.location)

    def call[Result](self, name: str, action: Callable[[Any, str], Result]) -> Result:
        """Call `action` with the fsspec file system and the path of `name` in it, with retries."""
        files, path = filesystem(self.path(name))
        return call_fsspec(self.path(name), lambda: action(files, path))

    def make(self) -> None:
        if scheme(self.location) in _READ_ONLY:
            raise UsageError(f"cannot write to {self}: {_READ_ONLY[scheme(self.location)]}")

    def write(self, name: str, data: bytes, owner: str) -> None:
        self.make()
        call_fsspec(str(self), partial(Folder.write, self, name, data, owner))

    def create(self, owner: str, name: str | None = None) -> NewFile:
        self.make()
        return _Upload(self, name) if name else _Spool(self)

    def open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(RemoteFile(self.path(name)), 1 << 16)

    def details(self, name: str) -> dict[str, Any] | None:
        """What fsspec knows of a file or subfolder, or None if there is none."""
        try:
            return self.call(name, lambda files, path: files.info(path.rstrip("/")))
        except FileNotFoundError:
            return None

    def exists(self, name: str) -> bool:
        return self.details(name) is not None

    def entries(self, subfolder: str, recursive: bool) -> dict[str, dict[str, Any]]:
        """fsspec's details of each file below a subfolder, by its path from there."""

        def list_files(files: Any, path: str) -> dict[str, dict[str, Any]]:
            root = path.rstrip("/") + "/"
            listing = files.find(path, detail=True).values() if recursive else files.ls(path, detail=True)
            entries = {}
            for info in listing:
                if info["type"] == "file" and info["name"].startswith(root) and not info["name"].endswith("/"):
                    entries[info["name"].removeprefix(root)] = info
            return entries

        try:
            return self.call(subfolder, list_files)
        except FileNotFoundError:
            return {}

    def sizes(self, subfolder: str) -> dict[str, int]:
        return {
            name: info["size"] for name, info in self.entries(subfolder, recursive=True).items() if not is_hidden(name)
        }

    def names(self, subfolder: str) -> list[str]:
        return sorted(self.entries(subfolder, recursive=False))

    def move(self, old: str, new: str) -> None:
        target = filesystem(self.path(new))[1]
        self.call(old, lambda files, path: files.cp_file(path, target))
        self.remove([old])

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.call(name, lambda files, path: files.rm_file(path))

    def remove_tree(self, subfolder: str) -> None:
        self.remove(f"{subfolder}/{name}" for name in self.entries(subfolder, recursive=True))

    def sweep(self, owner: str) -> None:
        """Do nothing, since an upload that was never committed leaves no file."""


class HttpFolder(RemoteFolder):
    """A folder that can only be read, and only be listed if its server makes pages of links for folders."""

    def __init__(self, location: str) -> None:
        self.location = self.identity = location.rstrip("/")

    def path(self, name: str) -> str:
        return f"{self.location}/{quote(name)}"

    def call[Result](self, name: str, action: Callable[[Any, str], Result]) -> Result:
        raise UsageError(f"cannot write to {self}: HTTP is only for reading")

    def details(self, name: str) -> dict[str, Any] | None:
        with suppress(FileNotFoundError), naming(self.path(name)):
            next(RemoteFile(self.path(name)).chunks(0, 1), None)
            return {}
        return None

    def entries(self, subfolder: str, recursive: bool) -> dict[str, dict[str, Any]]:
        """Return the files that the server's page for a subfolder links to, by their paths from there."""
        url = self.path(subfolder).rstrip("/") + "/"
        page = b""
        with suppress(FileNotFoundError), naming(url):
            page = b"".join(RemoteFile(url).chunks(0, None))
        here = urlsplit(url)
        links = re.findall(r"""(?i)<a\s[^>]*?href=["']([^"']+)""", page.decode(errors="replace"))
        entries: dict[str, dict[str, Any]] = {}
        for link in dict.fromkeys(links):
            target = urlsplit(urljoin(url, html.unescape(link)))
            name = unquote(target.path).removeprefix(unquote(here.path))
            if target.hostname != here.hostname or not re.fullmatch(r"[^/]+/?", name):
                continue
            if not name.endswith("/"):
                entries[name] = {"size": None}
            elif recursive and subfolder.count("/") < _MAX_DEPTH:
                below = self.entries(f"{subfolder.rstrip('/')}/{name}".lstrip("/"), recursive)
                for inner_name, details in below.items():
                    entries[name + inner_name] = details
        return entries
