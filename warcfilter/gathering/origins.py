"""Lists the sites that datasets, indexes or lists of URLs lead to, with the rows of each. Asks no site anything.

Each source yields batches of origins and their counts. These go to a temporary file, and DuckDB adds them up and
sorts them, since there may be more sites than fit in memory.
"""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.copies import SERVICES, originals_of
from warcfilter.datasets.documents import DatasetOptions
from warcfilter.datasets.formats import open_any, read_dataset
from warcfilter.datasets.keys import Columns
from warcfilter.errors import UsageError, WarcfilterError, redact
from warcfilter.fetch.addresses import literal_address
from warcfilter.index.exported import ExportedList, is_list
from warcfilter.index.layout import Layout
from warcfilter.index.reader import Index
from warcfilter.index.receipts import ReceiptName
from warcfilter.index.rejudged import open_rejudged
from warcfilter.index.schema import OTHER_URLS
from warcfilter.model import decode_statements
from warcfilter.pipeline import run_pipeline
from warcfilter.rules.judge import Judge
from warcfilter.rules.policy import PRESETS
from warcfilter.runners.task import Failure
from warcfilter.signals import rsl
from warcfilter.storage.locations import STDIN, Locations, Source, as_list
from warcfilter.storage.opening import read_in_pieces
from warcfilter.storage.streams import Progress
from warcfilter.urls import is_web_address, parse_typed_url, parse_url
from warcfilter.work.inputs import NAMES, Work
from warcfilter.work.inventory import follows_line_for_line, take_inventory
from warcfilter.work.running import run

_SCHEMA = pa.schema([("origin", pa.string()), ("pages", pa.int64())])
_SITES = """
WITH origins AS (SELECT origin, split_part(origin, '/', 3) AS host, sum(pages) AS pages FROM captures GROUP BY ALL),
     hosts AS (SELECT host, sum(pages) AS pages, sum(sum(pages)) OVER () AS total FROM origins GROUP BY host
               ORDER BY pages DESC, host {limit})
SELECT origin, origins.pages::BIGINT, total::BIGINT FROM origins JOIN hosts USING (host)
ORDER BY origins.pages = 0, {order}
"""
_FIT_IN_LITTLE_MEMORY = 100 << 20
_LARGEST_FIRST = "hosts.pages DESC, host, origins.pages DESC, origin"
_LIST_NAME = re.compile(r"(?i)(?:\.txt|\.list|urls|hosts|domains)(?:\.gz)?$")


class Site(NamedTuple):
    address: str
    """An origin, or `//host` for a host without a scheme. A licence that a page links to has its URL, and no rows."""
    rows: int
    all_rows: int
    """The rows of all sites together, including those that `top` leaves out."""


def sites_of(sources: Locations, top: int | None, columns: Columns, work: Work, largest_first: bool) -> Iterator[Site]:
    """Stream the sites of some sources, or with `top` those of the largest hosts. Wrong sources fail at once."""
    if top is not None and top < 1:
        raise UsageError("--top must be at least 1")
    names = as_list(sources)
    indexes = list(filter(_is_index, names))
    lists = [name for name in names if name not in indexes and _is_list_of_urls(name)]
    others = [name for name in names if name not in (*indexes, *lists)]
    views = open_rejudged(indexes, {}) if indexes else []
    datasets = []
    if others or not names:
        inventory = take_inventory(others, work, None, NAMES["documents"], named=False)
        datasets = [source for source in inventory.data if not follows_line_for_line(source)]

    def batches() -> Iterator[pa.RecordBatch]:
        for view in views:
            yield from _in_index(view.index, with_licences=not top)
        for name in lists:
            yield from _in_list(name)
        for _, counts in run(partial(_in_dataset, columns), datasets, work):
            if isinstance(counts, Failure):
                raise WarcfilterError(str(counts))
            yield counts

    order = _LARGEST_FIRST if largest_first or top else "origin"
    limit = f"LIMIT {top:d}" if top else ""
    return _ranked(batches(), _SITES.format(limit=limit, order=order))


def _ranked(batches: Iterator[pa.RecordBatch], query: str) -> Iterator[Site]:
    with tempfile.TemporaryFile() as spool, tempfile.TemporaryFile() as ranking:
        # Workers are forked before DuckDB starts its threads.
        with pa.ipc.new_stream(spool, _SCHEMA) as writer:
            for batch in batches:
                writer.write_batch(batch)
        size = spool.tell()
        spool.seek(0)
        from warcfilter.index.engine import Rows, connect

        with connect(Rows(_SCHEMA, lambda: pa.ipc.open_stream(spool))) as database:
            # DuckDB takes all the memory that it may before it uses the disk. Only the longest lists need much.
            if size < _FIT_IN_LITTLE_MEMORY:
                database.execute("SET memory_limit = '150MB'; SET threads = 1")
            result = database.sql(query).to_arrow_reader(4096)
            with pa.ipc.new_stream(ranking, result.schema) as writer:
                for batch in result:
                    writer.write_batch(batch)
            del result
        # A fetch takes hours over these, and needs the memory that DuckDB has now given back.
        ranking.seek(0)
        for batch in pa.ipc.open_stream(ranking):
            yield from map(Site, *(column.to_pylist() for column in batch.columns), strict=True)


def _is_index(name: str) -> bool:
    if is_list(name):
        with suppress(WarcfilterError):
            return bool(ExportedList(name))
        return False
    with suppress(WarcfilterError, OSError):
        layout = Layout.at(name)
        has_parts = any(ReceiptName.parse(part.filename) or part.is_sorted for part in layout.parts)
        return has_parts or bool(layout.missing_files())
    return False


def _is_list_of_urls(name: str) -> bool:
    return name == STDIN or (not os.path.isdir(name) and bool(_LIST_NAME.search(name)))


def _in_index(index: Index, with_licences: bool) -> Iterator[pa.RecordBatch]:
    """Count the origins of an index's URLs, and of the originals that they spell out. Also give the linked licences."""
    for batch in index.batches(["url", OTHER_URLS.name, "statements"], ["statements"]):
        pages = batch["url"]
        if index.settings.source == "documents":  # A dataset may spell a URL in angle brackets, or without a scheme.
            pages = pc.replace_substring_regex(pc.utf8_trim(pages, "<>"), r"^(?://)?([^/:]+\.)", r"https://\1")
        urls = pa.concat_arrays([pages, batch[OTHER_URLS.name].flatten()])
        yield _count_origins(urls)
        candidates = urls.filter(pc.match_substring_regex(urls, "|".join(map(re.escape, SERVICES)), ignore_case=True))
        originals = [str(original) for url in candidates.to_pylist() for original in originals_of(parse_url(url))]
        yield _count_origins(pa.array(originals, pa.string()))
        texts = [text for text in batch["statements"].dictionary.to_pylist() if with_licences and '"link"' in text]
        links = []
        for text in texts:
            for statement in decode_statements(text):
                if statement.signal == rsl.SIGNAL and statement.link:
                    link = parse_url(str(statement.link))
                    if is_web_address(link):
                        links.append(str(link))
        yield pa.record_batch([links, [0] * len(links)], _SCHEMA)


def _in_list(name: str) -> Iterator[pa.RecordBatch]:
    """Read a URL or a host from each line."""
    number = 0
    for piece in read_in_pieces(name):
        counts = Counter[str]()
        for line in piece.splitlines():
            number += 1
            entry = line.strip().strip('"')
            if not entry or entry.startswith("#"):
                continue
            url, *twin = parse_typed_url(entry)
            if not is_web_address(url) or not ("." in url.host or literal_address(url.host)):
                raise UsageError(f"{redact(name)}, line {number}: {entry[:100]!r} is not one URL or host")
            # An entry has a twin if it names no scheme.
            address = url.origin.removeprefix("https:") if twin else url.origin
            counts[address] += 1
        yield pa.record_batch([list(counts), list(counts.values())], _SCHEMA)


def _in_dataset(columns: Columns, source: Source, progress: Progress) -> pa.RecordBatch:
    counts = [_count_origins(pa.nulls(0, pa.string()))]
    with open_any(source, progress) as (kind, stream):
        if kind == "warc":
            raise WarcfilterError("this is a WARC file; name the index that `warcfilter scan` makes of it")
        with read_dataset(source, kind, stream, DatasetOptions(columns), None) as (reading, _):
            for batch in run_pipeline(reading, Judge(PRESETS["default"])):
                counts.append(_count_origins(batch.subjects.urls))
    totals = pa.Table.from_batches(counts).group_by("origin", use_threads=False).aggregate([("pages", "sum")])
    return pa.record_batch([totals["origin"].combine_chunks(), totals["pages_sum"].combine_chunks()], _SCHEMA)


def _count_origins(urls: pa.Array) -> pa.RecordBatch:
    """Count the pages of each origin. Nearly all are normal already, and parsing each would take most of the time."""
    starts = pc.struct_field(pc.extract_regex(urls, "^(?P<start>[^/]*//[^/?#]*)"), 0).drop_null()
    counts = pa.RecordBatch.from_struct_array(starts.value_counts()).rename_columns(_SCHEMA.names)
    is_normal = pc.match_substring_regex(counts["origin"], r"^https?://[a-z0-9_.-]*[a-z0-9]$")
    others = (
        row | {"origin": parse_url(row["origin"]).origin} for row in counts.filter(pc.invert(is_normal)).to_pylist()
    )
    mended = pa.RecordBatch.from_pylist([row for row in others if is_web_address(parse_url(row["origin"]))], _SCHEMA)
    return pa.concat_batches([counts.filter(is_normal).cast(_SCHEMA), mended])
