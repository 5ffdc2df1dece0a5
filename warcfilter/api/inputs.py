"""The inputs that a call names, and a shard's share of them."""

import os
import re

from warcfilter.api.options import Locations, Work, as_list
from warcfilter.api.summary import Summary
from warcfilter.errors import UsageError
from warcfilter.storage.folder import Folder
from warcfilter.storage.inputs import distinct, find_sources, listed_sources
from warcfilter.storage.source import Source

COMPRESSED = r"(?:\.(?:gz|zstd?|lz4))?$"
WARC_NAME = re.compile(rf"\.w?arc{COMPRESSED}", re.IGNORECASE)
APPLIED_NAME = re.compile(rf"\.(?:warc|wet|wat|jsonl?|ndjson|parquet){COMPRESSED}", re.IGNORECASE)
DERIVED_NAME = re.compile(rf"\.w[ae]t{COMPRESSED}", re.IGNORECASE)


def gather(
    inputs: Locations, work: Work, wanted: re.Pattern[str], skip: Folder | None, summary: Summary, named: bool = True
) -> list[Source]:
    """The inputs of all shards. Files that a search passes over are noted in `summary`.

    Unless their outputs are `named` after them, two inputs may have one name.
    """
    derived: set[str] = set()
    others: set[str] = set()

    def is_wanted(name: str) -> bool:
        if wanted.search(name):
            return True
        (derived if DERIVED_NAME.search(name) else others).add(name)
        return False

    paths, base = work.get("paths"), work.get("base")
    if (paths is None) != (base is None):
        raise UsageError("--paths and --base go together: the listing, and the folder or URL that its paths are below")
    try:
        found = list(find_sources(as_list(inputs), is_wanted, skip.location if skip else None))
        found += listed_sources(os.fspath(paths), os.fspath(base)) if paths and base else ()
        sources = distinct(found) if named else list({source.location: source for source in found}.values())
    except UsageError as error:
        hint = "; WET and WAT files are for `warcfilter apply`" if derived else ""
        raise UsageError(f"{error}{hint}") from None
    if not sources:
        raise UsageError("name at least one input, or a listing with --paths")
    if derived:
        summary.notes.append(f"Skipped {len(derived):,} WET or WAT file(s); `warcfilter apply` filters those.")
    if others := {name for name in others if re.search(r"\.(?:warc|json|parquet|gz$|zst$)", name.lower())}:
        summary.notes.append(f"Skipped {len(others):,} file(s) with other endings, such as {min(others)}.")
    return sources


def own_share(everything: list[Source], work: Work) -> list[Source]:
    """Dealing out the sorted names is even, and the same on every machine."""
    number, count = work.get("shard") or (0, 1)
    if not 0 <= number < count:
        raise UsageError(f"there is no shard {number} of {count}; they are numbered from 0")
    return sorted(everything, key=lambda source: source.name)[number::count] if count > 1 else everything
