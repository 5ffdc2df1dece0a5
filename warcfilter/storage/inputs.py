"""Turns what a user names (files, folders, globs) into inputs with distinct names."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator

from warcfilter.errors import UsageError, describe
from warcfilter.storage.folder import walk
from warcfilter.storage.source import STDIN, Source, local_source

_WILDCARD = re.compile(r"[*?[]")


def find_sources(inputs: Iterable[str], is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    """`is_wanted` chooses among the files of a folder. The folder `skip` is not searched."""
    for text in inputs:
        try:
            found = list(_expand(text, is_wanted, skip))
        except OSError as error:
            raise UsageError(describe(error)) from None
        if not found:
            raise UsageError(f"{text}: found no input files there")
        yield from sorted(found, key=lambda source: source.name)


def _expand(text: str, is_wanted: Callable[[str], bool], skip: str | None) -> Iterator[Source]:
    if text == STDIN:
        yield Source("stdin", STDIN, is_pipe=True)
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
        if not _is_inside(path, skip) and not re.search(r"(^|/)\.", name) and is_wanted(name):
            yield local_source(prefix + name, path, status)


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
