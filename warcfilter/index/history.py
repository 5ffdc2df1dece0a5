"""What the evidence of a release keeps of the releases before it: their totals, and the rows that they removed.

One file gives each output its lineage: the release that its input came from, after all those before that. Each
release's removed rows lie beside it. A run sets the lineage of its own inputs alone. So only the releases that today's
files really stem from count, whichever runs wrote them, and no earlier folder is needed.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime
from operator import attrgetter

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

LINEAGE_VERSION = 1
_FOLDER = "earlier"
_LINEAGES = f"{_FOLDER}/lineages.json"
_DATE = "date.txt"


class Release(Struct):
    name: str
    written: date | None
    """When its files were last written. Release 0.4.0 did not record that."""
    digest: str
    """The digest of its index."""
    age: int
    """The number of releases before it. Two that follow each other may have the same index."""
    counts: Counts

    @property
    def key(self) -> str:
        """What tells it from any other, even after its folder has been renamed."""
        return f"{self.digest}-{self.age}"

    @property
    def rows_file(self) -> str:
        return f"{_FOLDER}/{self.digest}.index"


class _Lineages(Struct):
    format_version: int = LINEAGE_VERSION
    releases: dict[str, Release] = {}
    """By their keys."""
    files: dict[str, list[str]] = {}
    """For each input's name, the keys of the releases that it stems from."""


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

    def check(self) -> None:
        """Raise an error unless the file of its rows opens, and has them all."""
        if sum(size for *_, size in self.group_sizes()) != self.release.counts.dropped:
            raise WarcfilterError(f"{self.parts[0]} does not hold the rows that {self} removed")


def earlier_releases(index: Index) -> list[EarlierRelease]:
    """Give the releases from which an index's files stem, oldest first."""
    if index.is_list or not index.layout.is_applied:
        return []
    lineages = _read_lineages(index.layout.folder)
    keys = set[str]()
    for location in index.layout.receipts():
        receipt = location.read()
        if receipt.has_history and not lineages.files:
            raise WarcfilterError(f"{index.layout.folder}/{_LINEAGES} is missing; copy the evidence as a whole")
        keys.update(lineages.files.get(receipt.name, ()))
    releases = sorted((lineages.releases[key] for key in keys), key=attrgetter("age", "name"))
    return [EarlierRelease(index.layout, release) for release in releases]


def _read_lineages(evidence: Folder) -> _Lineages:
    if not evidence.exists(_LINEAGES):
        return _Lineages()
    data = evidence.read(_LINEAGES)
    try:
        if msgspec.json.decode(data, type=dict).get("format_version") != LINEAGE_VERSION:
            raise WarcfilterError(f"{evidence}/{_LINEAGES} has a format that needs a newer warcfilter")
        return msgspec.json.decode(data, type=_Lineages)
    except msgspec.DecodeError:
        raise WarcfilterError(f"{evidence}/{_LINEAGES} is damaged; delete it, and run `apply` again") from None


def record_lineages(evidence: Folder, owner: str, lineage_of: Mapping[str, list[Release]]) -> None:
    """Set the lineage of some inputs, by their names. An empty one says that an input stems from no release."""
    if not (any(lineage_of.values()) or evidence.exists(_LINEAGES)):
        return
    with evidence.locked(".lineages.lock"):
        lineages = _read_lineages(evidence)
        for name, releases in lineage_of.items():
            lineages.releases |= {release.key: release for release in releases}
            lineages.files[name] = [release.key for release in releases]
        evidence.write(_LINEAGES, msgspec.json.encode(lineages), owner)


def release_of(index: Index) -> Release | None:
    """Describe the release that an index is the evidence of, if its dropped rows were really removed."""
    if isinstance(index, EarlierRelease):
        return index.release
    if index.is_list or not index.layout.is_applied:
        return None
    examined = index.examined()
    if examined.files_filtered != examined.files:
        return None
    age = len(earlier_releases(index))
    return Release(index.label, _date_of(index.layout.folder), index.digest(), age, examined.counts)


def record_date(evidence: Folder, owner: str) -> None:
    """Write today's date into the evidence. No receipt holds it, as those are the same bytes whenever made."""
    evidence.write(_DATE, f"{datetime.now(UTC):%Y-%m-%d}\n".encode(), owner)


def _date_of(evidence: Folder) -> date | None:
    try:
        return date.fromisoformat(evidence.read(_DATE).decode().strip())
    except FileNotFoundError, ValueError:
        return None


def take_over(predecessor: Index, layout: Layout, owner: str) -> list[Release]:
    """Copy a release's removals, and all before them, into the evidence of the next. Give those releases."""
    releases = []
    for index in (*earlier_releases(predecessor), predecessor):
        release = release_of(index)
        if release is None:
            continue
        releases.append(release)
        try:
            EarlierRelease(layout, release).check()
        except WarcfilterError:
            _write_removals(index, release.rows_file, layout.folder, owner)
    return releases


def _write_removals(index: Index, name: str, evidence: Folder, owner: str) -> None:
    with evidence.create(owner, name) as new, PartWriter(new.file, schema=index.schema) as writer:
        for group in _in_groups(rows.filter(rows["dropped"]) for rows in index.batches(index.schema.names)):
            writer.write(group)
        writer.finish(Footer(settings=index.settings))
        new.publish(name)


def _in_groups(batches: Iterable[pa.RecordBatch]) -> Iterable[pa.Table]:
    """Gather small batches into tables of a row group's size."""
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
