"""Turns what a user names (files, folders, globs, URLs, listings) into inputs with distinct names."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator

from warcfilter.errors import UsageError, describe, redact
from warcfilter.storage.local_folder import walk
from warcfilter.storage.locations import normalise, scheme
from warcfilter.storage.source import STDIN, Source, local_source
from warcfilter.storage.text import read_text

_WILDCARD = re.compile(r"[*?[]")


def find_sources(inputs: Iterable[str], is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    """`is_wanted` chooses among the files of a folder. The folder `skip` is not searched."""
    for text in map(normalise, inputs):
        try:
            found = list(_expand(text, is_wanted, skip))
        except OSError as error:
            raise UsageError(describe(error)) from None
        if not found:
            raise UsageError(f"{redact(text)}: found no input files there")
        yield from sorted(found, key=lambda source: source.name)


def _expand(text: str, is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    if text == STDIN:
        yield Source("stdin", STDIN, is_pipe=True)
    elif scheme(text):
        from warcfilter.storage.remote_inputs import expand_url

        skip = None if _is_inside(text.rstrip("/"), skip) else skip
        yield from (source for source in expand_url(text, is_wanted) if not _is_inside(source.location, skip))
    elif os.path.isdir(text):
        yield from _search(os.path.abspath(text), "", is_wanted, skip)
    elif os.path.lexists(text) or not (wildcard := _WILDCARD.search(text)):
        yield local_source(os.path.basename(text), os.path.abspath(text), os.stat(text))
    else:
        root = os.path.abspath(os.path.dirname(text[: wildcard.start()]))
        for path in map(os.path.abspath, glob.glob(os.path.expanduser(text), recursive=True)):
            name = os.path.relpath(path, root)
            name = os.path.basename(path) if name.startswith("..") else name
            if _is_inside(path, skip) and not _is_inside(root, skip):
                continue
            if os.path.isdir(path):
                yield from _search(path, "" if name == "." else f"{name}/", is_wanted, skip)
            elif not text.endswith("*") or is_wanted(name):
                yield local_source(name, path, os.stat(path))


def _search(root: str, prefix: str, is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    skip = None if _is_inside(root, skip) else skip
    for name, status in walk(root):
        path = os.path.join(root, name)
        if not _is_inside(path, skip) and is_wanted(name):
            yield local_source(prefix + name, path, status)


def listed_sources(listing: str, base: str) -> Iterator[Source]:
    """The paths in a listing, which are below `base` and stay the inputs' names."""
    names = []
    for number, line in enumerate(read_text(listing).splitlines(), 1):
        if (name := line.strip()) and not name.startswith("#"):
            parts = [part for part in name.split("/") if part not in ("", ".")]
            if name[0] == "/" or not parts or ".." in parts or "://" in name or "\\" in name:
                raise UsageError(f"{redact(listing)}, line {number}: {redact(name)!r} is not a path below the base")
            names.append("/".join(parts))
    if not names:
        raise UsageError(f"{redact(listing)} lists no files")
    if scheme(base := normalise(base)):
        from warcfilter.storage.remote_inputs import listed_at

        yield from listed_at(base, names)
        return
    if not os.path.isdir(root := os.path.abspath(base)):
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
