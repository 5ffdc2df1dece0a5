"""Tells local paths from URLs, and opens the file system behind a URL."""

import os
import re
from typing import Any
from urllib.parse import unquote

from warcfilter.errors import UsageError, import_extra, redact

_SCHEME = re.compile(r"([A-Za-z][\w+.-]*)://")


def normalise(location: str | os.PathLike[str]) -> str:
    """A URL as it is, or a path."""
    text = os.fspath(location)
    return unquote(text.removeprefix("file://")) if text.startswith("file://") else text


def scheme(location: str) -> str:
    """Empty for a local path."""
    match = _SCHEME.match(location.rpartition("::")[2])
    return match[1].lower() if match else ""


def is_http(location: str) -> bool:
    return scheme(location) in ("http", "https") and "::" not in location.partition("://")[0]


def filesystem(location: str) -> tuple[Any, str]:
    """The fsspec file system, and the path within it."""
    import fsspec

    if scheme(location) == "s3":
        import_extra("s3fs", "s3")
        if redact(location) != location.partition("?")[0]:
            raise UsageError(f"{redact(location)}: S3 credentials go in the environment or a profile, not in the URL")
    try:
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UsageError(f"{redact(location)}: {redact(str(error))}") from None
