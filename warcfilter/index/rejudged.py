"""Stored rows as other rules would have written them. Every reader of an index judges it again through here.

It uses no numpy, since `filter` needs it too, and runs Arrow without that.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, starmap
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from warcfilter.dates import map_plausible
from warcfilter.errors import UsageError, notify
from warcfilter.index.exported import ExportedList, is_list
from warcfilter.index.parts import Part, read_groups
from warcfilter.index.reader import Index, open_index
from warcfilter.index.schema import (
    OTHER_URLS,
    VERDICT_COLUMNS,
    decode_statements,
    full_statements,
    verdict_columns,
)
from warcfilter.model import DENY_LIST, NOTHING_SAID, Batch, Findings
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import Rules, judge_in_place_of
from warcfilter.rules.policy import Policy
from warcfilter.rules.settings import Settings
from warcfilter.runners.local import map_in_order
from warcfilter.storage.locations import Locations, as_list
from warcfilter.urls import Url, parse_url

CHANGE_FIELDS = [
    pa.field("was_dropped", pa.bool_()),
    pa.field("was_reason", pa.string()),
    pa.field("change", pa.string()),
]
"""These compare a row's verdict under other rules with the stored one."""
CHANGE_COLUMNS = [field.name for field in CHANGE_FIELDS]
STORED_FINDINGS = ["robots_txt", "unmatched", "statements", "evidence"]
_JUDGED = {*VERDICT_COLUMNS, *CHANGE_COLUMNS}


def distinct_rows(batch: pa.RecordBatch, columns: Sequence[str]) -> tuple[list[tuple[str, ...]], pa.Array]:
    """The distinct combinations of some text columns, and each row's place among them.

    Most rows share their statements with many others, so whatever follows from those is worked out once.
    """
    places: Any = None
    for name in columns:
        column = batch[name] if pa.types.is_dictionary(batch[name].type) else batch[name].dictionary_encode()
        size = len(column.dictionary)
        codes = column.indices.fill_null(size)
        combined = codes if places is None else pc.add(pc.multiply(places, size + 1), codes)
        encoded = combined.dictionary_encode()
        places = encoded.indices.cast(pa.int64())
    examples = pc.index_in(encoded.dictionary, combined)
    values = (batch[name].take(examples).cast(pa.string()).to_pylist() for name in columns)
    return list(zip(*values, strict=True)), places


def stored_batch(rows: pa.RecordBatch, settings: Settings) -> Batch:
    """The findings of some stored rows, ready for a judge. Evidence comes along if the rows have its column."""
    names = rows.schema.names
    distinct, places = distinct_rows(rows, [name for name in STORED_FINDINGS if name in names])
    findings = [stored_findings(settings, *stored) for stored in distinct]
    others = rows[OTHER_URLS.name].to_pylist() if OTHER_URLS.name in names else ()
    return Batch(
        rows["record_id"].to_pylist() if "record_id" in names else [],
        _stored_urls(rows["url"].to_pylist(), settings),
        map_plausible(rows["fetch_time"].cast(pa.int64()).to_pylist()),
        [findings[place] for place in places.to_pylist()],
        {n: list(map(parse_url, urls)) for n, urls in enumerate(others) if urls},
    )


def _stored_urls(texts: list[str | None], settings: Settings) -> list[Url | None]:
    """The index keeps a URL as its dataset spelt it, which may be without a scheme."""
    if settings.source != "documents":
        return [None if text is None else parse_url(text) for text in texts]
    batch = Batch()
    batch.identify([], texts, {})
    return batch.urls


def stored_findings(settings: Settings, coverage: Any, unmatched: str | None, *stored: Any) -> Findings:
    """Format 2 did not say when a refusal was last seen, so that may have been as late as any capture in the store."""
    statements = full_statements(*stored)
    for n, each in enumerate(statements):
        if each.evidence and each.evidence.captured and not each.evidence.last_captured and settings.sites:
            statements[n] = replace(each, evidence=replace(each.evidence, last_captured=settings.sites.last_capture))
    if not statements and (coverage, unmatched) == ("unchecked", "false"):
        return NOTHING_SAID
    return Findings(tuple(statements), coverage, unmatched != "false")


class _Share(NamedTuple):
    part: Part
    group: int
    size: int
    shown: str = ""
    """What a worker would name in a failure. An error in reading a part names that part already."""


class RejudgedIndex:
    def __init__(self, index: Index, judge: Judge | None) -> None:
        """Without a judge, it shows the stored verdicts."""
        self.index, self.judge = index, judge
        self.settings = index.settings.under(judge.settings) if judge else index.settings
        self.policy = self.settings.policy

    def batches(self, columns: Sequence[str], dictionaries: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """The columns in `dictionaries` may come dictionary-encoded."""
        if not (self.judge and self.judge.sites) or _JUDGED.isdisjoint(columns):
            return (self.judged(batch, columns) for batch in self.index.batches(self.needs(columns), dictionaries))
        # Judging by URL takes far longer than reading, so the rows are dealt out to all cores.
        shares = starmap(_Share, self.index.group_sizes())
        return chain.from_iterable(map_in_order(partial(self._judged_groups, columns, dictionaries), shares))

    def _judged_groups(
        self, columns: Sequence[str], dictionaries: Sequence[str], share: _Share
    ) -> list[pa.RecordBatch]:
        with share.part.open(dictionaries) as file:
            stored = list(read_groups(file, [share.group], self.index.schema_of(self.needs(columns))))
        return [self.judged(batch, columns) for batch in stored]

    def needs(self, columns: Sequence[str]) -> list[str]:
        """The stored columns from which `judged` can make these."""
        if self.judge is None or _JUDGED.isdisjoint(columns):
            return list(columns)
        needed = [*(name for name in columns if name not in CHANGE_COLUMNS), "statements"]
        if not set(columns).isdisjoint(CHANGE_COLUMNS):
            needed += ["dropped", "reason"]
        if self.judge.goes_by_url:
            needed += ["url", "url_host_name", "fetch_time", *STORED_FINDINGS]
            needed += [OTHER_URLS.name] * (self.settings.source == "documents")
        return list(dict.fromkeys(needed))

    def judged(self, batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        if self.judge and not _JUDGED.isdisjoint(columns):
            if self.judge.goes_by_url:
                arrays |= _judged_by_url(batch, self.judge, self.index.settings)
            if not {"reason", "dropped", *CHANGE_COLUMNS}.isdisjoint(columns):
                reasons = self.reasons(arrays["statements"])
                arrays |= {"reason": reasons, "dropped": reasons.is_valid()}
            if not set(columns).isdisjoint(CHANGE_COLUMNS):
                arrays |= self._changes(batch, arrays)
        return pa.record_batch({name: arrays[name] for name in columns})

    def reasons(self, statements: pa.Array) -> pa.Array:
        distinct, places = distinct_rows(pa.record_batch({"statements": statements}), ["statements"])
        return pa.array([_reason(self.policy, text) for (text,) in distinct], pa.string()).take(places)

    def _changes(self, stored: pa.RecordBatch, now: dict[str, pa.Array]) -> dict[str, pa.Array]:
        causes = {
            None: pc.equal(stored["dropped"], now["dropped"]),
            "policy": pc.equal(self.reasons(stored["statements"]).is_valid(), now["dropped"]),
            "deny list": pc.equal(pc.coalesce(now["reason"], stored["reason"]), DENY_LIST),
            "opted out": now["dropped"],
        }
        otherwise = "taken back" if "sites" in self.settings.forgotten else "opted back in"
        labels = (pa.scalar(label, pa.string()) for label in (*causes, otherwise))
        change = pc.case_when(pc.make_struct(*causes.values(), field_names=list(map(str, causes))), *labels)
        return {"was_dropped": stored["dropped"], "was_reason": stored["reason"], "change": change}


@lru_cache(maxsize=4096)
def _reason(policy: Policy, statements: str) -> str | None:
    deciding = policy.deciding(decode_statements(statements))
    return deciding.signal if deciding else None


def _judged_by_url(batch: pa.RecordBatch, judge: Judge, settings: Settings) -> dict[str, pa.Array]:
    """A site store can change any row; a deny list only those of its hosts."""
    if judge.sites or judge.forget or not judge.deny:
        return verdict_columns(judge.judge_batch(stored_batch(batch, settings)).verdicts, batch.schema.names)
    hosts = pc.unique(batch["url_host_name"]).drop_null().to_pylist()
    listed = pc.is_in(batch["url_host_name"], pa.array(filter(judge.deny.may_match, hosts), pa.string()))
    listed = pc.or_(listed, batch[OTHER_URLS.name].is_valid()) if OTHER_URLS.name in batch.schema.names else listed
    if not listed.true_count:
        return {}
    columns = verdict_columns(
        judge.judge_batch(stored_batch(batch.filter(listed), settings)).verdicts, batch.schema.names
    )
    among_new = pc.cumulative_sum(listed.cast(pa.int64()), len(batch) - 1)
    order = pc.if_else(listed, among_new, pa.array(range(len(batch)), pa.int64()))
    return {name: pa.concat_arrays([batch[name].cast(new.type), new]).take(order) for name, new in columns.items()}


def open_rejudged(locations: Locations, rules: Rules) -> list[RejudgedIndex]:
    """Open indexes under whatever rules are given."""
    names = as_list(locations)
    opened = (ExportedList(name) if is_list(name) else open_index(name) for name in names)
    if not (
        indexes := list(
            {each.digest() if each.is_list else each.layout.folder.identity: each for each in opened}.values()
        )
    ):
        raise UsageError("name at least one index")
    judge = judge_in_place_of([index.settings for index in indexes], rules)
    for found in indexes:
        if judge and not found.can_tell(judge.policy):
            raise UsageError(
                f"the list {found} holds only what its own policy drops, and this policy would need "
                "rows that were left out; export a list under it from the whole index"
            )
    return [RejudgedIndex(index, judge) for index in indexes]


def tell_caveats(views: Sequence[RejudgedIndex]) -> None:
    """Say what their results leave out. That helps beside totals and verdicts, but not with every query."""
    for caveat in all_caveats(views):
        notify(caveat)


def all_caveats(views: Sequence[RejudgedIndex]) -> list[str]:
    return list(dict.fromkeys(caveat for view in views for caveat in view.settings.caveats()))
