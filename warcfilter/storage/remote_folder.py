"""A folder at an fsspec URL. An upload is only committed when it is complete."""

import io
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import IO, Any, TypeVar
from urllib.parse import quote, unquote

from warcfilter.errors import redact
from warcfilter.storage.folder import Folder, NewFile
from warcfilter.storage.locations import filesystem, is_http, scheme
from warcfilter.storage.remote_file import RemoteFile
from warcfilter.storage.retries import patiently

Result = TypeVar("Result")
_PART_SIZE = 16 << 20
_WITHOUT_FOLDERS = ("s3", "s3a", "gs", "gcs", "az", "abfs")


class _Upload(NewFile):
    def __init__(self, folder: "RemoteFolder", name: str) -> None:
        self._folder, self._is_committed = folder, False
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
            with suppress(Exception):
                self._upload.discard()
                self._upload.closed = True  # Or collecting it would upload the rest.


class _Spool(NewFile):
    """For a file whose name is only known at the end."""

    def __init__(self, folder: "RemoteFolder") -> None:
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

        patiently(str(self._folder), upload)

    def discard(self) -> None:
        self.file.close()


class RemoteFolder(Folder):
    is_local = False

    def __init__(self, location: str) -> None:
        self.location = self.identity = location.rstrip("/")
        filesystem(location)

    def __str__(self) -> str:
        return redact(self.location)

    def path(self, name: str) -> str:
        return f"{self.location}/{quote(name) if is_http(self.location) else name}"

    def call(self, name: str, action: Callable[[Any, str], Result]) -> Result:
        files, path = filesystem(self.path(name))
        return patiently(self.path(name), lambda: action(files, path))

    def create(self, owner: str, name: str | None = None) -> NewFile:
        return _Upload(self, name) if name else _Spool(self)

    def open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(RemoteFile(self.path(name)), 1 << 16)

    def exists(self, name: str) -> bool:
        try:
            return bool(self.call(name, lambda files, path: files.info(path)))
        except FileNotFoundError:
            return False

    def entries(self, subfolder: str, recursive: bool) -> dict[str, dict[str, Any]]:
        """fsspec's details of each file below a subfolder, by its path from there."""

        def list_files(files: Any, path: str) -> dict[str, dict[str, Any]]:
            root, decode = path.rstrip("/") + "/", unquote if is_http(self.location) else str
            asked = root if is_http(self.location) else path
            found = files.find(asked, detail=True).values() if recursive else files.ls(asked, detail=True)
            inside = (info for info in found if info["type"] == "file" and info["name"].startswith(root))
            return {decode(info["name"][len(root) :]): info for info in inside if not info["name"].endswith("/")}

        try:
            return self.call(subfolder, list_files)
        except FileNotFoundError:
            return {}

    def sizes(self, subfolder: str) -> dict[str, int]:
        return {name: info["size"] for name, info in self.entries(subfolder, recursive=True).items()}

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
        self.remove(f"{subfolder}/{name}" for name in self.sizes(subfolder))

    def sweep(self, owners: Collection[str]) -> None:
        """An upload that was never committed is no file."""

    def locked(self) -> AbstractContextManager[None]:
        return nullcontext()
