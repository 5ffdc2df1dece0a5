"""The facts for a reply to one publisher: their pages, what happened to each, and their own words.

Knows index rows and statements. The template `reply.html` lays the facts out.
"""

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
"""How many removed pages a reply shows at most, and how many kept ones."""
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
    """One refusal, as the reply quotes it."""

    signal: str
    text: str
    source: str
    meaning: str
    drops: bool


def reply(selection: Selection) -> dict[str, Any]:
    """Give the template's values for a reply about the selection's domains.

    Several releases may hold one page. It counts once, by the last of them that examined it.
    """
    outcomes: dict[int, dict[str, bool]] = {}
    shown: dict[int, dict[str, Any]] = {}
    places_left = Counter({True: MOST_PAGES, False: MOST_PAGES})  # By whether a page is dropped.
    columns = [*_COLUMNS, "was_dropped"] if selection.changed else _COLUMNS
    labels = labels_of(selection.views)
    for view, label in zip(selection.views, labels, strict=True):
        repeats = Counter[int]()  # A page may be in one release several times.
        for batch in selection.batches(view, columns):
            rows = zip(
                *(batch[name].to_pylist() for name in ("url", "record_id", "fetch_time", "dropped")), strict=True
            )
            for number, (*identity, is_dropped) in enumerate(rows):
                page_hash = hash(tuple(identity))
                repeats[page_hash] += 1
                key = hash((page_hash, repeats[page_hash]))
                outcomes.setdefault(key, {})[label] = is_dropped
                if key not in shown:
                    if not places_left[is_dropped]:
                        continue
                    places_left[is_dropped] -= 1
                [row] = batch[number : number + 1].to_pylist()
                page = _publishers_part(row, selection, view.policy)
                if key in shown:
                    page["said"] = shown[key]["said"] | page["said"]
                shown[key] = row | page | {"releases": outcomes[key]}
    removes = dict(zip(labels, map(was_removed, selection.views), strict=True))
    only_removals = {label for label, view in zip(labels, selection.views, strict=True) if view not in selection.named}
    pages = sorted(shown.values(), key=lambda page: (not page["dropped"], page["url"]))
    for page in pages:
        page["outcomes"] = list(_outcomes(page["releases"], removes, only_removals))
    # Each page counts under the label of its last release, and its verdict there.
    verdicts = Counter(list(is_dropped_in.items())[-1] for is_dropped_in in outcomes.values())
    totals = Counter[bool]()
    for (_, is_dropped), count in verdicts.items():
        totals[is_dropped] += count
    seen: dict[_Words, list[datetime]] = {}
    for page in pages:
        for words, time in page["said"].items():
            times = seen.setdefault(words, [])
            if time:
                times.append(time)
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


def _publishers_part(row: dict[str, Any], selection: Selection, policy: Policy) -> dict[str, Any]:
    """Give a row's URL and refusals as far as they are this publisher's, and whether the row is shared with others.

    A document may have other people's addresses too. Neither those nor what was said of them is shown.
    """
    urls = {text: parse_typed_url(text)[0] for text in filter(None, (row["url"], *(row[OTHER_URLS.name] or ())))}
    publishers_urls = [
        text
        for text, url in urls.items()
        if any(is_within(address, selection.domains) for address in (url, *originals_of(url)))
    ]
    statements = full_statements(row["statements"], row["evidence"])
    page = next(iter(urls.values()))
    refusals = []
    for statement in statements:
        subject = parse_url(statement.about) if statement.about else page
        is_a_refusal = statement.stance == "refuses" and statement.use not in ("any", "unknown")
        if is_a_refusal and is_within(subject, selection.domains):
            refusals.append(statement)
    refusals.sort(key=lambda statement: not policy.dropping([statement]))
    times_of_words = {}
    for refusal in refusals[:_MOST_STATEMENTS]:
        evidence = refusal.evidence
        words = _Words(
            signal=refusal.signal,
            text=evidence.text if evidence else "",
            source=wording.source(refusal),
            meaning=wording.meaning(refusal),
            drops=bool(policy.dropping([refusal])),
        )
        times_of_words[words] = (evidence and evidence.captured) or row["fetch_time"]
    is_shared = len(publishers_urls) < len(urls) or any(statement.inherited for statement in statements)
    shown_url = publishers_urls[0] if publishers_urls else row["url"]
    return {"url": shown_url, "said": times_of_words, "is_shared": is_shared}
