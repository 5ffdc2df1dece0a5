"""Reads the site files that a team's own fetcher got, from a JSONL, Parquet, CSV or TSV table.

Each row becomes a capture with a status, and from there goes the same way as one from a WARC file.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from time import time as now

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
    all_spellings = tuple(chain(*_COLUMNS.values()))
    options = DatasetOptions(Columns(keep=all_spellings), unmatched_words=("", ""), max_record_size=max_record_size)
    checksum = xxh3_128()
    started = int(now())
    columns_seen: set[str] = set()
    rows = 0
    has_rows = False
    has_site_files = False
    with open_any(source, None) as (kind, stream), read_dataset(source, kind, stream, options, None) as (file, _):
        for table, _ in file.tables():
            columns = {name: table.values(*paths) for name, paths in _COLUMNS.items()}
            additions = Additions(input_stamp(source))
            columns_seen.update(name for name, values in columns.items() if values)
            has_rows |= bool(table.size)
            if table.size and not columns["url"]:
                break
            urls, *rest = (values or [None] * table.size for values in columns.values())
            for url, text, time, raw_status, location, error in zip(map(as_text, urls), *rest, strict=True):
                rows += 1
                status = _status(rows, raw_status, bool(text), bool(error))
                # A CSV file cannot tell an empty text from none, but the status says that the file came.
                if text is None and kind == "csv":
                    text = ""
                capture = _capture(rows, url, text, time)
                target = ""
                if location and 300 <= status < 400:
                    target = str(parse_url(resolve(capture.url, str(location))))
                checksum.update(repr((capture.url, capture.fetch_time, status, target, capture.body)).encode())
                add_capture(additions, capture, status, target)
                has_site_files |= capture.address.path in SITE_PATHS
            additions.undated = [row._replace(time=started) for row in additions.captures if not row.time]
            additions.captures = [row for row in additions.captures if row.time]
            yield additions
        if has_rows and not columns_seen >= {"url", "text"}:
            column_names = ", ".join(file.sample().paths())[:1000]
            raise WarcfilterError(
                f"a table of site files needs the columns url and text; its columns are {column_names}"
            )
    if rows and not has_site_files:
        raise WarcfilterError("no row's url is that of a site file, such as https://a.example/robots.txt")
    stamp = input_stamp(source)
    if not source.version:  # Only its content can tell such a table from another.
        stamp += checksum.hexdigest()
    yield Additions(stamp, checksum.hexdigest())


def _capture(row: int, url: str | None, text: object, time: object) -> Capture:
    body = text.encode(errors="replace") if isinstance(text, str) else text
    moment = as_time(time)
    if not url:
        raise WarcfilterError(f"row {row} has no url")
    if not isinstance(body, bytes | None):
        raise WarcfilterError(f"row {row}: its text is {text!r:.60}, which is no text")
    if time and not moment:
        raise WarcfilterError(f"row {row}: its fetch_time is {time!r:.60}; write it as 2026-05-18T12:00:00Z")
    capture = make_capture(str(parse_typed_url(url)[0]), {}, None if body is None else memoryview(body))
    capture.fetch_time = datetime.fromtimestamp(moment / 1000, UTC) if moment else None
    return capture


def _status(row: int, status: object, has_text: bool, has_error: bool) -> int:
    """Give a row's HTTP status, or `FAILED`. An empty text is an empty file only if a status tells of success."""
    written = "" if status is None else str(status).strip().lower().removesuffix(".0").removeprefix("nan")
    match = re.fullmatch(r"(\d{3})(?: [a-z ]+)?", written)
    if match:
        code = int(match[1])
        return FAILED if has_error and code < 300 else code
    if written in _SUCCESS or (has_text and not written):
        return FAILED if has_error else 200
    if has_text:
        raise WarcfilterError(f"row {row}: its status is {status!r:.60}, and not a number such as 200")
    return FAILED
