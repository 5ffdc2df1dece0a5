"""The one place that chooses between local and remote files. Local runs never load the remote clients."""

import fcntl
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from msgspec.structs import replace

from warcfilter.errors import MissingFileError, UsageError, WarcfilterError, describe, redact
from warcfilter.storage.folder import Folder, LocalFolder
from warcfilter.storage.locations import STDIN, Location, Source, is_http, normalise, scheme
from warcfilter.storage.streams import Progress, Stream


@contextmanager
def open_source(source: Source, progress: Progress | None = None) -> Iterator[Stream]:
    """Open an input to be read once, from start to end."""
    if source.location == STDIN:
        _widen_pipe(sys.stdin)
        yield Stream(sys.stdin.buffer.read1, progress)  # type: ignore[union-attr]
    elif scheme(source.location):
        from warcfilter.storage.remote_file import RemoteFile, streaming

        remote_file = RemoteFile(source.location)
        with streaming(remote_file, source.connections) as reader:
            yield Stream(reader.read, progress, lambda: remote_file.remote.version)
    else:
        with open(source.location, "rb", buffering=0) as file:
            if source.is_pipe:
                _widen_pipe(file)
            yield Stream(file.read, progress, lambda: source.version)
            if source.size not in (None, os.fstat(file.fileno()).st_size):
                raise WarcfilterError("its size changed during the run; is it still being written?")


def _widen_pipe(file: IO[Any]) -> None:
    """Enlarge a pipe's buffer, on Linux. The usual 64 KiB hold few whole members, and those inflate fastest."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 1 << 20)


def with_version(source: Source) -> Source:
    """Return an HTTP input with the size and version that its server states, since no listing tells them."""
    if not is_http(source.location):
        return source
    from warcfilter.storage.http import HttpObject

    remote = HttpObject(source.location)
    remote.ask_for_headers()
    return replace(source, size=remote.size, version=remote.version)


def remote_version(url: str) -> str:
    """Give a text that changes when a remote file does. A server that tells nothing gets a new one each time."""
    from warcfilter.storage.remote_file import RemoteFile

    with RemoteFile(url) as file:
        file.read(1)
        return file.remote.version or os.urandom(8).hex()


def open_file(source: Source) -> IO[bytes]:
    """Open an input for a format that must seek."""
    if not scheme(source.location):
        return open(source.location, "rb")
    from warcfilter.storage.remote_file import RemoteFile

    return RemoteFile(source.location)  # type: ignore[return-value]


def read_text(location: str) -> str:
    """Read a policy, a deny list or a listing."""
    return "".join(read_in_pieces(location))


def read_in_pieces(location: str) -> Iterator[str]:
    """Read such a text a few thousand whole lines at a time. Common Crawl publishes its listings gzipped."""
    source = Source("", normalise(location))
    try:
        with open_source(source) as stream:
            is_gzipped = stream.peek(2) == b"\x1f\x8b"
            data = io.BufferedReader(stream)
            inflated = gzip.GzipFile(fileobj=data) if is_gzipped else data
            text = io.TextIOWrapper(inflated, "utf-8-sig", newline="")
            while piece := text.read(1 << 18) + text.readline():
                if "\0" in piece:  # That means UTF-16.
                    raise UnicodeError
                yield piece
    except UnicodeError:
        raise UsageError(f"{source.shown} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, WarcfilterError) as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else UsageError
        raise kind(f"cannot read {source.shown}: {getattr(error, 'strerror', None) or describe(error)}") from None


def open_folder(location: Location) -> Folder:
    text = normalise(location)
    if not scheme(text):
        return LocalFolder(text)
    from warcfilter.storage.remote_folder import HttpFolder, RemoteFolder

    return HttpFolder(text) if is_http(text) else RemoteFolder(text)


def split_file(location: Location) -> tuple[Folder, str]:
    """Open the folder of a file, and give the file's name with it."""
    folder, name = os.path.split(normalise(location))
    return open_folder(folder), name


@contextmanager
def new_file(location: Location) -> Iterator[IO[bytes]]:
    """Write one file, which appears only if the block ends well."""
    folder, name = split_file(location)
    with folder.create("file", name) as new:
        yield new.file
        new.publish(name)


def refuse_another_kind(location: Location, kind: str, is_of_that_kind: Callable[[IO[bytes]], bool]) -> None:
    """Raise an error if a file is in the way of a new one, unless it is empty or of the same kind."""
    folder, name = split_file(location)
    exists = os.path.isfile(folder.path(name)) if folder.is_local else folder.exists(name)
    if not exists:
        return
    with folder.open(name) as file:
        is_empty = not file.read(1)
        file.seek(0)
        if not (is_empty or is_of_that_kind(file)):
            raise UsageError(
                f"{redact(os.fspath(location))} exists, and is no {kind}; name another file, or delete that one"
            )
