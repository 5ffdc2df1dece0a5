"""Adds to a site store what a team's own fetcher got, from a JSONL or Parquet table."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from xxhash import xxh3_128

from warcfilter.datasets.columns import Columns, as_texts
from warcfilter.datasets.documents import DatasetOptions
from warcfilter.datasets.formats import open_any, read_dataset
from warcfilter.errors import WarcfilterError
from warcfilter.model import Capture, as_time
from warcfilter.signals import SITE_PATHS
from warcfilter.sites.builder import Additions, input_stamp
from warcfilter.sites.collecting import add_capture
from warcfilter.storage.locations import Source
from warcfilter.urls import parse_typed_url, parse_url, resolve
from warcfilter.warc.captures import make_capture

_COLUMNS = ("url", "text", "fetch_time", "status", "location")


def read_table(source: Source, max_record_size: int) -> Iterator[Additions]:
    """Give the rows in parts, since a table may outgrow the memory. A row without a time counts as fetched now."""
    options = DatasetOptions(Columns(keep=_COLUMNS), max_record_size=max_record_size)
    checksum, now, rows, has_site_files = xxh3_128(), datetime.now(UTC), 0, False
    with open_any(source, None) as (kind, stream), read_dataset(source, kind, stream, options, None) as (file, _):
        for table, _ in file.tables():
            columns, additions = [table.values(name) for name in _COLUMNS], Additions("")
            if table.size and not (columns[0] and (columns[1] or columns[3])):
                found = ", ".join(file.sample().paths())[:1000]
                raise WarcfilterError(f"a table of site files needs the columns url and text; its columns are {found}")
            urls, *rest = (column or [None] * table.size for column in columns)
            for url, text, time, status, location in zip(as_texts(urls), *rest, strict=True):
                rows += 1
                capture, status = _capture(rows, url, text, time), _status(rows, status)
                target = str(parse_url(resolve(capture.url, str(location)))) if location and 300 <= status < 400 else ""
                checksum.update(repr((capture.url, capture.fetch_time, status, target, capture.body)).encode())
                capture.fetch_time = capture.fetch_time or now
                add_capture(additions, capture, status, target)
                has_site_files |= capture.address.path in SITE_PATHS
            yield additions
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


def _status(row: int, status: Any) -> int:
    if status in (None, ""):
        return 200
    if not (digits := str(status).strip().removesuffix(".0")).isdecimal() or len(digits) > 3:
        raise WarcfilterError(f"row {row}: its status is {status!r:.60}, and not a number such as 200")
    return int(digits)
