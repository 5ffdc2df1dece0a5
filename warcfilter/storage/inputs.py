"""Turns what a user names (files, folders, globs, URLs, listings) into inputs with distinct names.

Knows paths and listings, and opens no input. The caller says which names in a folder are wanted.
"""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from warcfilter.errors import NothingFoundError, UsageError, WarcfilterError, describe, redact
from warcfilter.storage.folder import is_hidden, walk
from warcfilter.storage.locations import STDIN, Source, is_http, local_source, normalise, scheme, version_of
from warcfilter.storage.opening import open_folder, read_text

if TYPE_CHECKING:  # Local runs do not load the clients.
    from warcfilter.storage.remote_folder import RemoteFolder

_WILDCARD = re.compile(r"[*?[]")


def find_sources(inputs: Iterable[str], is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    """Yield the inputs that each text names, sorted by name.

    `is_wanted` chooses among the files of a folder. The folder `skip` is not searched, unless a text leads into it.
    """
    for text in map(normalise, inputs):
        try:
            sources = list(_expand(text, is_wanted, skip))
        except OSError as error:
            raise UsageError(describe(error)) from None
        if not sources:
            raise NothingFoundError(f"{redact(text)}: found no input files there")
        yield from sorted(sources, key=lambda source: source.name)


def _expand(text: str, is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    if text == STDIN:
        yield Source("stdin", STDIN, is_pipe=True)
    elif scheme(text):
        if _is_inside(text.rstrip("/"), skip):
            skip = None
        for source in _expand_url(text, is_wanted):
            if not _is_inside(source.location, skip):
                yield source
    elif os.path.isdir(text):
        yield from _search(os.path.abspath(text), "", is_wanted, skip)
    else:
        wildcard = _WILDCARD.search(text)
        if wildcard and not os.path.lexists(text):
            root = os.path.abspath(os.path.dirname(text[: wildcard.start()]))
            yield from _expand_glob(text, root, is_wanted, skip)
        else:
            yield local_source(os.path.basename(text), os.path.abspath(text), os.stat(text))


def _expand_glob(pattern: str, root: str, is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    """Yield the local inputs that a pattern matches, named by their paths from `root`."""
    for path in map(os.path.abspath, glob.glob(os.path.expanduser(pattern), recursive=True)):
        name = os.path.relpath(path, root)
        if name.startswith(".."):
            name = os.path.basename(path)
        if _is_inside(path, skip) and not _is_inside(root, skip):
            continue
        if os.path.isdir(path):
            yield from _search(path, "" if name == "." else f"{name}/", is_wanted, skip)
        elif not pattern.endswith("*") or is_wanted(name):
            yield local_source(name, path, os.stat(path))


def _search(root: str, prefix: str, is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    """Yield the wanted files below a local folder, with `prefix` before their names."""
    if _is_inside(root, skip):
        skip = None
    for name, status in walk(root):
        path = os.path.join(root, name)
        if not _is_inside(path, skip) and is_wanted(name):
            yield local_source(prefix + name, path, status)


def read_listing(listing: str) -> list[str]:
    """Return the paths in a listing, which has one a line, and refuse any that would lead out of the base."""
    names = []
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        name = line.strip()
        if not name or name.startswith("#"):
            continue
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name[0] == "/" or not parts or ".." in parts or "://" in name or "\\" in name:
            raise UsageError(f"{redact(listing)}, line {number}: {redact(name)!r} is not a path below the base")
        names.append("/".join(parts))
    if not names:
        raise UsageError(f"{redact(listing)} lists no files")
    return names


def sources_below(base: str, names: list[str]) -> Iterator[Source]:
    """Yield the inputs at these paths below a base. The paths are also their names."""
    base = normalise(base)
    if scheme(base):
        yield from _listed_at(base, names)
        return
    root = os.path.abspath(base)
    if not os.path.isdir(root):
        raise UsageError(f"the base {base} is not a folder")
    for name in names:
        try:
            yield local_source(name, f"{root}/{name}", os.stat(f"{root}/{name}"))
        except OSError:
            yield Source(name, f"{root}/{name}")  # It fails when its turn comes, and the others are still done.


def _is_inside(path: str, folder: str | None) -> bool:
    return folder is not None and f"{path}/".startswith(f"{folder}/")


def distinct(sources: Iterable[Source]) -> list[Source]:
    """Drop repeats of one input, and refuse two inputs that would get one name."""
    by_name: dict[str, Source] = {}
    for source in sources:
        first = by_name.setdefault(source.name, source)
        if first.location != source.location:
            raise UsageError(
                f"{first.shown} and {source.shown} would both be named {source.name}; "
                "name a folder above both, or use two outputs"
            )
    return list({source.location: source for source in by_name.values()}.values())


LISTED = "listed"
"""The version of a listed file on a server that cannot list: finding out would take a request for each."""


def _expand_url(url: str, is_wanted: Callable[[str], bool]) -> Iterator[Source]:
    """Find inputs at a URL, with one request for a folder and none for each of its files."""
    path = url.partition("?")[0] if is_http(url) else url
    name = path.rpartition("/")[2]
    wildcard = re.search(r"://[^/]*/[^*?[]*([*?[])", path)
    if wildcard and "*" not in path and name and _remote(path.rpartition("/")[0]).exists(name):
        wildcard = None  # As on a disk, a file that has this very name is meant.
    if wildcard:
        from fsspec.utils import glob_translate

        root = path[: wildcard.start(1)].rpartition("/")[0]
        pattern = path[len(root) + 1 :]
        matches = re.compile(glob_translate(pattern)).match
        folder = _remote(root)
        is_recursive = "/" in pattern or "**" in pattern
        for entry, info in folder.entries("", is_recursive).items():
            if matches(entry) and not is_hidden(entry) and (not pattern.endswith("*") or is_wanted(entry)):
                yield _source(entry, folder, info)
        return
    if name:
        if is_http(url):
            yield Source(_safe(unquote(name)), url)
            return
        details = _remote(url).details("") or {}
        if details.get("type", "file") == "file":  # A missing file fails when its turn comes.
            yield Source(name, url, details.get("size"), version_of(details))
            return
    folder = _remote(url)
    for entry, info in folder.entries("", recursive=True).items():
        if not is_hidden(entry) and is_wanted(entry):
            yield _source(entry, folder, info)


def _listed_at(base: str, names: list[str]) -> Iterator[Source]:
    """Yield the listed inputs below a URL, with their sizes and versions if their folders can be listed."""
    folder = _remote(base)
    details: dict[str, dict[str, Any]] = {}
    if not is_http(base):
        parents = dict.fromkeys(name.rpartition("/")[0] for name in names)
        with suppress(WarcfilterError):  # Not everyone who may read may list.
            for parent in parents:
                for entry, info in folder.entries(parent, recursive=False).items():
                    details[f"{parent}/{entry}".lstrip("/")] = info
    for name in names:
        if name in details:
            yield _source(name, folder, details[name])
        else:
            yield Source(name, folder.path(name), version=LISTED)


def _remote(url: str) -> RemoteFolder:
    return open_folder(url)  # type: ignore[return-value]


def _source(name: str, folder: RemoteFolder, info: dict[str, Any]) -> Source:
    return Source(_safe(name), folder.path(name), info.get("size"), version_of(info))


def _safe(name: str) -> str:
    """Return a name that a server gave, or refuse it if it could lead out of the output folder."""
    if any(part in ("", ".", "..") for part in name.split("/")) or "\0" in name:
        raise UsageError(f"{name!r} cannot be the name of an output")
    return name
