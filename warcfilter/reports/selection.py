"""Selects the rows that a question is about: those of some indexes, under some rules, that pass some filters.

Knows indexes and their columns, and nothing of what is done with the rows. It refuses indexes whose rows would count
twice.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from warcfilter.errors import UsageError, notify
from warcfilter.index.history import EarlierRelease
from warcfilter.index.reader import Index, Wanted
from warcfilter.index.receipts import Examined
from warcfilter.index.rejudged import CHANGE_FIELDS, RejudgedIndex, open_rejudged, with_earlier_releases
from warcfilter.index.schema import SCHEMA, SORT_COLUMN, widest_schema
from warcfilter.model import OUR_REASONS, UNMATCHED, Outcome
from warcfilter.rules.loading import Rules, names_a_rule, refuse_unknown
from warcfilter.signals import SIGNALS
from warcfilter.storage.locations import Locations, as_list
from warcfilter.subjects import reversed_hosts
from warcfilter.urls import Url, parse_typed_url

RELEASED_ROW = pa.field("released_row", pa.int64())
"""A changed row's place in the file that was written, from 0."""
_IDENTITY = ["record_id_key", "url_key", "warc_filename", "capture_number"]
_MOST_COMPARED = 1 << 22
_SHARED_ROWS = """
SELECT min(number), max(number) FROM captures
GROUP BY url_key, coalesce(record_id_key::VARCHAR, warc_filename || ' ' || capture_number)
HAVING min(number) < max(number) LIMIT 1
"""


class Selection:
    """Some indexes, each as a view under the given rules, and the filters that their rows must pass."""

    def __init__(
        self,
        index: Locations,
        rules: Rules,
        domains: Iterable[str] = (),
        signals: Iterable[str] = (),
        dropped: bool | None = None,
        changed: bool = False,
        may_overlap: bool = False,
        outcome: str | None = None,
        with_history: bool = False,
    ) -> None:
        """A row must have any of the domains, any of the signals, and the verdict."""
        refuse_unknown(rules, Rules)
        if changed and not names_a_rule(rules):
            raise UsageError("--changed compares with other rules; give --sites, --policy, --agent or --deny")
        self.domains = hosts_of(domains)
        self.dropped = dropped
        self.changed = changed
        self.signals = known_names(signals, [*SIGNALS, *OUR_REASONS], "signal")
        self.outcomes = known_names(as_list(outcome), list(get_args(Outcome)), "outcome")
        self.views = open_rejudged(index, rules)
        if with_history:
            self.views = with_earlier_releases(self.views, may_overlap)
        self.named = [view for view in self.views if not isinstance(view.index, EarlierRelease)]
        """The views without those of earlier releases' removals."""
        self.noun = noun_for(self.views)
        stored = widest_schema(view.index.schema for view in self.views)
        for view in self.views:  # From now on, each gives nulls for the columns that it lacks.
            view.index.schema = stored
        self.schema = widest_schema([stored, pa.schema([*CHANGE_FIELDS, RELEASED_ROW])]) if changed else stored
        if dropped is not False:
            self._refuse_what_a_list_cannot_tell()
        if len(self.named) > 1 and not may_overlap:
            self._refuse_a_copy_with_its_source()
            self._refuse_shared_rows()
        if len({view.policy for view in self.named}) > 1 and not may_overlap:
            notify("These indexes were written under different policies, and each keeps its own; --policy chooses one.")

    @property
    def is_everything(self) -> bool:
        return not (self.domains or self.signals or self.outcomes or self.changed) and self.dropped is None

    @property
    def is_takedown(self) -> bool:
        """Whether the indexes are takedown lists, which alone do not tell a row's place in the input."""
        for view in self.views:
            if not view.index.is_list:
                return False
            with view.index.parts[0].open() as file:
                if "capture_number" in file.schema_arrow.names:
                    return False
        return True

    def examined(self) -> Examined:
        """What the runs behind the indexes read, whichever rows are selected."""
        return reduce(Examined.add, (view.index.examined() for view in self.views), Examined())

    def rows(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return (batch.cast(schema) for view in self.views for batch in self.batches(view, schema.names))

    def batches(
        self, view: RejudgedIndex, columns: Sequence[str], dictionaries: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        """Give these columns of a view's selected rows. Those named in `dictionaries` may be dictionary-encoded."""
        if RELEASED_ROW.name in columns and RELEASED_ROW.name not in view.index.schema.names:
            others = [name for name in columns if name != RELEASED_ROW.name]
            needed = list(dict.fromkeys([*others, "warc_filename", "capture_number", "was_dropped"]))
            places = _released_rows(view.index)
            for batch in self.batches(view, needed):
                yield batch.append_column(RELEASED_ROW, places(batch)).select(columns)
            return
        needed = list(dict.fromkeys([*columns, *self._filter_columns()]))
        for batch in self._of_domains(view, needed, dictionaries):
            keep = np.ones(len(batch), bool)
            if self.signals:
                wanted = pa.array(self.signals)
                signals = batch["signals"]
                keep = np.array(pc.is_in(batch["reason"], wanted))  # The deny list is a reason, but no signal.
                keep[pc.list_parent_indices(signals).filter(pc.is_in(signals.flatten(), wanted))] = True
            if UNMATCHED in self.signals:
                keep |= np.asarray(batch["unmatched"].fill_null(True))
            if self.dropped is not None:
                keep &= np.asarray(batch["dropped"]) == self.dropped
            if self.outcomes:
                keep &= np.asarray(pc.is_in(batch["outcome"], pa.array(self.outcomes)))
            if self.changed:
                keep &= np.asarray(batch["change"].is_valid())
            if keep.any():
                yield batch.select(columns) if keep.all() else batch.select(columns).filter(keep)

    def _filter_columns(self) -> list[str]:
        """Name the columns that the filters read."""
        names = []
        if self.dropped is not None:
            names.append("dropped")
        if self.signals:
            names += ["signals", "reason", "unmatched"]
        if self.changed:
            names.append("change")
        if self.outcomes:
            names.append("outcome")
        return names

    def _of_domains(
        self, view: RejudgedIndex, columns: Sequence[str], dictionaries: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        if not self.domains:
            return view.batches(columns, dictionaries)
        return (
            view.judged(batch, columns) for batch in view.index.matching(view.needs(columns), _within(self.domains))
        )

    def _refuse_what_a_list_cannot_tell(self) -> None:
        for view in self.views:
            stored = view.index.settings
            now = view.settings
            if view.index.is_list and (stored.sites, stored.deny_list) != (now.sites, now.deny_list):
                raise UsageError(
                    f"another site store or deny list may drop rows that were left out of the list {view.index}; "
                    "ask the whole index"
                )

    def _refuse_a_copy_with_its_source(self) -> None:
        """Refuse two indexes of which one read a file that the other wrote.

        Rows without ids move up as others are removed, so only the files' checksums show that they are the same.
        """
        folders = [view.index for view in self.named if not view.index.is_list]
        receipts = [(index, file.read()) for index in folders for file in index.layout.receipts()]
        writers = {receipt.output: index for index, receipt in receipts if receipt.output and receipt.counts.kept}
        for index, receipt in receipts:
            if writers.get(receipt.input, index) is not index:
                raise self._shared_rows_error(writers[receipt.input], index)

    def _shared_rows_error(self, first: Index, second: Index) -> UsageError:
        return UsageError(
            f"{first} and {second} hold some of the same {self.noun}s, which would count twice; "
            "ask one of them at a time"
        )

    def _refuse_shared_rows(self) -> None:
        """Refuse two indexes that hold the same row.

        Past a few million rows, a share of the URLs is compared, which still holds many of each input's.
        """
        from warcfilter.index.engine import Rows, connect

        total = 0 if self.domains else sum(size for view in self.named for *_, size in view.index.group_sizes())
        mask = (1 << (total // _MOST_COMPARED).bit_length()) - 1
        schema = pa.schema([*map(SCHEMA.field, _IDENTITY), ("number", pa.int64())])

        def keys() -> Iterator[pa.RecordBatch]:
            for number, view in enumerate(self.named):
                for batch in self._of_domains(view, _IDENTITY, ()):
                    key = pc.coalesce(batch["url_key"], batch["record_id_key"], batch["capture_number"])
                    sample = batch.filter(pc.equal(pc.bit_wise_and(key, mask), 0))
                    yield sample.append_column("number", pa.repeat(number, len(sample)))

        with connect(Rows(schema, keys)) as database:
            if pair := database.execute(_SHARED_ROWS).fetchone():
                raise self._shared_rows_error(*(self.named[number].index for number in pair))


def _released_rows(index: Index) -> Callable[[pa.RecordBatch], pa.Array]:
    """Make a function that gives each row of a batch its place in the file that was written, or null if it has none.

    A row has moved up by the number of rows that were dropped before it. An annotated file kept all its rows.
    """
    is_annotated: dict[str, bool] = {}  # For each input that has an output.
    if not index.is_list:
        for file in index.layout.receipts():
            receipt = file.read()
            if receipt.output:
                is_annotated[receipt.name] = bool(receipt.settings.options.get("--annotate"))
    dropped_numbers = defaultdict[str, list[NDArray[np.uint32]]](list)
    if not all(is_annotated.values()):
        for batch in index.batches(["warc_filename", "capture_number", "dropped"]):
            dropped = pa.table(batch.filter(batch["dropped"]))
            by_file = dropped.group_by("warc_filename").aggregate([("capture_number", "list")])
            for name, numbers in zip(by_file["warc_filename"].to_pylist(), by_file["capture_number_list"], strict=True):
                dropped_numbers[name].append(numbers.values.to_numpy().astype(np.uint32))
    removed = {
        name: np.sort(np.concatenate(arrays))
        for name, arrays in dropped_numbers.items()
        if not is_annotated.get(name, True)
    }

    def places(batch: pa.RecordBatch) -> pa.Array:
        rows = zip(
            *(batch[name].to_pylist() for name in ("warc_filename", "capture_number", "was_dropped")), strict=True
        )
        return pa.array(
            [
                None
                if name not in is_annotated or (was_dropped and name in removed)
                else number - bisect_left(removed.get(name, ()), number)
                for name, number, was_dropped in rows
            ],
            pa.int64(),
        )

    return places


def noun_for(views: Sequence[RejudgedIndex]) -> str:
    return "document" if any(view.settings.source == "documents" for view in views) else "capture"


def labels_of(views: Sequence[RejudgedIndex]) -> list[str]:
    """Give each view's label, with numbers added if any two are the same."""
    labels = [view.index.label for view in views]
    if len(set(labels)) == len(labels):
        return labels
    return [f"{label} ({number})" for number, label in enumerate(labels, 1)]


def was_removed(view: RejudgedIndex) -> bool:
    """Whether every file was written without the rows that count as dropped."""
    if isinstance(view.index, EarlierRelease):
        return True
    if view.judge or view.index.is_list:
        return False
    examined = view.index.examined()
    return examined.files_filtered == examined.files


def hosts_of(domains: Iterable[str] | None) -> tuple[str, ...]:
    return tuple(parse_typed_url(domain.strip().lstrip("*."))[0].host for domain in as_list(domains))


def known_names(names: Iterable[str], known: list[str], kind: str) -> tuple[str, ...]:
    """Take names in any letter case, and refuse one that is not known."""
    spelt = {name.lower(): name for name in known}
    if unknown := [name for name in as_list(names) if name.strip().lower() not in spelt]:
        raise UsageError(f"unknown {kind} {unknown[0]!r}; the {kind}s are {', '.join(known)}")
    return tuple(dict.fromkeys(spelt[name.strip().lower()] for name in as_list(names)))


def is_within(url: Url, domains: Sequence[str]) -> bool:
    return any(f".{url.host}".endswith(f".{domain}") for domain in domains)


def _within(domains: Sequence[str]) -> Wanted:
    """Describe the rows of these domains and their subdomains, so that an index can skip the others."""
    names = reversed_hosts(pa.array(domains, pa.string())).to_pylist()

    def test(hosts: pa.Array) -> pa.Array:
        return reduce(pc.or_, (pc.starts_with(hosts, f"{name}.") for name in names), pc.is_in(hosts, pa.array(names)))

    return Wanted([(name, f"{name}/") for name in names], SORT_COLUMN, test, lambda url: is_within(url, domains))
