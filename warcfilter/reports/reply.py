"""The facts for a reply to one publisher: their pages, what happened to each, and their own words."""

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from warcfilter.index.schema import OTHER_URLS, full_statements
from warcfilter.reports import wording
from warcfilter.reports.selection import Selection, is_within
from warcfilter.rules.policy import Policy
from warcfilter.urls import parse_url

MOST_PAGES = 250
"""Of the removed pages, and of the kept ones."""
_MOST_STATEMENTS = 4
_COLUMNS = ["url", OTHER_URLS.name, "fetch_time", "dropped", "reason", "robots_txt", "statements", "evidence"]


class _Words(NamedTuple):
    signal: str
    text: str
    source: str
    meaning: str
    drops: bool


def reply(selection: Selection) -> dict[str, Any]:
    totals, pages = Counter[bool](), list[dict[str, Any]]()
    for view in selection.views:
        for batch in selection.batches(view, _COLUMNS + ["was_dropped"] * selection.changed):
            for is_dropped in (True, False):
                rows = batch.filter(batch["dropped"].to_numpy(zero_copy_only=False) == is_dropped)
                shown = rows[: max(0, MOST_PAGES - totals[is_dropped])].to_pylist()
                pages += [row | _theirs(row, selection, view.policy) for row in shown]
                totals[is_dropped] += len(rows)
    pages.sort(key=lambda page: (not page["dropped"], page["url"]))
    seen: dict[_Words, list[datetime]] = {}
    for page in pages:
        for words, time in page["said"].items():
            seen.setdefault(words, []).extend([time] if time else [])
    return {
        "domains": selection.domains,
        "dropped": totals[True],
        "kept": totals[False],
        "pages": pages,
        "seen": seen,
        "numbers": {words: number for number, words in enumerate(seen, 1)},
    }


def _theirs(row: dict[str, Any], selection: Selection, policy: Policy) -> dict[str, Any]:
    """A document may have other people's addresses too. Neither those nor what was said of them is shown."""
    urls = {text: parse_url(text) for text in filter(None, (row["url"], *(row[OTHER_URLS.name] or ())))}
    own = [text for text, url in urls.items() if is_within(url, selection.domains)]
    statements = full_statements(row["statements"], row["evidence"])
    everywhere = list(urls.values())
    theirs = (
        each for each in statements if any(is_within(url, selection.domains) for url in each.subjects(everywhere))
    )
    refusals = [each for each in theirs if each.stance == "refuses" and each.use not in ("any", "unknown")]
    refusals.sort(key=lambda statement: not policy.dropping([statement]))
    said = {}
    for each in refusals[:_MOST_STATEMENTS]:
        found = each.evidence
        text, source = (found.text, wording.source(each)) if found else ("", "")
        words = _Words(each.signal, text, source, wording.meaning(each), bool(policy.dropping([each])))
        said[words] = (found and found.captured) or row["fetch_time"]
    is_shared = len(own) < len(urls) or any(each.inherited for each in statements)
    return {"url": own[0] if own else row["url"], "said": said, "is_shared": is_shared}
