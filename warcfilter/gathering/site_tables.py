"""Adds to a site store what a team's own fetcher got, from a JSONL, Parquet, CSV or TSV table."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from time import time as now
from typing import Any

from xxhash import xxh3_128

from warcfilter.datasets.documents import DatasetOptions
from warcfilter.datasets.formats import open_any, read_dataset
from warcfilter.datasets.keys import Columns, as_text
from warcfilter.dates import as_time
from warcfilter.errors import WarcfilterError
from warcfilter.model import Capture
from warcfilter.signals import SITE_PATHS
from warcfilter.sites.additions import Additions, input_stamp
from warcfilter.sites.collecting import add_capture
from warcfilter.sites.format import FAILED
from warcfilter.storage.locations import Source
from warcfilter.urls import parse_typed_url, parse_url, resolve
from warcfilter.warc.captures import make_capture

_COLUMNS = {
    "url": ("url",),
    "text": ("text", "content"),
    "fetch_time": ("fetch_time", "fetched_at", "timestamp", "date"),
    "status": ("status", "status_code", "http_status"),
    "location": ("location",),
    "error": ("error",),
}
_SUCCESS = ("ok", "success")


def read_table(source: Source, max_record_size: int) -> Iterator[Additions]:
    """Give the rows in parts, since a table may outgrow the memory. A row without a time counts as fetched now."""
    options = DatasetOptions(Columns(keep=tuple(chain(*_COLUMNS.values()))), False, ("", ""), False, max_record_size)
    checksum = xxh3_128()
    started = int(now())
    seen: set[str] = set()
    rows, has_rows, has_site_files = 0, False, False
    with open_any(source, None) as (kind, stream), read_dataset(source, kind, stream, options, None) as (file, _):
        for table, _ in file.tables():
            columns, additions = (
                {name: table.values(*paths) for name, paths in _COLUMNS.items()},
                Additions(input_stamp(source)),
            )
            seen.update(name for name, values in columns.items() if values)
            has_rows |= bool(table.size)
            if table.size and not columns["url"]:
                break
            urls, *rest = (values or [None] * table.size for values in columns.values())
            for url, text, time, written, location, error in zip(map(as_text, urls), *rest, strict=True):
                rows += 1
                status = _status(rows, written, bool(text), bool(error))
                # A CSV file cannot tell an empty text from none, but the status says that the file came.
                capture = _capture(rows, url, "" if text is None and kind == "csv" else text, time)
                target = str(parse_url(resolve(capture.url, str(location)))) if location and 300 <= status < 400 else ""
                checksum.update(repr((capture.url, capture.fetch_time, status, target, capture.body)).encode())
                add_capture(additions, capture, status, target)
                has_site_files |= capture.address.path in SITE_PATHS
            additions.undated = [row._replace(time=started) for row in additions.captures if not row.time]
            additions.captures = [row for row in additions.captures if row.time]
            yield additions
        if has_rows and not seen >= {"url", "text"}:
            found = ", ".join(file.sample().paths())[:1000]
            raise WarcfilterError(f"a table of site files needs the columns url and text; its columns are {found}")
    if rows and not has_site_files:
        raise WarcfilterError("no row's url is that of a site file, such as https://a.example/robots.txt")
    yield Additions(input_stamp(source) + ("" if source.version else checksum.hexdigest()), checksum.hexdigest())


def _capture(row: int, url: str | None, text: Any, time: Any) -> Capture:
    body, moment = text.encode(errors="replace") if isinstance(text, str) else text, as_time(time)
    if not url:
        raise WarcfilterError(f"row {row} has no url")
    if not isinstance(body, bytes | None):
        raise WarcfilterError(f"row {row}: its text is {text!r:.60}, which is no text")
    if time and not moment:
        raise WarcfilterError(f"row {row}: its fetch_time is {time!r:.60}; write it as 2026-05-18T12:00:00Z")
    capture = make_capture(str(parse_typed_url(url)[0]), {}, None if body is None else memoryview(body))
    capture.fetch_time = datetime.fromtimestamp(moment / 1000, UTC) if moment else None
    return capture


def _status(row: int, status: Any, has_text: bool, has_error: bool) -> int:
    """An empty text is an empty file only if a status says that the fetch went well."""
    written = "" if status is None else str(status).strip().lower().removesuffix(".0").removeprefix("nan")
    if number := re.fullmatch(r"(\d{3})(?: [a-z ]+)?", written):
        return FAILED if has_error and int(number[1]) < 300 else int(number[1])
    if written in _SUCCESS or (has_text and not written):
        return FAILED if has_error else 200
    if has_text:
        raise WarcfilterError(f"row {row}: its status is {status!r:.60}, and not a number such as 200")
    return FAILED
