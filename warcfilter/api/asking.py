"""Questions to an index. Given any rule, they answer as if the index had been written under it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

import pyarrow as pa

from warcfilter.answers.explain import explain_url
from warcfilter.answers.query import USER_COLUMNS, Selection, run_sql, select
from warcfilter.api.options import Location, Locations, Rules, as_list, refuse_unknown
from warcfilter.api.rules import judge_for, make_judge
from warcfilter.errors import UsageError
from warcfilter.index.layout import output_folder
from warcfilter.index.reader import Index
from warcfilter.index.schema import SCHEMA
from warcfilter.jobs.view import View, schema_of
from warcfilter.model import DENY_LIST
from warcfilter.signals import SIGNALS
from warcfilter.storage.opening import split_file
from warcfilter.urls import parse_typed_url

if TYPE_CHECKING:  # These load DuckDB, which `explain` has no time for.
    from warcfilter.answers.stats import Stats
    from warcfilter.index.compact import Compaction


def explain(url: str, index: Locations = (), **rules: Unpack[Rules]) -> pa.Table:
    """A row for each capture of the page, oldest first.

    For a page that was never scanned there is none or, with `sites` or `deny`, one whose `scanned` is false.
    The table's metadata lists, as JSON under `similar`, the scanned URLs that look like the same page.
    """
    refuse_unknown(rules, Rules)
    if as_list(index):
        view = _view(index, rules)
        return explain_url(parse_typed_url(url), view, view.judge)
    if rules.get("sites") is None and rules.get("deny") is None:
        raise UsageError("name an index with --index, or a site store with --sites")
    return explain_url(parse_typed_url(url), None, make_judge(rules))


def query(
    index: Locations,
    *,
    domains: Iterable[str] = (),
    signals: Iterable[str] = (),
    dropped: bool | None = None,
    columns: Iterable[str] = (),
    sql: str | None = None,
    **rules: Unpack[Rules],
) -> pa.RecordBatchReader:
    """Stream the rows that pass all the filters, or the result of `sql` over those rows as the view `captures`."""
    hosts = [parse_typed_url(domain.strip().lstrip("*."))[0].host for domain in as_list(domains)]
    selection = Selection(tuple(hosts), _known(signals, [*SIGNALS, DENY_LIST], "signal"), dropped)
    view, chosen = _view(index, rules), _known(columns, SCHEMA.names, "column") or USER_COLUMNS
    if sql is not None:
        return run_sql(view, selection, sql)
    return pa.RecordBatchReader.from_batches(schema_of(chosen), select(view, selection, chosen))


def stats(index: Locations, *, top: int = 20, **rules: Unpack[Rules]) -> "Stats":
    """Totals and losses, as Arrow tables. `top` is the number of hosts."""
    from warcfilter.answers.stats import compute_stats

    return compute_stats(_view(index, rules), top)


def report(index: Locations, out: Location, *, top: int = 20, **rules: Unpack[Rules]) -> None:
    """Write one self-contained HTML page to the file `out`."""
    from warcfilter.answers.report import render_report

    page = render_report(_view(index, rules), top)
    folder, name = split_file(out)
    folder.write(name, page.encode(), "report")


def compact(out: Location) -> "Compaction":
    """Rewrite an index as a few large parts, sorted for look-ups by host and URL."""
    from warcfilter.index.compact import compact_index

    return compact_index(output_folder(out))


def _view(locations: Locations, rules: Rules) -> View:
    refuse_unknown(rules, Rules)
    index = Index(as_list(locations))
    return View(index, judge_for(index, rules))


def _known(names: Iterable[str], known: list[str], kind: str) -> tuple[str, ...]:
    chosen = tuple(dict.fromkeys(name.strip().lower() for name in as_list(names)))
    if unknown := [name for name in chosen if name not in known]:
        raise UsageError(f"unknown {kind} {unknown[0]!r}; the {kind}s are {', '.join(known)}")
    return chosen
