"""Finds each row's record id, URL and date, for JSONL, Parquet and datatrove alike."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, Self
from uuid import UUID

import pyarrow as pa

from warcfilter.model import Batch, as_time, map_plausible

# As FineWeb, C4, Dolma, RedPajama, DCLM, HPLT, OSCAR, datatrove and NeMo Curator name them, the surest first.
# A plain `id` may be anything, and the `metadata.url` of Dolma's extractor has lost parts of the URL.
_OSCAR = ("warc_headers", "meta.warc_headers")
USUAL_IDS = (
    *("warc_record_id", "warc_id", "record_id", "WARC-Record-ID", "metadata.WARC-Record-ID", "rid"),
    *(f"{headers}.warc-refers-to" for headers in _OSCAR),
    *("id", "ID"),
)
USUAL_URLS = (
    *("warc_url", "metadata.warc_url", "url", "URL", "metadata.url", "meta.url", "general_metadata.url"),
    *("WARC-Target-URI", "metadata.WARC-Target-URI", "uri", "u"),
    *(f"{headers}.warc-target-uri" for headers in _OSCAR),
)
USUAL_DATES = (
    *("warc_date", "metadata.warc_date", "WARC-Date", "metadata.WARC-Date", "fetch_time"),
    *(f"{headers}.warc-date" for headers in _OSCAR),
    *("date_download", "meta.date_download", "metadata.date_download", "date", "metadata.date", "timestamp", "ts"),
)
USUAL_FURTHER_URLS = ("url", "image_url", "image_urls", "images", "page_url")
"""Image-text sets have the addresses of a page and of its pictures, and a refusal of any counts."""
USUAL_CARRIED = {
    "language": (
        "language",
        "LANGUAGE",
        "lang",
        "metadata.language",
        "meta.language",
        *(f"{m}.identification.label" for m in ("meta", "metadata")),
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

    @property
    def date_paths(self) -> Sequence[str]:
        return [self.date] if self.date else USUAL_DATES

    @property
    def named(self) -> list[str]:
        return [path for path in (self.id, *self.urls, self.date, *self.keep) if path]

    @property
    def paths(self) -> list[str]:
        return [*self.id_paths, *self.url_paths, *self.date_paths, *self.keep, *chain(*USUAL_CARRIED.values())]


class Table:
    """Some rows of a dataset, by column. Some datasets keep their nested values as JSON text."""

    def __init__(
        self, size: int, names: Collection[str], read: Callable[[str], list[Any]], types: Mapping[str, pa.DataType] = {}
    ) -> None:
        """`types` are those of a format that declares them."""
        self.types = types
        self.size, self._names, self._read = size, names, read
        self._columns: dict[str, list[Any]] = {}
        self._nested: dict[str, Table] = {}

    @classmethod
    def of_rows(cls, rows: Sequence[dict[str, Any]]) -> Self:
        return cls(len(rows), set().union(*rows), lambda name: [row.get(name) for row in rows])

    def values(self, path: str) -> list[Any] | None:
        """A value for each row, or None if no row has this column."""
        if path in self._names:
            if path not in self._columns:
                self._columns[path] = self._read(path)
            return self._columns[path]
        for outer in _beginnings(path):
            if outer in self._names:
                return self._inside(outer).values(path[len(outer) + 1 :])
        return None

    def paths(self, depth: int = 4) -> Iterator[str]:
        """Every column that holds plain values."""
        for name in sorted(self._names):
            inner = list(self._inside(name).paths(depth - 1)) if depth else []
            yield from [f"{name}.{path}" for path in inner] or [name]

    def first(self, paths: Sequence[str], convert: Callable[[list[Any]], list[Any]]) -> list[Any]:
        """For each row, the first of these columns whose value converts to something."""
        found: list[Any] | None = None
        for values in filter(None, map(self.values, paths)):
            found = [a or b for a, b in zip(found, convert(values), strict=True)] if found else convert(values)
            if all(found):
                break
        return found or [None] * self.size

    def _inside(self, name: str) -> "Table":
        if name not in self._nested:
            self._nested[name] = Table.of_rows(list(map(_as_object, self.values(name) or ())))
        return self._nested[name]


@cache
def _beginnings(path: str) -> list[str]:
    return [path[:n] for n, character in enumerate(path) if character == "."]


def is_needed(column: str, paths: Sequence[str]) -> bool:
    """Whether a column is one of these paths, or may hold one."""
    return any(column == path or column in _beginnings(path) for path in paths)


def _as_object(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if isinstance(value, list):  # A list of objects reads as an object of lists.
        objects = [item for item in value if isinstance(item, dict)]
        return {key: [each.get(key) for each in objects] for key in set().union(*objects)}
    return value if isinstance(value, dict) else {}


def find_keys(table: Table, columns: Columns, batch: Batch) -> dict[str, Any]:
    """Fill a batch with the rows' ids, URLs and dates, and give the id and first URL of each as they are written."""
    ids = table.first(columns.id_paths, as_ids)
    batch.times = table.first(columns.date_paths, _as_times)
    texts = table.first(columns.urls or USUAL_URLS, as_texts)
    further: dict[int, list[str]] = {}
    for path in columns.urls or USUAL_FURTHER_URLS:
        values = table.values(path) or ()
        for n, value in enumerate(values) if values != texts else ():
            items = value if isinstance(value, list) else [value]
            found = filter(None, as_texts([item.get("url") if isinstance(item, dict) else item for item in items]))
            if urls := [url for url in found if columns.urls or url.startswith(_WEB)]:
                texts[n] = texts[n] or urls[0]
                further.setdefault(n, []).extend(urls)
    if not all(texts):  # Dolma keeps the URL as the id.
        texts = [text or (each if each and "://" in each else None) for text, each in zip(texts, ids, strict=True)]
    batch.identify(ids, texts, further)
    return {"record_id": ids, "url": texts}


def likely_url_columns(table: Table) -> list[str]:
    def holds_urls(path: str) -> bool:
        values = (
            item for value in table.values(path) or () for item in (value if isinstance(value, list) else [value])
        )
        return any(isinstance(item, str) and item.startswith(_WEB) and " " not in item for item in values)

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
