"""One self-contained HTML page in plain words: about a whole index, or as the reply to one publisher."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Unpack

import jinja2
import numpy as np

from warcfilter.index.rejudged import all_caveats, distinct_rows
from warcfilter.index.schema import decode_statements, full_statements
from warcfilter.model import Statement
from warcfilter.reports import wording
from warcfilter.reports.counting import DOMAIN, Count, numeric_columns
from warcfilter.reports.reply import reply
from warcfilter.reports.selection import Selection
from warcfilter.rules.loading import Rules
from warcfilter.rules.settings import Settings
from warcfilter.signals import CONVENTIONS
from warcfilter.signals.convention import Convention
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import new_file
from warcfilter.version import __version__

_EXAMPLES_PER_SIGNAL = 2


def report(
    index: Locations,
    out: Location,
    *,
    title: str | None = None,
    domains: Iterable[str] = (),
    changed: bool = False,
    top: int = 20,
    **rules: Unpack[Rules],
) -> None:
    """Write one self-contained HTML page to the file `out`. With `domains`, it shows their pages and no others."""
    selection = Selection(index, rules, domains, changed=changed)
    views = selection.views
    runs = list({view.settings.fingerprint(): view.settings for view in views}.values())
    examined = selection.examined()
    is_list = any(view.index.is_list for view in views)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("warcfilter.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = "{:,}".format
    page = environment.get_template("reply.html" if selection.domains else "overview.html").render(
        reply(selection) if selection.domains else _overview(selection, runs, top),
        words=wording,
        title=title,
        today=datetime.now(UTC),
        noun=selection.noun,
        changed=changed,
        runs=runs,
        policies=list(dict.fromkeys(run.policy for run in runs)),
        caveats=all_caveats(views),
        examined=examined,
        is_list=is_list,
        is_rejudged=views[0].judge is not None,
        was_removed=examined.files_filtered == examined.files and not (views[0].judge or is_list),
        version=__version__,
    )
    with new_file(out) as file:
        file.write(page.encode(errors="replace"))


def _overview(selection: Selection, runs: list[Settings], top: int) -> dict[str, Any]:
    languages = ["language"] * ("language" in selection.schema.names)
    tokens = ["token_count"] * ("token_count" in numeric_columns(selection.schema))
    with Count(selection, languages, tokens, every_row=True) as count:
        stats = count.stats(top).to_dict()
        measure = next((name for name in ("kept_token_count", "kept_bytes") if stats["totals"].get(name)), "kept")
        kept = [row for row in count.by_value([DOMAIN], top, measure).to_pylist() if row["kept"]]
        by_language = count.by_value(languages, 40, "captures").to_pylist() if languages else []
    return stats | {
        "kept_domains": kept,
        "measure": measure,
        "by_language": by_language,
        "has_tokens": bool(stats["totals"].get("token_count")),
        "protocols": list(_protocols(runs)),
        "examples": _examples(selection, {row["signal"]: row["dropped"] for row in stats["by_signal"]}),
    }


def _protocols(runs: list[Settings]) -> Iterator[tuple[str, str, str]]:
    """Each convention's name, and whether it was checked in the captures and in site files."""

    def answer(checks: list[bool], otherwise: str) -> str:
        return "checked" if all(checks) else "checked in part" if any(checks) else otherwise

    def seen(convention: Convention, run: Settings) -> list[bool]:
        """A WAT file shows headers and tags, but nothing else of a body."""
        if convention.signals[0] not in run.signals or "urls alone" in run.gaps:
            return [False]
        if "wat" not in run.gaps:
            return [True]
        return [bool(convention.headers), bool(convention.headers) and not convention.xmp_namespaces]

    for convention in CONVENTIONS:
        known, path = [each for run in runs for each in seen(convention, run)], " or ".join(convention.site_paths)
        stored = [
            sum(run.sites.captures.get(each, 0) for each in convention.site_paths) if run.sites else 0 for run in runs
        ]
        why_not = f"no {path} in the site store" if any(run.sites for run in runs) else "no site store"
        extent = f" where the store has the file ({max(stored):,} of {path})" if any(stored) else ""
        yield (
            convention.title,
            answer(known, "not checked") if convention.read_page else "",
            answer(list(map(bool, stored)), f"not checked: {why_not}") + extent if path else "",
        )


def _examples(selection: Selection, dropped: dict[str, int]) -> list[tuple[str, Statement]]:
    """A few pages for each signal, with the statement that drops them."""
    examples: list[tuple[str, Statement]] = []
    wanted = Counter({signal: min(count, _EXAMPLES_PER_SIGNAL) for signal, count in dropped.items()})
    for view in selection.views:
        policy = view.policy
        for batch in takewhile(
            lambda _: +wanted, selection.batches(view, ["url", "statements", "evidence"], ["statements"])
        ):
            distinct, places = distinct_rows(batch, ["statements"])
            signals = [{each.signal for each in policy.dropping(decode_statements(text))} for (text,) in distinct]
            for signal, count in (+wanted).items():
                drops = np.array([signal in some for some in signals], bool)
                for row in batch.take(np.flatnonzero(drops[places])[:count]).to_pylist():
                    dropping = policy.dropping(full_statements(row["statements"], row["evidence"]))
                    examples.append(
                        (row["url"], next(statement for statement in dropping if statement.signal == signal))
                    )
                    wanted[signal] -= 1
    return sorted(examples, key=lambda example: example[1].signal)
