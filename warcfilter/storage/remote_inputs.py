"""Finds inputs at URLs, with one request for a folder and none for each of its files."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.storage.locations import is_http
from warcfilter.storage.remote_file import version_of
from warcfilter.storage.remote_folder import RemoteFolder
from warcfilter.storage.source import Source

LISTED = "listed"
"""The version of a listed file on a server that cannot list: finding out would take a request for each."""


def expand_url(url: str, is_wanted: Callable[[str], bool]) -> Iterator[Source]:
    path = url.partition("?")[0] if is_http(url) else url
    name = path.rpartition("/")[2]
    if wildcard := re.search(r"://[^/]*/[^*?[]*([*?[])", path):
        from fsspec.utils import glob_translate

        root = path[: wildcard.start(1)].rpartition("/")[0]
        pattern = path[len(root) + 1 :]
        matches = re.compile(glob_translate(pattern)).match
        folder = RemoteFolder(root)
        for found, info in folder.entries("", recursive="/" in pattern or "**" in pattern).items():
            if matches(found) and (not pattern.endswith("*") or is_wanted(found)):
                yield _source(found, folder, info)
    elif is_http(url) and name:
        yield Source(_safe(unquote(name)), url)
    elif name and (file := _file_info(RemoteFolder(url))) is not None:
        yield Source(name, url, file.get("size"), version_of(file))
    else:
        folder = RemoteFolder(url)
        for found, info in folder.entries("", recursive=True).items():
            if not re.search(r"(^|/)\.", found) and is_wanted(found):
                yield _source(found, folder, info)


def listed_at(base: str, names: list[str]) -> Iterator[Source]:
    folder = RemoteFolder(base)
    details: dict[str, dict[str, Any]] = {}
    with suppress(WarcfilterError):  # Not everyone who may read may list.
        for parent in () if is_http(base) else dict.fromkeys(name.rpartition("/")[0] for name in names):
            details |= {f"{parent}/{name}".lstrip("/"): info for name, info in folder.entries(parent, False).items()}
    for name in names:
        yield _source(name, folder, details[name]) if name in details else Source(name, folder.path(name), None, LISTED)


def _file_info(location: RemoteFolder) -> dict[str, Any] | None:
    """None for a folder. A missing file fails when its turn comes, like any other."""
    try:
        info = location.call("", lambda files, path: files.info(path.rstrip("/")))
    except FileNotFoundError:
        return {}
    return info if info["type"] == "file" else None


def _source(name: str, folder: RemoteFolder, info: dict[str, Any]) -> Source:
    return Source(_safe(name), folder.path(name), info.get("size"), version_of(info))


def _safe(name: str) -> str:
    if any(part in ("", ".", "..") for part in name.split("/")) or "\0" in name:
        raise UsageError(f"{name!r} cannot be the name of an output")
    return name
