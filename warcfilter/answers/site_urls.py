"""The URLs that someone must fetch for a site store to cover an index."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.index.engine import Rows, connect
from warcfilter.index.reader import BATCH_ROWS, Index
from warcfilter.index.schema import decode_statements
from warcfilter.judging import Judge
from warcfilter.signals import SITE_PATHS, rsl
from warcfilter.urls import parse_url

_SCHEMA = pa.schema([("url", pa.string()), ("is_origin", pa.bool_())])
# The list is meant for wget, so a crawled URL gets in only if it is plainly a web address.
_ORIGIN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?\Z", re.ASCII)


def list_site_urls(index: Index, judge: Judge) -> Iterator[str]:
    """What the judge's site store already has is left out."""

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in index.batches(["url", "statements"], dictionaries=["statements"]):
            starts = pc.struct_field(pc.extract_regex(batch["url"], "^(?P<start>[^/]*//[^/?#]*)"), 0)
            origins = _origins(pc.unique(starts).drop_null())
            said = [*map(decode_statements, batch["statements"].dictionary.to_pylist())]
            said += [judge.url(origin).statements for origin in origins.to_pylist()] if judge.sites else []
            links = [parse_url(one.link) for some in said for one in some if one.signal == rsl.SIGNAL and one.link]
            licences = pa.array([str(url) for url in links if _ORIGIN.match(url.origin)], pa.string())
            for urls, is_origin in ((origins, True), (licences, False)):
                yield pa.record_batch([urls, pa.repeat(is_origin, len(urls))], _SCHEMA)

    with connect(Rows(_SCHEMA, batches)) as database:
        for batch in database.sql("SELECT DISTINCT * FROM captures ORDER BY ALL").to_arrow_reader(BATCH_ROWS):
            rows = zip(batch["url"].to_pylist(), batch["is_origin"].to_pylist(), strict=True)
            urls = (url + path for url, is_origin in rows for path in (SITE_PATHS if is_origin else [""]))
            yield from (url for url in urls if not judge.sites.fetch(url, None)) if judge.sites else urls


def _origins(starts: pa.Array) -> pa.Array:
    """Nearly all are normal already, and parsing each would take most of the time."""
    is_normal = pc.match_substring_regex(starts, r"^https?://[a-z0-9_.-]*[a-z0-9]$")
    others = [parse_url(start).origin for start in starts.filter(pc.invert(is_normal)).to_pylist()]
    return pa.concat_arrays([starts.filter(is_normal), pa.array(filter(_ORIGIN.match, others), pa.string())])
