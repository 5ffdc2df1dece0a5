"""Finds each row's record id, URL and date, in the same way for every format and interface.

Knows what datasets call their columns, and never a file's format. Each column is first read as a whole, in Arrow,
which settles the values of the usual shape. Only those that are left are read one by one.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.arrays import (
    NO_NUMBERS,
    Mask,
    Numbers,
    as_mask,
    as_numbers,
    bytes_of,
    count_in_each,
    kept,
    scattered,
    starts_of_runs,
)
from warcfilter.batches import Batch
from warcfilter.datasets.table import Column, Table, as_sound_texts, in_milliseconds
from warcfilter.dates import as_time, plausible_times
from warcfilter.subjects import Subjects, WrittenUrls
from warcfilter.urls import urls_in, urls_written_as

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
_FURTHER_NAMES = ("page_url", "image_url", "image_urls", "images", "image_info")
USUAL_FURTHER_URLS = ("url", *(place + name for place in ("", "metadata.", "meta.") for name in _FURTHER_NAMES))
"""Image-text sets have the addresses of a page and of its pictures, and a refusal of any counts."""
_MAY_HOLD_FILES = ("images", "image_info")
USUAL_CARRIED = {
    "language": (
        "language",
        "lang",
        *(f"{place}.{name}" for name in ("language", "lang", "identification.label") for place in ("metadata", "meta")),
    ),
    "dump": ("dump", "metadata.dump"),
    "token_count": ("token_count", "metadata.token_count"),
}
"""The columns that come along into the index, and where each may be."""
_WEB = ("https://", "http://")
_STARTS_WITH_A_HOST = re.compile(r"https?://[\w.-]+(?:/|$)").match
_BARE_ADDRESS = r"^[a-z0-9-]+(?:\.[a-z0-9-]+)+/"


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


class Keys(NamedTuple):
    """What `find_keys` returns for the index and the receipt, beyond what it puts into the batch."""

    ids: pa.Array
    urls: pa.Array
    """The first URL of each row, as it is written."""
    columns: dict[str, list[str]]
    """The columns that gave an `id`, a `URL` and a `date`."""
    unread_dates: list[Any]


def find_keys(table: Table, columns: Columns, batch: Batch, needs_match: bool) -> Keys:
    """Fill a batch with the rows' ids, subjects and dates. With `needs_match`, only an index can check a row."""
    used: dict[str, list[str]] = {"id": [], "URL": [], "date": []}
    ids = _find_ids(table, columns, used["id"])
    times, unread_dates = _find_times(table, columns, used["date"])
    written, pages = _find_urls(table, columns, used["URL"], batch.unreadable)
    if pages.null_count:  # Dolma keeps the URL as the id.
        rows = np.flatnonzero(as_mask(pc.and_(pages.is_null(), pc.match_substring(ids, "://"))))
        if len(rows):
            written.append(WrittenUrls(rows, ids.take(rows)))
            pages = pc.coalesce(pages, scattered(ids.take(rows), rows, table.size))
            used["URL"] += used["id"]
    batch.set_documents(ids, Subjects.of_written(written), times, needs_match)
    return Keys(ids, pages, used, unread_dates)


def _find_ids(table: Table, columns: Columns, used: list[str]) -> pa.Array:
    """Give each row's first id. The columns that give any join `used`."""
    ids = pa.nulls(table.size, pa.string())
    for column in table.columns(columns.id_paths):
        filled = pc.coalesce(ids, as_ids(column))
        if filled.null_count < ids.null_count:
            ids = filled
            used.append(column.name)
        if not ids.null_count:
            break
    return ids


def as_ids(column: Column) -> pa.Array:
    """Read texts, numbers and UUIDs as texts without spaces around them. All else is null."""
    if column.array is not None and pa.types.is_integer(column.array.type):
        return column.array.cast(pa.string())
    ids = pc.utf8_trim_whitespace(column.texts)
    ids = pc.if_else(pc.equal(ids, ""), None, ids)
    if not column.texts.null_count:
        return ids
    is_other = column.is_present & ~as_mask(column.texts.is_valid())
    values = column.values_at(is_other.nonzero()[0])
    others = [str(value) if type(value) is int else as_text(value) for value in values]
    return pc.replace_with_mask(ids, is_other, pa.array(others, pa.string()))


def as_text(value: object) -> str | None:
    """Give a string, bytes or a UUID as valid text. Give None for an empty value, or one of another type."""
    if isinstance(value, str):
        value = value.strip().encode(errors="replace")  # JSON can spell half of a surrogate pair.
    if isinstance(value, bytes):
        return value.decode(errors="replace") or None
    return str(value) if isinstance(value, UUID) else None


def _find_times(table: Table, columns: Columns, used: list[str]) -> tuple[Numbers, list[Any]]:
    """Give each row's first date that can be read, and for a row without one, what stood in its place."""
    paths = columns.date_paths
    if not columns.date and table.has("metadata.warc_url"):  # Dolma's extractor has the file's date as `warc_date`.
        paths = ["created", *paths]
    times = np.zeros(table.size, np.int64)
    unread: dict[int, Any] = {}
    for column in table.columns(paths):
        known_before = np.count_nonzero(times)
        times = np.where(times, times, _plain_times(column))
        rows = NO_NUMBERS if times.all() else np.flatnonzero((times == 0) & column.is_present)
        values = column.values_at(rows)
        times[rows] = [as_time(value) or 0 for value in values]
        unread = dict(zip(rows.tolist(), values, strict=True)) | unread
        if np.count_nonzero(times) > known_before:
            used.append(column.name)
        if times.all():
            return times, []
    return times, [value for row, value in sorted(unread.items()) if not times[row] and value != ""]


def _plain_times(column: Column) -> Numbers:
    """Read a column that holds times, or only ISO 8601, as nearly all do. Any other gives zeros."""
    times = None if column.array is None else in_milliseconds(column.array)
    for zone in ("UTC", None):
        if times is None:
            with suppress(pa.ArrowInvalid):
                times = in_milliseconds(column.texts.cast(pa.timestamp("us", zone)))
    if times is None:
        return np.zeros(len(column.texts), np.int64)
    return plausible_times(as_numbers(times))


def _find_urls(
    table: Table, columns: Columns, used: list[str], unreadable: dict[int, str]
) -> tuple[list[WrittenUrls], pa.Array]:
    """Give all the URLs, and each row's first.

    Of the usual columns for a page's URL, the first with a value counts. All the other URL columns add to it.
    """
    all_urls = []
    pages = pa.nulls(table.size, pa.string())
    further_paths = [path.lower() for path in columns.urls or USUAL_FURTHER_URLS]
    for column in table.columns(columns.url_paths):
        if column.name.strip().lower() in further_paths:
            is_wanted = column.is_present & ~as_mask(pc.equal(column.texts, pages))
        else:
            is_wanted = column.is_present & as_mask(pages.is_null())
        may_name_files = column.name.lower().rpartition(".")[2] in _MAY_HOLD_FILES and not columns.urls
        plain, is_other = _plain_urls(column, is_wanted, may_name_files)
        others = _other_urls(column, np.flatnonzero(is_other), pages, may_name_files, unreadable)
        for written in (plain, others):
            if len(written.rows):
                all_urls.append(written)
                is_first = starts_of_runs(written.rows)
                firsts = scattered(kept(written.texts, is_first), written.rows[is_first], table.size)
                pages = pc.coalesce(pages, firsts)
        if len(plain.rows) or len(others.rows):
            used.append(column.name)
    return all_urls, pages


def _plain_urls(column: Column, is_wanted: Mask, may_name_files: bool) -> tuple[WrittenUrls, Mask]:
    """Read the values that are one URL, or a list of such, and tell which of the wanted values are neither."""
    array = column.array
    if array is not None and (pa.types.is_list(array.type) or pa.types.is_large_list(array.type)):
        rows, items = WrittenUrls.of_lists(array)
        texts = as_sound_texts(items)
        is_plain = _are_single_urls(texts, may_lack_scheme=False)
        is_other = np.zeros(len(array), bool)
        is_other[rows[as_mask(items.is_valid()) & ~is_plain]] = True
    else:
        rows = np.arange(len(is_wanted))
        texts = column.texts
        is_plain = _are_single_urls(texts, may_lack_scheme=not may_name_files)
        is_other = ~is_plain
    is_taken = is_plain & (is_wanted & ~is_other)[rows]
    return WrittenUrls(rows[is_taken], kept(texts, is_taken)), is_wanted & is_other


def _are_single_urls(texts: pa.Array, may_lack_scheme: bool) -> Mask:
    """Tell which texts start as a URL does, and have nothing that could stand between two, or around one."""
    text, bounds = bytes_of(texts)
    starts_right = np.zeros(len(texts), bool)
    for start in _WEB:
        rows = np.flatnonzero(as_mask(pc.starts_with(texts, start)) & (np.diff(bounds) > len(start)))
        starts_right[rows] = ~np.isin(text[bounds[rows] + len(start)], list(b"/:?#@"))
    if may_lack_scheme and not starts_right.all():
        starts_right |= as_mask(pc.match_substring_regex(texts, _BARE_ADDRESS))
    is_odd = (text <= ord(" ")) | (text > ord("~")) | (text == ord("|"))
    return starts_right & (count_in_each(is_odd, bounds) == 0)


def _other_urls(
    column: Column, rows: Numbers, pages: pa.Array, may_name_files: bool, unreadable: dict[int, str]
) -> WrittenUrls:
    """Read values of any shape one by one, and note those that cannot be read."""
    owners = []
    texts = []
    for row, value, page in zip(rows.tolist(), column.values_at(rows), pages.take(rows).to_pylist(), strict=True):
        urls, is_read = web_urls_in(value, page, may_name_files)
        if not is_read:
            unreadable.setdefault(row, f"{column.name} {value!r:.200}")
        owners += [row] * len(urls)
        texts += urls
    return WrittenUrls(np.array(owners, np.int64), pa.array(texts, pa.string()))


def web_urls_in(value: object, page: str | None = None, may_name_files: bool = False) -> tuple[list[str], bool]:
    """Give the URLs in a value that name a host, and whether there was nothing else in it."""
    urls, is_read = urls_in(value, page, may_name_files)
    with_hosts = [url for url in urls if _STARTS_WITH_A_HOST(url) or urls_written_as(url)]
    return with_hosts, is_read and len(with_hosts) == len(urls)


def likely_url_columns(table: Table) -> list[str]:
    """Name the columns in which some value holds a web URL, as a hint in an error message."""

    def holds_urls(path: str) -> bool:
        for value in table.values(path) or ():
            urls, _ = urls_in(value, None, True)
            if any(url.startswith(_WEB) for url in urls):
                return True
        return False

    return list(filter(holds_urls, table.paths()))
