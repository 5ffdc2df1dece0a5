"""What the evidence of a release keeps of the releases before it: their totals, and the rows that they removed.

A receipt names the lineage of its input. That is a file in `earlier/` which lists the release that the input came from,
after all those before it. Each one's removed rows lie beside it. So only the releases that today's files really stem
from count, whichever runs wrote them, and no earlier folder is needed.
"""

import shutil
from collections.abc import Iterable
from datetime import UTC, date, datetime

import msgspec
import pyarrow as pa
from msgspec import Struct

from warcfilter.errors import WarcfilterError
from warcfilter.index.layout import Layout
from warcfilter.index.parts import BATCH_ROWS, Part
from warcfilter.index.reader import Index
from warcfilter.index.receipts import Counts, Examined, Footer
from warcfilter.index.writer import PartWriter
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import name_key

LINEAGE_VERSION = 1
_FOLDER = "earlier"
_DATE = "date.txt"


class Release(Struct):
    name: str
    written: date | None
    """When its files were last written. Release 0.4.0 did not record that."""
    digest: str
    """That of its index."""
    counts: Counts

    @property
    def rows_file(self) -> str:
        return f"{_FOLDER}/{self.digest}.index"


class _Lineage(Struct):
    format_version: int
    releases: list[Release]
    """The oldest comes first."""


class EarlierRelease(Index):
    """The rows that an earlier release removed. Those that it kept are in the next one's index."""

    def __init__(self, layout: Layout, release: Release) -> None:
        super().__init__(layout, [Part(layout.folder, release.rows_file)])
        self.release = release

    def __str__(self) -> str:
        return self.release.name

    def digest(self) -> str:
        return self.release.digest

    def examined(self) -> Examined:
        counts = self.release.counts
        removed = Counts(captures=counts.dropped, dropped=counts.dropped, reasons=counts.reasons, drops=counts.drops)
        return Examined(counts=removed)


def earlier_releases(index: Index) -> list[EarlierRelease]:
    """Give the releases from which an index's files stem, oldest first."""
    if index.is_list or not index.layout.is_applied:
        return []
    keys = {found.read().lineage for found in index.layout.receipts()} - {""}
    releases = [release for key in sorted(keys) for release in _read_lineage(index.layout.folder, key)]
    distinct = {(release.name, release.digest): release for release in releases}
    return [EarlierRelease(index.layout, release) for release in distinct.values()]


def _read_lineage(folder: Folder, key: str) -> list[Release]:
    name = f"{_FOLDER}/{key}.json"
    try:
        data = folder.read(name)
        if msgspec.json.decode(data, type=dict).get("format_version") != LINEAGE_VERSION:
            raise WarcfilterError(f"{folder}/{name} has a format that needs a newer warcfilter")
        return msgspec.json.decode(data, type=_Lineage).releases
    except FileNotFoundError, msgspec.DecodeError:
        raise WarcfilterError(
            f"{folder}/{name}, which tells of earlier releases, is missing or damaged; copy the evidence as a whole"
        ) from None


def release_of(index: Index) -> Release | None:
    """Describe the release that an index is the evidence of, if its dropped rows were really removed."""
    if isinstance(index, EarlierRelease):
        return index.release
    if index.is_list or not index.layout.is_applied:
        return None
    examined = index.examined()
    if examined.files_filtered != examined.files:
        return None
    return Release(index.label, _date_of(index.layout.folder), index.digest(), examined.counts)


def record_date(evidence: Folder, owner: str) -> None:
    """This stands apart from the receipts, which are the same bytes whenever they are made."""
    evidence.write(_DATE, f"{datetime.now(UTC):%Y-%m-%d}\n".encode(), owner)


def _date_of(evidence: Folder) -> date | None:
    try:
        return date.fromisoformat(evidence.read(_DATE).decode().strip())
    except FileNotFoundError, ValueError:
        return None


def take_over(predecessor: Index, evidence: Folder, owner: str) -> str:
    """Copy a release's removals, and all before them, into the evidence of the next. Give the lineage's key."""
    releases = []
    for earlier in earlier_releases(predecessor):
        releases.append(earlier.release)
        _copy(earlier.parts[0], evidence, owner)
    release = release_of(predecessor)
    if release:
        releases.append(release)
        _write_removals(predecessor, release.rows_file, evidence, owner)
    key = name_key(predecessor.layout.folder.identity)
    evidence.write(f"{_FOLDER}/{key}.json", msgspec.json.encode(_Lineage(LINEAGE_VERSION, releases)), owner)
    return key


def _copy(part: Part, evidence: Folder, owner: str) -> None:
    if evidence.exists(part.name):
        return
    part.footer(Footer)  # This names a file that is missing or damaged.
    with part.folder.open(part.name) as old, evidence.create(owner, part.name) as new:
        shutil.copyfileobj(old, new.file)
        new.publish(part.name)


def _write_removals(index: Index, name: str, evidence: Folder, owner: str) -> None:
    if evidence.exists(name):
        return
    with evidence.create(owner, name) as new, PartWriter(new.file, schema=index.schema) as writer:
        for group in _in_groups(rows.filter(rows["dropped"]) for rows in index.batches(index.schema.names)):
            writer.write(group)
        writer.finish(Footer(settings=index.settings))
        new.publish(name)


def _in_groups(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.Table]:
    pending = []
    size = 0
    for batch in filter(len, batches):
        pending.append(batch)
        size += len(batch)
        if size >= BATCH_ROWS:
            yield pa.Table.from_batches(pending)
            pending = []
            size = 0
    if pending:
        yield pa.Table.from_batches(pending)
