"""What each file in a dataset's folder is: data, a file that follows another, or something that is left out."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

from warcfilter.datasets.formats import holds_rows, open_any
from warcfilter.datasets.keys import Columns
from warcfilter.errors import NothingFoundError, OtherFormatError, UsageError, WarcfilterError
from warcfilter.rules.settings import Kind
from warcfilter.storage.folder import Folder
from warcfilter.storage.inputs import distinct
from warcfilter.storage.locations import STDIN, Locations, Source, as_list, local_source, normalise, scheme
from warcfilter.storage.opening import open_source
from warcfilter.work.inputs import APPLIED_NAME, COMPRESSED, NAMES, Work, gather

_EVERY_NAME = re.compile("")
_BREAKS_IF_EMPTY = re.compile(
    rf"(?i)\.(?:tar|tgz|csv|tsv){COMPRESSED}"
    r"|(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test(?:ing)?|eval(?:uation)?)(?![a-z])"
)
_LIST_OF_LOOSE_FILES = re.compile(r"((?:.*/)?)metadata\.(?:csv|jsonl|parquet)")
_NUMBER = re.compile(r"\d+")
_LEFTOVER = re.compile(
    r"(?:^|/)(?:_temporary/|_SUCCESS$|_(?:common_)?metadata$|_(?:committed|started)_\w+$|\d+_stats\.json$"
    r"|(?:dataset_dict|state|config|croissant|sizes)\.json$)|\.crc$|\.warcfilter/"
)
_DESCRIPTION = re.compile(
    r"(?i)(?:^|/)(?:dataset_infos?\.json|(?:readme|licen[cs]e|copying|notice|citation|changelog|authors|attribution|terms"
    r"|datasheet|data_?card)(?:[-_][^/]*?)?\.(?:md|txt|rst|cff|bib|pdf)|readme|licen[cs]e(?:-\w+)?|copying|notice)$"
)
_HIDDEN_DESCRIPTIONS = (".gitattributes", ".huggingface.yaml")
_LARGEST_DESCRIPTION = 64 << 20
_NO_DATA = re.compile(
    r"(?i)\.(?:jpe?g|png|gif|webp|svg|pdf|mp[34]|wav|flac|md|py|ipynb|sh|ya?ml|toml|html?|log|idx|lock|part|tmp|incomplete)$"
)
_PICTURE = re.compile(r"(?i)\.(?:jpe?g|png|gif|webp|svg)$")
_MAY_BE_NO_DATA = re.compile(r"(?i)\.(?:json|csv|tsv)$")
_TABLE_LOGS = {
    "a Delta Lake table": re.compile(r"(?:^|/)_delta_log/"),
    "an Iceberg table": re.compile(r"(?:^|/)metadata/[^/]*\.metadata\.json(?:\.gz)?$"),
}
_LINE_FOR_LINE = re.compile(r"(?<=/)(?:attributes/[^/]+|quality_signals)(?=/)")
_ENDINGS = re.compile(rf"(?i)(?:\.signals)?\.(?:jsonl?|tar|tgz|parquet){COMPRESSED}")


class Inventory(NamedTuple):
    data: list[Source]
    left_out: list[str]
    folders: Sequence[str] = ()
    """The folders, patterns and listings that were searched."""
    descriptions: Sequence[Source] = ()
    """The card, the licence and the like."""
    names: Sequence[str] = ("DATASET",)
    """The inputs, as the user would name them again."""

    def notes(self) -> Iterator[str]:
        if names := self.left_out:
            more = f", and {len(names) - 10:,} more" if len(names) > 10 else ""
            yield f"Left out {len(names):,} file(s) that are no data to clean: {', '.join(names[:10])}{more}"

    @property
    def has_card(self) -> bool:
        return any(source.name.lower() == "readme.md" for source in self.descriptions)

    def dispensable(self) -> set[Source]:
        """Give the files that are left out if they lose every row.

        `load_dataset` fails on an empty first tar or CSV file, and on a split without rows in any format.
        """
        if len(self.data) == 1:
            return set()
        files = {source for source in self.data if self.has_card or _BREAKS_IF_EMPTY.search(source.name)}
        for follower, leader in leaders_of(self.data).items():
            if follows_line_for_line(follower):
                files -= {follower, leader}
            else:
                files.add(follower)
        return files


def take_inventory(
    inputs: Locations, work: Work, skip: Folder | None, wanted: re.Pattern[str], named: bool = True
) -> Inventory:
    """A file whose name tells nothing is looked into. Data that we cannot read counts as data, and fails its turn."""
    found = gather(inputs, {**work, "limit": None}, _EVERY_NAME, skip, [], named=False)
    given = {name if scheme(name) else os.path.abspath(name) for name in map(normalise, as_list(inputs))}
    _refuse_tables_with_a_log(found)
    columns = _named_columns(work)
    series = set()
    for source in found:
        is_chosen = source.is_pipe or source.location in given or bool(work.get("paths"))
        if _series_of(source) in series:
            continue
        if (is_chosen and len(found) == 1) or is_data(source, wanted, is_chosen, columns):
            series.add(_series_of(source))
    data = [source for source in found if _series_of(source) in series]
    others = [source for source in found if _series_of(source) not in series]
    data = distinct(data) if named else data
    if not data:
        raise NothingFoundError(
            f"found no input files there, but only files with other endings or content, such as {others[0].name}"
        )
    if (limit := work.get("limit")) is not None and limit < 1:
        raise UsageError("the limit must be at least 1")
    searched = (
        (given - {os.path.abspath(STDIN)})
        .difference(source.location for source in found)
        .union(as_list(work.get("paths")))
    )
    descriptions = _descriptions(_without_samples(others, data), searched) if searched else []
    left_out = sorted({source.name for source in others}.difference(source.name for source in descriptions))
    return Inventory(data[:limit], left_out, sorted(searched), descriptions, names_again(inputs))


def _named_columns(options: Mapping[str, Any]) -> Columns:
    return Columns(options.get("id_column"), tuple(as_list(options.get("url_column"))))


def _series_of(source: Source) -> str:
    """Files of one folder whose names differ only in their numbers are all data if one is, however small the rest."""
    folder, _, name = source.location.rpartition("/")
    return f"{folder}/{_NUMBER.sub('0', name)}"


def names_again(inputs: Locations) -> list[str]:
    """A pipe cannot be named again, and a shell may have turned one pattern into thousands of names."""
    names = [name for name in as_list(inputs) if name != STDIN]
    if len(names) > 10:
        steps = zip(*(name.split("/")[:-1] for name in names), strict=False)
        shared = takewhile(lambda step: len(set(step)) == 1, steps)
        return ["/".join(step[0] for step in shared) or "."]
    return names or ["DATASET"]


def _without_samples(others: list[Source], data: list[Source]) -> list[Source]:
    """The pictures that a `metadata` file lists are rows, and must not go out merely because the card shows them."""
    folders = tuple(match[1] for source in data if (match := _LIST_OF_LOOSE_FILES.fullmatch(source.name)))
    return [source for source in others if not (source.name.startswith(folders) and _PICTURE.search(source.name))]


def _descriptions(others: list[Source], folders: set[str]) -> list[Source]:
    """Also the pictures that a card shows, and the hidden files that tell Git and loaders about the data."""
    others = [each for each in others if (each.size or 0) < _LARGEST_DESCRIPTION and not _LEFTOVER.search(each.name)]
    found = [each for each in others if _DESCRIPTION.search(each.name)]
    for card in [each for each in found if each.name.lower() == "readme.md"]:
        with open_source(card) as stream:
            shown = set(re.findall(r"""(?:\]\(|src=["'])(?:\./)?([^\s"')]+)""", stream.read().decode(errors="replace")))
        found += (each for each in others if each.name in shown and _PICTURE.search(each.name))
    for path in (Path(folder, name) for folder in sorted(folders)[:1] for name in _HIDDEN_DESCRIPTIONS):
        found += [local_source(path.name, str(path), path.stat())] if path.is_file() else []
    return found


def is_data(source: Source, wanted: re.Pattern[str], is_chosen: bool, columns: Columns) -> bool:
    name = source.name
    if _LEFTOVER.search(name) or _DESCRIPTION.search(name):
        return False
    if is_chosen or (wanted.search(name) and not (_MAY_BE_NO_DATA.search(name) and (source.size or 0) < 1 << 20)):
        return True
    if _NO_DATA.search(name) or source.size == 0 or (APPLIED_NAME.search(name) and not wanted.search(name)):
        return bool(wanted.search(name))
    try:
        with open_any(source, None) as (kind, stream):
            return stream is None or holds_rows(kind, stream, columns)
    except OtherFormatError:
        return True
    except WarcfilterError, OSError:
        return bool(wanted.search(name))


def _refuse_tables_with_a_log(found: Sequence[Source]) -> None:
    """Only its log tells which of such a table's files still belong to it."""
    folders = {
        parent
        for each in {os.path.dirname(s.location) for s in found if not scheme(s.location)}
        for parent in (Path(each), *Path(each).parents)
    }
    names = [
        *(source.name for source in found),
        *(f"{folder}/_delta_log/" for folder in folders if os.path.isdir(folder / "_delta_log")),
    ]
    for kind, pattern in _TABLE_LOGS.items():
        if name := next(filter(pattern.search, names), None):
            raise UsageError(
                f"this is {kind} ({name}), whose files may hold deleted rows; write its current rows as plain Parquet "
                "files, as with Polars' scan_delta or scan_iceberg and sink_parquet, and clean those"
            )


def leaders_of(sources: Sequence[Source]) -> dict[Source, Source | None]:
    """The files that must lose the same rows as another, each with that other, if it is among the inputs.

    Dolma's attributes and RedPajama's quality signals follow their documents, and img2dataset's list its shard.
    """
    shards = {_stem(each): each for each in sources if re.search(rf"(?i)\.(?:tar|tgz){COMPRESSED}", each.name)}
    by_stem = {_stem(each): each for each in sources}
    leaders: dict[Source, Source | None] = {}
    for source in sources:
        if follows_line_for_line(source):
            leaders[source] = by_stem.get(_LINE_FOR_LINE.sub("documents", _stem(source)))
        elif source.name.lower().endswith(".parquet") and _stem(source) in shards:
            leaders[source] = shards[_stem(source)]
    return leaders


def follows_line_for_line(source: Source) -> bool:
    return ".json" in source.name and bool(_LINE_FOR_LINE.search(source.location))


def _stem(source: Source) -> str:
    return _ENDINGS.sub("", source.location)


def gather_one_kind(
    inputs: Locations, work: Work, kinds: list[Kind], skip: Folder, notes: list[str]
) -> tuple[Kind, list[Source]]:
    """The inputs of a scan, and their kind. Folders are searched for the first of `kinds` that they hold.

    An index holds one kind, so that it can never have a capture both from its WARC file and from its WAT file.
    """
    inputs, errors = as_list(inputs), []
    for wanted in kinds:
        try:
            if wanted == "documents":
                inventory = take_inventory(inputs, work, skip, NAMES[wanted])
                sources = inventory.data
                notes += inventory.notes()
            else:
                sources = gather(inputs, work, NAMES[wanted], skip, notes, crawl_part=wanted)
        except NothingFoundError as error:
            errors.append(error)
            continue
        named = {kind: source for source in sources for kind, name in NAMES.items() if name.search(source.name)}
        if len(named) > 1:
            both = " and ".join(source.shown for source in named.values())
            raise UsageError(
                f"{both} are inputs of different kinds, and an index holds one; scan them into two folders"
            )
        if len(kinds) == 1:
            return wanted, sources
        if (kind := next(iter(named), None) or _sniffed(sources[0])) != "documents" or wanted == "documents":
            return kind, sources

    raise errors[0]


def _sniffed(source: Source) -> Kind:
    """Tell the kind of an input whose name does not. A pipe cannot be looked into, and is taken for a WARC file."""
    with suppress(OSError, WarcfilterError):
        if not source.is_pipe:
            with open_any(source, None) as (found, _):
                return "warc" if found == "warc" else "wat" if found == "wat" else "documents"
    return "warc"
