"""Finds each row's record id, URL and date, in the same way for every format and interface."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, Self
from uuid import UUID

import pyarrow as pa

from warcfilter.dates import as_time, map_plausible
from warcfilter.model import Batch
from warcfilter.urls import urls_in

# As the well-known datasets and tools name them, the surest first. Letter case does not matter.
# A plain `id` may be anything, and the `metadata.url` of Dolma's extractor has lost parts of the URL.
_HEADERS = ("", "metadata.", "metadata.warc_metadata.")
_OSCAR = ("warc_headers.", "meta.warc_headers.", "meta.headers.")
USUAL_IDS = (
    *("warc_record_id", "warc_id", "record_id", *(f"{place}WARC-Record-ID" for place in _HEADERS), "rid"),
    *(f"{place}warc-refers-to" for place in _OSCAR),
    "id",
)
USUAL_URLS = (
    *("warc_url", "metadata.warc_url", "url", "metadata.url", "meta.url", "general_metadata.url"),
    *(*(f"{place}WARC-Target-URI" for place in _HEADERS), "uri", "u"),
    *(f"{place}warc-target-uri" for place in _OSCAR),
)
USUAL_DATES = (
    *("warc_date", "metadata.warc_date", *(f"{place}WARC-Date" for place in _HEADERS), "fetch_time"),
    *(f"{place}warc-date" for place in _OSCAR),
    *("date_download", "meta.date_download", "metadata.date_download"),
    *("date", "metadata.date", "timestamp", "meta.timestamp", "ts"),
)
USUAL_FURTHER_URLS = ("url", "page_url", "image_url", "image_urls", "images", "image_info")
"""Image-text sets have the addresses of a page and of its pictures, and a refusal of any counts."""
_MAY_HOLD_FILES = ("images", "image_info")
USUAL_CARRIED = {
    "language": (
        "language",
        "lang",
        *(f"{m}.{n}" for n in ("language", "lang", "identification.label") for m in ("metadata", "meta")),
    ),
    "dump": ("dump", "metadata.dump"),
    "token_count": ("token_count", "metadata.token_count"),
}
"""The columns that come along into the index, and where each may be."""
_WEB = ("https://", "http://")


class Columns(NamedTuple):
    """The columns that the user named. A dot leads into a nested value."""

    id: str | None = None
    urls: tuple[str, ...] = ()
    date: str | None = None
    keep: tuple[str, ...] = ()

    @property
    def id_paths(self) -> Sequence[str]:
        return [self.id] if self.id else USUAL_IDS

    @property
    def url_paths(self) -> Sequence[str]:
        return self.urls or (*USUAL_URLS, *USUAL_FURTHER_URLS)

    def may_hold_urls(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.url_paths)

    @property
    def date_paths(self) -> Sequence[str]:
        return [self.date] if self.date else USUAL_DATES

    @property
    def named(self) -> list[str]:
        return [path for path in (self.id, *self.urls, self.date, *self.keep) if path]

    @property
    def paths(self) -> list[str]:
        return [
            *self.id_paths,
            *self.url_paths,
            *self.date_paths,
            "created",
            *self.keep,
            *chain(*USUAL_CARRIED.values()),
        ]


class Table:
    """Some rows of a dataset, by column. Some datasets keep their nested values as JSON text."""

    def __init__(
        self, size: int, names: Collection[str], read: Callable[[str], list[Any]], types: Mapping[str, pa.DataType] = {}
    ) -> None:
        """`types` are those of a format that declares them."""
        self.size, self.types, self._read = size, types, read
        self._spellings: dict[str, list[str]] = {}
        for name in sorted(names, reverse=True):
            self._spellings.setdefault(name.strip().lower(), []).append(name)
        self._columns: dict[str, list[Any]] = {}
        self._nested: dict[str, Table] = {}
        self.arrays: Mapping[str, pa.ChunkedArray] = {}
        """The columns as they are, if the rows came from Arrow."""

    @classmethod
    def of_rows(cls, rows: Sequence[dict[str, Any]]) -> Self:
        return cls(len(rows), list(map(str, set().union(*rows))), lambda name: [row.get(name) for row in rows])

    @classmethod
    def of_arrow(cls, rows: pa.Table) -> Self:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        while any(pa.types.is_struct(kind) for kind in rows.schema.types):  # A field is read without its neighbours.
            rows = rows.flatten()
            columns |= zip(rows.schema.names, rows.columns, strict=True)
        types = {name: column.type for name, column in columns.items()}
        table = cls(len(rows), columns, lambda name: _python_values(columns[name]), types)
        table.arrays = columns
        return table

    def add_constants(self, constants: Mapping[str, Any]) -> None:
        for name, value in constants.items():
            if name.lower() not in self._spellings:
                self._spellings[name.lower()], self._columns[name] = [name], [value] * self.size

    def columns(self, paths: Iterable[str]) -> Iterator[tuple[str, list[Any]]]:
        """Each column that is at one of these paths, under its own name, with a value for each row."""
        for path in dict.fromkeys(map(str.lower, paths)):
            for name in self._spellings.get(path, ()):
                if name not in self._columns:
                    self._columns[name] = self._read(name)
                yield name, self._columns[name]
            for outer in () if path in self._spellings else _beginnings(path):
                if outer in self._spellings:
                    inner = self._inside(outer).columns([path[len(outer) + 1 :]])
                    yield from ((f"{self._spellings[outer][0]}.{name}", values) for name, values in inner)

    def has(self, path: str) -> bool:
        return path.lower() in self._spellings or any(self.columns([path]))

    def values(self, *paths: str) -> list[Any] | None:
        """For each row, the first value that it has in these columns. None if there is no such column."""
        found = None
        for _, values in self.columns(paths):
            found = [b if a is None else a for a, b in zip(found, values, strict=True)] if found else values
        return found

    def paths(self, depth: int = 4) -> Iterator[str]:
        """Every column that holds plain values."""
        for key, (name, *_) in sorted(self._spellings.items()):
            inner = list(self._inside(key).paths(depth - 1)) if depth else []
            paths = [f"{name}.{path}" for path in inner]
            yield from [path for path in paths if path.lower() not in self._spellings] if paths else [name]

    def first(self, paths: Sequence[str], convert: Callable[[list[Any]], list[Any]], used: list[str]) -> list[Any]:
        """For each row, the first of these columns whose value converts to something. Those that do join `used`."""
        found: list[Any] = [None] * self.size
        for name, values in self.columns(paths):
            new = convert(values)
            new = [a or b for a, b in zip(found, new, strict=True)] if used else new
            if new != found:
                found = new
                used.append(name)
            if all(found):
                break
        return found

    def _inside(self, key: str) -> "Table":
        if key not in self._nested:
            self._nested[key] = Table.of_rows(list(map(_as_object, self.values(key) or ())))
        return self._nested[key]


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    """A time becomes a number, since Python's cannot hold nanoseconds or a placeholder before the year 1."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return (
            column.cast(pa.timestamp("ms", getattr(column.type, "tz", None)), safe=False).cast(pa.int64()).to_pylist()
        )
    try:
        return column.cast(_without_times(column.type)).to_pylist()
    except UnicodeDecodeError:
        return column.cast(pa.large_binary()).to_pylist()


def _without_times(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_times(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = _without_times(kind.value_type)
        return kind if inner == kind.value_type else pa.large_list(inner)
    return pa.map_(kind.key_type, _without_times(kind.item_type)) if pa.types.is_map(kind) else kind


@cache
def _beginnings(path: str) -> list[str]:
    return [path[:n] for n, character in enumerate(path) if character == "."]


def is_needed(column: str, paths: Sequence[str]) -> bool:
    """Whether a column is at one of these paths, may hold one, or lies inside one and is no image's bytes."""
    column, wanted = column.lower(), set(map(str.lower, paths))
    is_inside = not wanted.isdisjoint(_beginnings(column)) and not column.endswith(".bytes")
    return is_inside or any(column in (path, *_beginnings(path)) for path in wanted)


def _as_object(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # Arrow gives a map as pairs.
        return dict(value)
    if isinstance(value, list):  # A list of objects reads as an object of lists.
        objects = [item for item in value if isinstance(item, dict)]
        return {key: [each.get(key) for each in objects] for key in set().union(*objects)}
    return value if isinstance(value, dict) else {}


class Keys(NamedTuple):
    """What `find_keys` has to tell beside the batch."""

    ids: list[str | None]
    urls: list[str | None]
    """The first URL of each row, as it is written."""
    columns: dict[str, list[str]]
    """The columns that gave an `id`, a `URL` and a `date`."""
    unread_dates: list[Any]


def find_keys(table: Table, columns: Columns, batch: Batch) -> Keys:
    """Fill a batch with the rows' ids, URLs and dates."""
    used: dict[str, list[str]] = {"id": [], "URL": [], "date": []}
    ids = table.first(columns.id_paths, as_ids, used["id"])
    dates = columns.date_paths
    if not columns.date and table.values("metadata.warc_url"):  # Dolma's extractor has the file's date as `warc_date`.
        dates = ["created", *dates]
    batch.times = table.first(dates, _as_times, used["date"])
    written = () if all(batch.times) else table.values(*dates) or ()
    unread = [value for value, time in zip(written, batch.times, strict=False) if not time and value not in (None, "")]
    texts, further = _find_urls(table, columns, used["URL"], batch.unreadable)
    if not all(texts):  # Dolma keeps the URL as the id.
        as_urls = [text or (each if each and "://" in each else None) for text, each in zip(texts, ids, strict=True)]
        used["URL"] += used["id"] if as_urls != texts else ()
        texts = as_urls
    batch.identify(ids, texts, further)
    return Keys(ids, texts, used, unread)


def _find_urls(
    table: Table, columns: Columns, used: list[str], unreadable: dict[int, str]
) -> tuple[list[str | None], dict[int, list[str]]]:
    """Of the usual columns for a page's URL, the first with a value counts. All the other URL columns add to it."""
    texts: list[Any] = [None] * table.size
    further: dict[int, list[str]] = {}
    adding = [path.lower() for path in columns.urls or USUAL_FURTHER_URLS]
    for name, values in table.columns(columns.url_paths):
        adds = name.strip().lower() in adding
        if not used:  # Nearly every row has one plain URL, which needs no closer look.
            texts = [value if type(value) is str and _is_plain_url(value) else None for value in values]
            used += [name] if any(texts) else []
        if texts == values:
            continue
        for n, value in enumerate(values) if adds or not all(texts) else ():
            if value is None or value == texts[n] or (texts[n] and not adds):
                continue
            urls, is_read = urls_in(value, texts[n], name.lower() in _MAY_HOLD_FILES and not columns.urls)
            if not is_read:
                unreadable.setdefault(n, f"{name} {value!r:.200}")
            if urls and name not in used:
                used.append(name)
            if urls and not texts[n]:
                texts[n] = urls.pop(0)
            if urls:
                further.setdefault(n, []).extend(urls)
    return texts, further


def _is_plain_url(text: str) -> bool:
    may_be_several = " " in text or "|" in text or "\n" in text or "\r" in text or "\t" in text
    return text.startswith(_WEB) and text.isascii() and not may_be_several and text[-1] > " "


def likely_url_columns(table: Table) -> list[str]:
    def holds_urls(path: str) -> bool:
        return any(url.startswith(_WEB) for value in table.values(path) or () for url in urls_in(value, None, True)[0])

    return list(filter(holds_urls, table.paths()))


def as_texts(values: list[Any]) -> list[str | None]:
    return [value.strip() or None if type(value) is str and value.isascii() else _as_text(value) for value in values]


def as_ids(values: list[Any]) -> list[str | None]:
    return as_texts(
        [str(value) if type(value) is int else value for value in values] if int in set(map(type, values)) else values
    )


def _as_text(value: object) -> str | None:
    if isinstance(value, str):
        value = value.strip().encode(errors="replace")  # JSON can spell half of a surrogate pair.
    if isinstance(value, bytes):
        return value.decode(errors="replace") or None
    return str(value) if isinstance(value, UUID) else None


def _as_times(values: list[Any]) -> list[int | None]:
    with suppress(pa.ArrowException, UnicodeError):  # Nearly always, all are ISO 8601 with a zone.
        return map_plausible(pa.array(values, pa.string()).cast(pa.timestamp("ms", "UTC")).cast(pa.int64()).to_pylist())
    return list(map(as_time, values))
