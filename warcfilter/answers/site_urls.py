"""The URLs that someone must fetch for a site store to cover an index."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.index.engine import Rows, connect
from warcfilter.index.reader import BATCH_ROWS, Index
from warcfilter.index.schema import decode_statements
from warcfilter.signals import SITE_PATHS, rsl
from warcfilter.urls import parse_url

_SCHEMA = pa.schema([("url", pa.string()), ("is_origin", pa.bool_())])
# The list is meant for wget, so a crawled URL gets in only if it is plainly a web address.
_ORIGIN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?", re.ASCII)


def list_site_urls(index: Index) -> Iterator[str]:
    def batches() -> Iterator[pa.RecordBatch]:
        for batch in index.batches(["url", "statements"], dictionaries=["statements"]):
            starts = pc.struct_field(pc.extract_regex(batch["url"], "^(?P<start>[^/]*//[^/?#]*)"), 0)
            urls = [(parse_url(start), True) for start in pc.unique(starts).drop_null().to_pylist()]
            for statements in batch["statements"].dictionary.to_pylist():
                links = (said.link for said in decode_statements(statements) if said.signal == rsl.SIGNAL)
                urls += [(parse_url(link), False) for link in links if link]
            found = [
                {"url": url.origin if is_origin else str(url), "is_origin": is_origin}
                for url, is_origin in urls
                if _ORIGIN.fullmatch(url.origin)
            ]
            yield pa.RecordBatch.from_pylist(found, _SCHEMA)

    with connect(Rows(_SCHEMA, batches)) as database:
        for batch in database.sql("SELECT DISTINCT * FROM captures ORDER BY ALL").to_arrow_reader(BATCH_ROWS):
            for row in batch.to_pylist():
                yield from (row["url"] + path for path in (SITE_PATHS if row["is_origin"] else [""]))
