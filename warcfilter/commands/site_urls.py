"""The URLs that someone must fetch for a site store to cover an index."""

import re
import time
from collections.abc import Iterable, Iterator
from itertools import filterfalse

import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.errors import UsageError
from warcfilter.index.engine import Rows, connect
from warcfilter.index.parts import BATCH_ROWS
from warcfilter.index.reader import Index
from warcfilter.index.rejudged import open_rejudged
from warcfilter.index.schema import OTHER_URLS, decode_statements
from warcfilter.model import Statement
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import make_judge
from warcfilter.signals import SITE_PATHS, rsl
from warcfilter.sites.store import NEWEST
from warcfilter.storage.locations import Location, Locations, as_list
from warcfilter.urls import Url, parse_url

_SCHEMA = pa.schema([("origin", pa.string()), ("pages", pa.int64())])
# The list is meant for wget, so a crawled URL gets in only if it is plainly a web address.
_ORIGIN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?\Z", re.ASCII)
_LICENCES = "licences"
_TOP_ORIGINS = """
WITH origins AS (SELECT origin, split_part(origin, '/', 3) AS host, sum(pages) AS pages FROM captures GROUP BY ALL),
     hosts AS (SELECT host, sum(pages) AS pages FROM origins WHERE pages > 0 GROUP BY ALL ORDER BY 2 DESC, 1 LIMIT {})
SELECT origin FROM origins JOIN hosts USING (host) ORDER BY hosts.pages DESC, host, origins.pages DESC, origin
"""


def site_urls(
    index: Locations,
    *,
    sites: Location | None = None,
    only: Iterable[str] = (),
    top: int | None = None,
    older_than: float | None = None,
) -> Iterator[str]:
    """The URL of each site file of each indexed origin, and of each linked licence, once.

    `only` names kinds of file, such as `robots.txt`, and `top` is a number of hosts, those with most pages first.
    With `sites`, it leaves out what that store has, unless that is more than `older_than` days old.
    """
    kinds = {path.rpartition("/")[2] for path in SITE_PATHS} | {_LICENCES}
    chosen = {name.strip().lower().rpartition("/")[2] for name in as_list(only)} or kinds
    if unknown := chosen - kinds:
        raise UsageError(f"unknown kind of site file {min(unknown)!r}; the kinds are {', '.join(sorted(kinds))}")
    if older_than is not None and sites is None:
        raise UsageError("--older-than needs the store whose files it is about; give it with --sites")
    indexes, judge = [view.index for view in open_rejudged(index, {})], make_judge({"sites": sites})
    oldest = -1 if older_than is None else time.time() - older_than * 86400

    def is_at_hand(url: str) -> bool:
        return bool(judge.sites) and any(file.time > oldest for file in judge.sites.fetch(url, NEWEST))  # type: ignore[union-attr]

    return filterfalse(is_at_hand, _wanted(indexes, judge, chosen, top))


def _wanted(indexes: list[Index], judge: Judge, kinds: set[str], top: int | None) -> Iterator[str]:
    paths = [path for path in SITE_PATHS if path.rpartition("/")[2] in kinds]
    named, linked = set[Url](), set[str]()

    def batches() -> Iterator[pa.RecordBatch]:
        """Licences go through the same sorting as origins, with no pages."""
        for batch in (
            batch
            for index in indexes
            for batch in index.batches(["url", OTHER_URLS.name, "statements"], ["statements"])
        ):
            urls = pa.concat_arrays([batch["url"], batch[OTHER_URLS.name].flatten()])
            yield _origins(pc.struct_field(pc.extract_regex(urls, "^(?P<start>[^/]*//[^/?#]*)"), 0).drop_null())
            texts = batch["statements"].dictionary.to_pylist() if _LICENCES in kinds and not top else ()
            links = [str(url) for text in texts if '"link"' in text for url in _licences(decode_statements(text))]
            yield pa.record_batch([links, [0] * len(links)], _SCHEMA)

    query = (
        _TOP_ORIGINS.format(int(top))
        if top
        else "SELECT origin FROM captures GROUP BY ALL ORDER BY max(pages) = 0, origin"
    )
    with connect(Rows(_SCHEMA, batches)) as database:
        for batch in database.sql(query).to_arrow_reader(BATCH_ROWS):
            for address in batch["origin"].to_pylist():
                if not _ORIGIN.match(address):
                    linked.add(address)
                    yield address
                    continue
                yield from (address + path for path in paths)
                named.update(_licences(judge.url(address).statements) if judge.sites and _LICENCES in kinds else ())
    yield from sorted(set(map(str, named)) - linked)


def _licences(statements: Iterable[Statement]) -> Iterator[Url]:
    urls = (parse_url(each.link) for each in statements if each.signal == rsl.SIGNAL and each.link)
    return (url for url in urls if _ORIGIN.match(url.origin))


def _origins(starts: pa.Array) -> pa.RecordBatch:
    """Count the pages of each origin. Nearly all are normal already, and parsing each would take most of the time."""
    counts = pa.RecordBatch.from_struct_array(starts.value_counts()).rename_columns(_SCHEMA.names)
    is_normal = pc.match_substring_regex(counts["origin"], r"^https?://[a-z0-9_.-]*[a-z0-9]$")
    others = (
        row | {"origin": parse_url(row["origin"]).origin} for row in counts.filter(pc.invert(is_normal)).to_pylist()
    )
    mended = pa.RecordBatch.from_pylist([row for row in others if _ORIGIN.match(row["origin"])], _SCHEMA)
    return pa.concat_batches([counts.filter(is_normal).cast(_SCHEMA), mended])
