"""The facts for a reply to one publisher: their pages, what happened to each, and their own words."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from warcfilter.copies import originals_of
from warcfilter.index.schema import OTHER_URLS, full_statements
from warcfilter.reports import wording
from warcfilter.reports.selection import Selection, is_within, labels_of, was_removed
from warcfilter.rules.policy import Policy
from warcfilter.urls import parse_typed_url, parse_url

MOST_PAGES = 250
"""Of the removed pages, and of the kept ones."""
_MOST_STATEMENTS = 4
_COLUMNS = [
    "url",
    "record_id",
    OTHER_URLS.name,
    "fetch_time",
    "dropped",
    "reason",
    "robots_txt",
    "statements",
    "evidence",
]


class _Words(NamedTuple):
    signal: str
    text: str
    source: str
    meaning: str
    drops: bool


def reply(selection: Selection) -> dict[str, Any]:
    """Several releases may hold one page. It counts once, by the last of them that examined it."""
    outcomes: dict[int, dict[str, bool]] = {}
    shown: dict[int, dict[str, Any]] = {}
    room = Counter({True: MOST_PAGES, False: MOST_PAGES})
    labels = labels_of(selection.views)
    for view, label in zip(selection.views, labels, strict=True):
        repeats = Counter[int]()
        for batch in selection.batches(view, _COLUMNS + (["was_dropped"] if selection.changed else [])):
            keys = zip(
                *(batch[name].to_pylist() for name in ("url", "record_id", "fetch_time", "dropped")), strict=True
            )
            for n, (*identity, is_dropped) in enumerate(keys):
                repeats[same := hash(tuple(identity))] += 1
                key = hash((same, repeats[same]))
                outcomes.setdefault(key, {})[label] = is_dropped
                if key in shown or room[is_dropped]:
                    room[is_dropped] -= key not in shown
                    [row] = batch[n : n + 1].to_pylist()
                    theirs = _theirs(row, selection, view.policy)
                    theirs["said"] = shown.get(key, theirs)["said"] | theirs["said"]
                    shown[key] = row | theirs | {"releases": outcomes[key]}
    removes = dict(zip(labels, map(was_removed, selection.views), strict=True))
    only_removals = {label for label, view in zip(labels, selection.views, strict=True) if view not in selection.named}
    pages = sorted(shown.values(), key=lambda page: (not page["dropped"], page["url"]))
    for page in pages:
        page["outcomes"] = list(_outcomes(page["releases"], removes, only_removals))
    verdicts = Counter(list(each.items())[-1] for each in outcomes.values())
    totals = Counter[bool]()
    for (_, is_dropped), count in verdicts.items():
        totals[is_dropped] += count
    seen: dict[_Words, list[datetime]] = {}
    for page in pages:
        for words, time in page["said"].items():
            seen.setdefault(words, []).extend([time] if time else [])
    return {
        "domains": selection.domains,
        "releases": labels if len(labels) > 1 else [],
        "dropped": totals[True],
        "removed": sum(verdicts[label, True] for label in labels if removes[label]),
        "kept": totals[False],
        "pages": pages,
        "seen": seen,
        "numbers": {words: number for number, words in enumerate(seen, 1)},
    }


def _outcomes(is_dropped_in: dict[str, bool], removes: dict[str, bool], only_removals: set[str]) -> Iterator[str]:
    """Say what each release did with a page. Of some, only the removals are known."""
    is_gone = False
    for label in removes:
        if label not in is_dropped_in:
            yield "not removed" if label in only_removals and not is_gone else "not in it"
        elif is_dropped_in[label]:
            is_gone = True
            yield "removed" if removes[label] else "would be removed"
        else:
            yield "kept"


def _theirs(row: dict[str, Any], selection: Selection, policy: Policy) -> dict[str, Any]:
    """A document may have other people's addresses too. Neither those nor what was said of them is shown."""
    urls = {text: parse_typed_url(text)[0] for text in filter(None, (row["url"], *(row[OTHER_URLS.name] or ())))}
    own = [
        text
        for text, url in urls.items()
        if any(is_within(each, selection.domains) for each in (url, *originals_of(url)))
    ]
    statements = full_statements(row["statements"], row["evidence"])
    page = next(iter(urls.values()))
    theirs = (
        each for each in statements if is_within(parse_url(each.about) if each.about else page, selection.domains)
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
