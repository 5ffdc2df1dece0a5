"""Totals, and what each signal, agent, host, preset and value of a column costs."""

from collections.abc import Iterable
from typing import Unpack

from warcfilter.errors import UsageError
from warcfilter.reports.counting import DOMAIN, Count, Stats, numeric_columns
from warcfilter.reports.selection import Selection, known_names
from warcfilter.rules.loading import Rules
from warcfilter.storage.locations import Locations


def stats(
    index: Locations,
    *,
    top: int = 20,
    by: Iterable[str] = (),
    sums: Iterable[str] = (),
    changed: bool = False,
    **rules: Unpack[Rules],
) -> Stats:
    """Totals and losses, as Arrow tables. `top` is the number of hosts or domains.

    `by` names columns to group by, or `domain`, and `sums` names columns to add up, such as `token_count`.
    `changed` counts only the rows whose verdict under the given rules is not the stored one.
    """
    selection = Selection(index, rules, changed=changed)
    by = known_names(by, [DOMAIN, *selection.schema.names], "column")
    if "evidence" in by:
        raise UsageError("rows cannot be grouped by their evidence")
    with Count(
        selection, by, known_names(sums, numeric_columns(selection.schema), "numeric column"), bool(by)
    ) as count:
        return count.stats(top, by)
