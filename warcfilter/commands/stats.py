"""Totals, and what each signal, agent, host, preset and value of a column costs.

Knows the options and their limits. The counting is in `reports/counting.py`.
"""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Unpack

from warcfilter.errors import UsageError
from warcfilter.index.rejudged import tell_caveats
from warcfilter.reports.counting import DOMAIN, Count, Stats, numeric_columns
from warcfilter.reports.selection import Selection, known_names
from warcfilter.rules.loading import Rules
from warcfilter.rules.policy import PRESETS
from warcfilter.storage.locations import Locations

_MOST_VALUES = 10_000
_MOST_SITES = 20
_FIGURE_NAMES = {"captures", "documents", "kept", "dropped", "cleared", "unchecked", "examined", *PRESETS}
_OF_SITES = {DOMAIN, "url_host_name", "url"}


def stats(
    index: Locations,
    *,
    top: int | str | None = None,
    by: Iterable[str] = (),
    sums: Iterable[str] = (),
    dropped: bool | None = None,
    changed: bool = False,
    **rules: Unpack[Rules],
) -> Stats:
    """Totals and losses, as Arrow tables. `top` is a number of hosts or groups, or a share of groups such as `10%`.

    `by` names columns to group by, or `domain`, and `sums` names columns to add up, such as `token_count`.
    `dropped` counts only the rows with that verdict, and puts the largest groups first in place of the largest losses.
    `changed` counts only the rows whose verdict under the given rules is not the stored one.
    """
    selection = Selection(index, rules, dropped=dropped, changed=changed)
    by = known_names(by, [DOMAIN, *selection.schema.names], "column")
    sums = known_names(sums, numeric_columns(selection.schema), "numeric column")
    if "evidence" in by:
        raise UsageError("rows cannot be grouped by their evidence")
    taken = _FIGURE_NAMES.intersection(sums)
    if taken:
        raise UsageError(f"a figure is called {min(taken)!r} already; add up that column with `query --sql`")
    if top is not None:
        most = _number_or_share(top, by)
    elif _OF_SITES.isdisjoint(by):
        most = _MOST_VALUES
    else:
        most = _MOST_SITES
    tell_caveats(selection.views)
    with Count(selection, by, sums, bool(by)) as count:
        result = count.stats(most if top is not None and isinstance(most, int) else _MOST_SITES)
        if by and dropped is None:
            result.by_value = count.by_value(by, most)
        elif by:
            sizes = ["bytes"] if selection.noun == "capture" else []
            groups = count.by_value(by, most, [*sums, *sizes, "captures"][0])
            result.by_value = groups.select([*groups.column_names[: len(by)], "captures", *sizes, *sums])
        if by:
            result.omitted["by_value"] = count.number_of_values(by) - len(result.by_value)
        return result


def _number_or_share(top: int | str, by: Sequence[str]) -> int | Fraction:
    match = re.fullmatch(r"(\d{1,15})|(\d{1,3}(?:\.\d+)?) ?%", str(top).strip())
    most = match and (int(match[1]) if match[1] else Fraction(match[2]) / 100)
    if not most or (isinstance(most, Fraction) and (most > 1 or not by)):
        raise UsageError("--top takes a number or, with --by, a share such as 10%")
    return most
