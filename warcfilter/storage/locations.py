"""Where a file is, as a path or a URL, and what is known of an input before it is opened. Reads no file."""

import os
import re
import stat
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError, import_extra, redact

STDIN = "-"
CONNECTIONS = 10
Location = str | os.PathLike[str]
Locations = Location | Iterable[Location]
_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)://")


def as_list(locations: Locations | None) -> list[str]:
    """Return a list of names, from an argument that may be one name, several, or None."""
    if isinstance(locations, str | os.PathLike):
        return [os.fspath(locations)]
    return [os.fspath(location) for location in locations or ()]


def normalise(location: Location) -> str:
    """Turn a path or a `file:` URL into a plain path, and leave other URLs as they are."""
    text = os.fspath(location)
    return unquote(text.removeprefix("file://")) if text.startswith("file://") else text


def scheme(location: str) -> str:
    """The scheme of a URL, or nothing for a local path."""
    match = _SCHEME.match(location.rpartition("::")[2])
    return match[1].lower() if match else ""


def is_http(location: str) -> bool:
    return scheme(location) in ("http", "https") and "::" not in location.partition("://")[0]


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system, and the path within it."""
    import fsspec

    options = {"use_listings_cache": False}
    if scheme(location) == "s3":
        options["fixed_upload_size"] = True  # Cloudflare R2 takes no other upload.
        import_extra("s3fs", "s3")
        if redact(location) != location.partition("?")[0]:
            raise UsageError(f"{redact(location)}: S3 credentials go in the environment or a profile, not in the URL")
    if scheme(location) == "hf":
        import_extra("huggingface_hub", "hf")
        del options["use_listings_cache"]  # Its file system learns of files only through that cache.
    try:
        return fsspec.url_to_fs(location, **options)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{redact(location)}: {redact(str(error))}") from None


def version_of(info: dict[str, Any]) -> str | None:
    """Find what changes with a file's content among its details in an fsspec listing."""
    keys = (
        "ETag",
        "etag",
        "xet_hash",
        "blob_id",
        "generation",
        "LastModified",
        "last_modified",
        "mtime",
        "modify",
        "created",
    )
    for key in keys:
        if info.get(key):
            return str(info[key])
    return None


class Source(Struct, frozen=True, eq=False):
    """One input of a run."""

    name: str
    """What its output is called."""
    location: str
    size: int | None = None
    version: str | None = None
    """Changes when the content may have. None where that cannot be known without reading."""
    is_pipe: bool = False
    connections: int = CONNECTIONS
    """The most that this machine may have to its host, if that is an HTTP server."""

    def __eq__(self, other: object) -> bool:
        """It stays the same input when a run allows it more connections."""
        return isinstance(other, Source) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.name, self.location, self.size, self.version, self.is_pipe

    @property
    def key(self) -> str:
        return name_key(self.name)

    @property
    def shown(self) -> str:
        """The location without credentials, which is safe to print and to store."""
        if self.location == STDIN:
            return "standard input"
        return redact(os.fsencode(self.location).decode(errors="replace"))


def name_key(name: str) -> str:
    """Return a short hash of a name, which is fit to be a file's name."""
    return xxh3_64_hexdigest(os.fsencode(name))


def local_source(name: str, path: str, status: os.stat_result) -> Source:
    name = os.fsencode(name).decode(errors="replace")
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode):
        return Source(name, path, is_pipe=True)
    return Source(name, path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")
