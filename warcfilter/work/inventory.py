"""Sorts the files of a dataset's folder into data, descriptions and what is left out, and tells which follow another.

It goes by a file's name, and where that tells nothing, by a look at its start. It knows nothing of the rules.
"""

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
_LINK = re.compile(r"""(?:\]\(|src=["'])(?:\./)?([^\s"')]+)""")
"""The target of a link or an image, in Markdown or HTML."""
_MAY_BE_NO_DATA = re.compile(r"(?i)\.(?:json|csv|tsv)$")
_TABLE_LOGS = {
    "a Delta Lake table": re.compile(r"(?:^|/)_delta_log/"),
    "an Iceberg table": re.compile(r"(?:^|/)metadata/[^/]*\.metadata\.json(?:\.gz)?$"),
}
_LINE_FOR_LINE = re.compile(r"(?<=/)(?:attributes/[^/]+|quality_signals)(?=/)")
_ENDINGS = re.compile(rf"(?i)(?:\.signals)?\.(?:jsonl?|tar|tgz|parquet){COMPRESSED}")


class Inventory(NamedTuple):
    """What some inputs hold: the data to clean, and the names of the files that are left out."""

    data: list[Source]
    left_out: list[str]
    folders: Sequence[str] = ()
    """The folders, patterns and listings that were searched."""
    descriptions: Sequence[Source] = ()
    """The card, the licence and the like."""
    names: Sequence[str] = ("DATASET",)
    """The inputs, as the user would name them again."""

    def notes(self) -> Iterator[str]:
        names = self.left_out
        if names:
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
    """Find all the files of some inputs, and sort them. Data that we cannot read counts as data, and fails later."""
    files = gather(inputs, {**work, "limit": None}, _EVERY_NAME, skip, [], named=False)
    given = {name if scheme(name) else os.path.abspath(name) for name in map(normalise, as_list(inputs))}
    _refuse_tables_with_a_log(files)
    columns = _named_columns(work)
    data_series = set()
    for source in files:
        is_chosen = source.is_pipe or source.location in given or bool(work.get("paths"))
        if _series_of(source) in data_series:
            continue
        if (is_chosen and len(files) == 1) or is_data(source, wanted, is_chosen, columns):
            data_series.add(_series_of(source))
    data = [source for source in files if _series_of(source) in data_series]
    others = [source for source in files if _series_of(source) not in data_series]
    if named:
        data = distinct(data)
    if not data:
        raise NothingFoundError(
            f"found no input files there, but only files with other endings or content, such as {others[0].name}"
        )
    limit = work.get("limit")
    if limit is not None and limit < 1:
        raise UsageError("the limit must be at least 1")
    searched = given - {os.path.abspath(STDIN)}
    searched.difference_update(source.location for source in files)
    searched.update(as_list(work.get("paths")))
    descriptions = _descriptions(_without_samples(others, data), searched) if searched else []
    left_out = sorted({source.name for source in others}.difference(source.name for source in descriptions))
    return Inventory(data[:limit], left_out, sorted(searched), descriptions, names_again(inputs))


def _named_columns(options: Mapping[str, Any]) -> Columns:
    return Columns(options.get("id_column"), tuple(as_list(options.get("url_column"))))


def _series_of(source: Source) -> str:
    """Give a name that the files of one folder share if their own differ only in their numbers.

    All of a series are data if one is, however small the rest.
    """
    folder, _, name = source.location.rpartition("/")
    return f"{folder}/{_NUMBER.sub('0', name)}"


def names_again(inputs: Locations) -> list[str]:
    """Give the inputs as they should stand in a command that we suggest.

    A pipe cannot be named again. Over ten names, as a shell makes of one pattern, give way to their common folder.
    """
    names = [name for name in as_list(inputs) if name != STDIN]
    if len(names) > 10:
        steps = zip(*(name.split("/")[:-1] for name in names), strict=False)
        shared = takewhile(lambda step: len(set(step)) == 1, steps)
        return ["/".join(step[0] for step in shared) or "."]
    return names or ["DATASET"]


def _without_samples(others: list[Source], data: list[Source]) -> list[Source]:
    """Take out the pictures beside a `metadata` file. They are rows, which a card must not carry into a release."""
    folders = tuple(match[1] for source in data if (match := _LIST_OF_LOOSE_FILES.fullmatch(source.name)))
    return [source for source in others if not (source.name.startswith(folders) and _PICTURE.search(source.name))]


def _descriptions(others: list[Source], folders: set[str]) -> list[Source]:
    """Pick the card and the like, the pictures that a card shows, and the hidden files for Git and for loaders."""
    candidates = [
        source for source in others if (source.size or 0) < _LARGEST_DESCRIPTION and not _LEFTOVER.search(source.name)
    ]
    descriptions = [source for source in candidates if _DESCRIPTION.search(source.name)]
    cards = [source for source in descriptions if source.name.lower() == "readme.md"]
    for card in cards:
        with open_source(card) as stream:
            links = set(_LINK.findall(stream.read().decode(errors="replace")))
        descriptions += (source for source in candidates if source.name in links and _PICTURE.search(source.name))
    for folder in sorted(folders)[:1]:
        for name in _HIDDEN_DESCRIPTIONS:
            path = Path(folder, name)
            if path.is_file():
                descriptions.append(local_source(path.name, str(path), path.stat()))
    return descriptions


def is_data(source: Source, wanted: re.Pattern[str], is_chosen: bool, columns: Columns) -> bool:
    """Tell whether a file is data to clean. `is_chosen` means that the user has named it, and not only its folder."""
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


def _refuse_tables_with_a_log(sources: Sequence[Source]) -> None:
    """Refuse a Delta Lake or Iceberg table. Only its log tells which of its files still belong to it."""
    local_folders = {os.path.dirname(source.location) for source in sources if not scheme(source.location)}
    folders_around = {parent for folder in local_folders for parent in (Path(folder), *Path(folder).parents)}
    names = [source.name for source in sources]
    names += (f"{folder}/_delta_log/" for folder in folders_around if os.path.isdir(folder / "_delta_log"))
    for kind, pattern in _TABLE_LOGS.items():
        name = next(filter(pattern.search, names), None)
        if name:
            raise UsageError(
                f"this is {kind} ({name}), whose files may hold deleted rows; write its current rows as plain Parquet "
                "files, as with Polars' scan_delta or scan_iceberg and sink_parquet, and clean those"
            )


def leaders_of(sources: Sequence[Source]) -> dict[Source, Source | None]:
    """Map each file that must lose the same rows as another to that other, or to None if it is not among the inputs.

    Dolma's attributes and RedPajama's quality signals follow their documents, and img2dataset's list its shard.
    """
    shards = {_stem(source): source for source in sources if re.search(rf"(?i)\.(?:tar|tgz){COMPRESSED}", source.name)}
    by_stem = {_stem(source): source for source in sources}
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
    """Find the inputs of a scan, and their kind. Folders are searched for the first of `kinds` that they hold.

    An index holds one kind, so that it can never have a capture both from its WARC file and from its WAT file.
    """
    inputs = as_list(inputs)
    errors = []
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
        example_of_kind = {
            kind: source for source in sources for kind, name in NAMES.items() if name.search(source.name)
        }
        if len(example_of_kind) > 1:
            both = " and ".join(source.shown for source in example_of_kind.values())
            raise UsageError(
                f"{both} are inputs of different kinds, and an index holds one; scan them into two folders"
            )
        if len(kinds) == 1:
            return wanted, sources
        kind = next(iter(example_of_kind), None) or _sniffed(sources[0])
        # Documents are gathered again in their own turn, which takes an inventory.
        if kind != "documents" or wanted == "documents":
            return kind, sources

    raise errors[0]


def _sniffed(source: Source) -> Kind:
    """Tell the kind of an input whose name does not. A pipe cannot be looked into, and is taken for a WARC file."""
    with suppress(OSError, WarcfilterError):
        if not source.is_pipe:
            with open_any(source, None) as (file_format, _):
                if file_format == "wat":
                    return "wat"
                if file_format != "warc":
                    return "documents"
    return "warc"
