"""Declares the keywords that commands share, finds the inputs that they name, and picks a shard's share of those.

It goes by names and listings, and looks into no input.
"""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

from warcfilter.errors import MissingFileError, UsageError, redact
from warcfilter.rules.judge import Choice
from warcfilter.rules.loading import Rules
from warcfilter.rules.settings import Kind
from warcfilter.runners.task import block_of
from warcfilter.storage.folder import Folder
from warcfilter.storage.inputs import distinct, find_sources, read_listing, sources_below
from warcfilter.storage.locations import Location, Locations, Source, as_list
from warcfilter.warc.records import MAX_RECORD_SIZE

COMPRESSED = r"(?:\.(?:gz|zstd?|lz4|xz|bz2))?$"
WARC_NAME = re.compile(rf"\.w?arc{COMPRESSED}", re.IGNORECASE)
APPLIED_NAME = re.compile(
    rf"\.(?:warc|wet|wat|jsonl?|ndjson|parquet|parq|pq|csv|tsv|tar|tgz){COMPRESSED}", re.IGNORECASE
)
COMMON_CRAWL = "https://data.commoncrawl.org"
CRAWL = re.compile(r"CC-MAIN-\d{4}(?:-\d{2}|-\d{4})?|(CC-NEWS)-(\d{4})-(\d\d)")
_LISTING = re.compile(r"\.paths(?:\.gz)?$")
_LOOKS_LIKE_DATA = re.compile(r"\.(?:warc|wacz|json|parquet|gz$|zst$)")
DERIVED_NAME = re.compile(rf"\.w[ae]t{COMPRESSED}", re.IGNORECASE)
NAMES: dict[Kind, re.Pattern[str]] = {
    "warc": WARC_NAME,
    "wat": re.compile(rf"\.wat{COMPRESSED}", re.IGNORECASE),
    "documents": re.compile(rf"\.(?:jsonl?|ndjson|parquet|parq|pq|csv|tsv|tar|tgz|wet){COMPRESSED}", re.IGNORECASE),
}
"""What a search of a folder takes, for each kind of input."""


class Work(TypedDict, total=False):
    """The keywords that say how to get through the files."""

    jobs: int | None
    paths: Location | None
    base: Location | None
    limit: int | None
    shard: tuple[int, int] | None
    ray: str | bool | None
    progress: bool


class Options(Rules, Work, total=False):
    """The keywords of every command that judges files."""


class CrawlOptions(Options, total=False):
    crawl: str | None


class DatasetKeywords(TypedDict, total=False):
    """The keywords that say how the rows of a dataset are read and matched."""

    index: Locations
    id_column: str | None
    url_column: str | Iterable[str] | None
    date_column: str | None
    keep_columns: Iterable[str]
    unmatched: Choice | None


class Limits(NamedTuple):
    """How a WARC file is read."""

    max_record_size: int = MAX_RECORD_SIZE
    salvage: bool = False


def gather(
    inputs: Locations,
    work: Work,
    wanted: re.Pattern[str],
    skip: Folder | None,
    notes: list[str],
    named: bool = True,
    crawl_part: str = "warc",
) -> list[Source]:
    """Find the inputs of all shards. Files that a search passes over are named in `notes`.

    Unless their outputs are `named` after them, two inputs may have one name.
    """
    derived: set[str] = set()
    others: set[str] = set()

    def is_wanted(name: str) -> bool:
        if wanted.search(name):
            return True
        if DERIVED_NAME.search(name):
            derived.add(name)
        else:
            others.add(name)
        return False

    paths = work.get("paths")
    base = work.get("base")
    limit = work.get("limit")
    crawls = crawls_of(work)
    if bool(paths) != bool(base) and not (crawls and base):
        raise UsageError("--paths and --base go together: the listing, and the folder or URL that its paths are below")
    if limit is not None and limit < 1:
        raise UsageError("the limit must be at least 1")
    _refuse_listings_and_crawls(inputs)
    try:
        files = list(find_sources(as_list(inputs), is_wanted, skip.location if skip else None))
        if paths and base:
            files += sources_below(os.fspath(base), read_listing(os.fspath(paths))[:limit])
        for crawl in crawls:
            files += sources_below(crawl_base(work), crawl_listing(crawl, crawl_part, work)[:limit])
        sources = distinct(files) if named else list({source.location: source for source in files}.values())
    except UsageError as error:
        hint = ""
        if derived:
            hint += "; WAT files are for `warcfilter scan --wat`, and WET files for `warcfilter apply`"
        if any(name.lower().endswith(".wacz") for name in others):
            hint += "; unzip WACZ files first"
        raise type(error)(f"{error}{hint}") from None
    if not sources:
        raise UsageError("name at least one input, a crawl with --crawl, or a listing with --paths")
    if derived:
        notes.append(
            f"Skipped {len(derived):,} WET or WAT file(s); `scan --wat` indexes WAT files, and `apply` filters both."
        )
    # Only what looks like data is worth a note, and whoever asks for WAT files expects WARC files to be skipped.
    notable = {
        name
        for name in others
        if not (wanted is NAMES["wat"] and WARC_NAME.search(name)) and _LOOKS_LIKE_DATA.search(name.lower())
    }
    if notable:
        notes.append(f"Skipped {len(notable):,} file(s) with other endings, such as {min(notable)}.")
    return sources[:limit]


def _refuse_listings_and_crawls(inputs: Locations) -> None:
    """Refuse a listing or a crawl's name that is given as if it were an input."""
    for name in as_list(inputs):
        if _LISTING.search(name):
            raise UsageError(
                f"{redact(name)} is a listing of files; give it with --paths and --base, or use --crawl ID"
            )
        if CRAWL.fullmatch(name.upper()) and not os.path.exists(name):
            raise UsageError(f"{name} is the name of a crawl; give it as --crawl {name}")


def names_inputs(inputs: Locations, work: Work) -> bool:
    """Tell whether the user has named any input, directly or by a listing or a crawl."""
    return bool(as_list(inputs) or work.get("paths") or crawls_of(work))


def crawls_of(work: Work) -> list[str]:
    return [crawl.strip().upper() for crawl in as_list(work.get("crawl"))]  # type: ignore[arg-type]


def crawl_base(work: Work) -> str:
    return os.fspath(work.get("base") or COMMON_CRAWL).rstrip("/")


def crawl_listing(crawl: str, part: str, work: Work) -> list[str]:
    """Give the paths of a crawl's `warc`, `wat` or `robotstxt` files."""
    advice = "crawls have names such as CC-MAIN-2026-21, which https://index.commoncrawl.org lists, or CC-NEWS-2025-01"
    match = CRAWL.fullmatch(crawl)
    if not match:
        raise UsageError(f"{crawl!r} is not the name of a crawl; {advice}")
    is_news = bool(match[1])
    folder = "/".join(match.groups()) if is_news else crawl  # The news lie in folders such as CC-NEWS/2025/01.
    try:
        return read_listing(f"{crawl_base(work)}/crawl-data/{folder}/{part}.paths.gz")
    except MissingFileError as error:
        raise MissingFileError(f"there is no crawl {crawl} with {part} files ({error}); {advice}") from None


def shard_of(work: Work) -> tuple[int, int]:
    """Give this run's number among the shards, and how many there are."""
    number, count = work.get("shard") or (0, 1)
    if not 0 <= number < count:
        raise UsageError(f"there is no shard {number} of {count}; they are numbered from 0")
    return number, count


def own_share(everything: list[Source], work: Work) -> list[Source]:
    """Give this shard's inputs. Shares of the sorted names are even, and the same on every machine.

    A crawl is cut into runs, so that a shard needs the site files of few segments. Other inputs are dealt out.
    """
    number, count = shard_of(work)
    if count == 1:
        return everything
    in_order = sorted(everything, key=lambda source: source.name)
    if crawls_of(work):
        return list(block_of(in_order, number, count))
    return in_order[number::count]
