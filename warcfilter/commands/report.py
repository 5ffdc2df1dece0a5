"""Writes a report in plain words: about a whole index, as the reply to one publisher, or for a dataset card.

Knows which facts each template needs. Choosing rows, counting them and the wording are in `reports/`.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import IO, Any, NamedTuple, Unpack

import jinja2
import numpy as np

from warcfilter.checking.integrity import refuse_incomplete_evidence
from warcfilter.errors import UsageError
from warcfilter.index.history import Release, release_of
from warcfilter.index.layout import EVIDENCE
from warcfilter.index.rejudged import RejudgedIndex, all_caveats
from warcfilter.index.schema import full_statements
from warcfilter.index.stored import distinct_rows
from warcfilter.model import UNCHECKED, UNMATCHED, Statement, decode_statements
from warcfilter.output.card import with_section
from warcfilter.output.checksums import changed_files, listing_of
from warcfilter.reports import wording
from warcfilter.reports.counting import DOMAIN, Count, numeric_columns
from warcfilter.reports.reply import reply
from warcfilter.reports.selection import Selection
from warcfilter.rules.loading import Rules, names_a_rule
from warcfilter.rules.settings import Settings
from warcfilter.signals import CONVENTIONS
from warcfilter.signals.convention import ROBOTS_TXT, Convention
from warcfilter.storage.locations import Location, Locations, as_list
from warcfilter.storage.opening import new_file, refuse_another_kind, split_file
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
    """Write one self-contained HTML page to the file `out` or, if that ends in `.md`, a section for a dataset card.

    With `domains`, it shows their pages and no others, in all the releases that are named, oldest first.
    A release's figures include those of the releases before it. The rest of a card stays as it is.
    """
    is_for_a_card = os.fspath(out).lower().endswith(".md")
    if is_for_a_card and as_list(domains):
        raise UsageError("the reply to a publisher is an HTML page, and a .md file is for a dataset card")
    if not is_for_a_card:
        refuse_another_kind(out, "report", _is_a_report)
    is_a_reply = bool(as_list(domains))
    # Other rules cannot bring back the rows that earlier releases removed, so they are tried on the last one alone.
    with_history = not changed and (is_a_reply or not names_a_rule(rules))
    selection = Selection(index, rules, domains, changed=changed, may_overlap=is_a_reply, with_history=with_history)
    views = selection.views
    named = selection.named
    for view in views:
        refuse_incomplete_evidence(view.index)
    _refuse_other_files(named, out if is_for_a_card else None)
    runs = list({view.settings.fingerprint(): view.settings for view in views}.values())
    examined = selection.examined()
    has_list = any(view.index.is_list for view in views)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("warcfilter.reports"),
        autoescape=not is_for_a_card,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["number"] = "{:,}".format
    protocols = list(_protocols(runs))
    if is_for_a_card:
        template = "card.md"
    elif selection.domains:
        template = "reply.html"
    else:
        template = "overview.html"
    page = environment.get_template(template).render(
        reply(selection) if selection.domains else _overview(selection, top),
        words=wording,
        protocols=protocols,
        not_checked=list(_unchecked(protocols)),
        title=title,
        is_for_a_card=is_for_a_card,
        today=datetime.now(UTC),
        noun=selection.noun,
        changed=changed,
        runs=runs,
        policies=list(dict.fromkeys(run.policy.as_today for run in runs)),
        caveats=all_caveats(named),
        history=_history(selection),
        has_deny_list=any(view.settings.deny_list for view in named),
        examined=examined,
        is_list=all(view.index.is_list for view in views) if selection.domains else has_list,
        is_takedown=selection.is_takedown,
        is_rejudged=named[0].judge is not None,
        was_removed=examined.files_filtered == examined.files and not (named[0].judge or has_list),
        version=__version__,
    )
    data = page.encode(errors="replace")
    if is_for_a_card:
        folder, name = split_file(out)
        data = with_section(folder.read(name) if folder.exists(name) else b"", page)
    with new_file(out) as file:
        file.write(data)


def _refuse_other_files(views: list[RejudgedIndex], card: Location | None) -> None:
    """Refuse a release whose files have changed, and a card in a release that the report does not describe.

    A folder that holds only the evidence has no files to compare, and passes.
    """
    releases = [view.index.layout for view in views if not view.index.is_list and view.index.layout.is_applied]
    for layout in releases:
        if not layout.data.sizes(""):
            continue
        for name in changed_files(layout):
            raise UsageError(
                f"{layout.data}/{name} is missing, or differs from the file that the evidence describes; "
                f"if you changed it on purpose, make a new release of {layout.data} with `apply`"
            )
    if card:
        folder, _ = split_file(card)
        is_its_own = folder.identity in {layout.data.identity for layout in releases} and not views[0].judge
        if os.path.isdir(folder.identity + EVIDENCE) and not is_its_own:
            raise UsageError(f"{folder} is a release that this report does not describe as it is; name another file")


def _is_a_report(file: IO[bytes]) -> bool:
    return file.readline(20) == b"<!doctype html>\n" and b"Written by warcfilter" in file.read()[-200:]


def _history(selection: Selection) -> list[tuple[Release, Settings]]:
    """Give each release with the rules that made it, oldest first, if there are several."""
    if selection.views == selection.named:
        return []
    releases = [(release_of(view.index), view.index.settings) for view in selection.views]
    return [(release, settings) for release, settings in releases if release]


def _overview(selection: Selection, top: int) -> dict[str, Any]:
    """Give the template's values for a report about all the selected rows."""
    languages = ["language"] if "language" in selection.schema.names else []
    tokens = ["token_count"] if "token_count" in numeric_columns(selection.schema) else []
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
        "release": listing_of([view.index.layout for view in selection.named if not view.index.is_list]),
        "examples": _examples(selection, {row["signal"]: row["dropped"] for row in stats["by_signal"]}),
    }


class _Protocol(NamedTuple):
    """Whether a convention was checked in the pages and in site files. An answer is empty where it does not apply."""

    title: str
    in_pages: str
    in_sites: str
    site_file: str


def _protocols(runs: list[Settings]) -> Iterator[_Protocol]:
    for convention in CONVENTIONS:
        in_pages = ""
        if convention.read_page:
            in_pages = _answer([check for run in runs for check in _page_checks(convention, run)])
        in_sites = ""
        site_file = ""
        if convention.site_paths:
            in_sites = _answer_for_sites(convention, runs)
            site_file = convention.site_paths[0].rpartition("/")[2]
        yield _Protocol(convention.title, in_pages, in_sites, site_file)


def _answer(checks: list[bool]) -> str:
    if all(checks):
        return "checked"
    if any(checks):
        return "checked in part"
    return "not checked"


def _page_checks(convention: Convention, run: Settings) -> list[bool]:
    """Tell whether a run saw a convention in the pages. A mix of true and false means that it saw a part.

    A WAT file shows headers and tags, but nothing else of a body.
    """
    if convention.signals[0] not in run.signals or "urls alone" in run.gaps:
        return [False]
    if "wat" not in run.gaps:
        return [True]
    has_headers = bool(convention.headers)
    return [has_headers, has_headers and not convention.xmp_namespaces]


def _answer_for_sites(convention: Convention, runs: list[Settings]) -> str:
    """Say how far the runs checked a convention's site files."""
    paths = convention.site_paths
    counts = [_stored_copies(paths, run) if convention.signals[0] in run.signals else 0 for run in runs]
    checks = [count > 0 for count in counts]
    # A few copies beside many of robots.txt mean that most sites were never asked.
    if any(0 < 2 * count < _stored_copies([ROBOTS_TXT], run) for count, run in zip(counts, runs, strict=True)):
        checks.append(False)
    answer = _answer(checks)
    if any(counts):
        return f"{answer} where the site has answered"
    if any(run.sites for run in runs):
        return f"{answer}: no {' or '.join(paths)} in the site store"
    return f"{answer}: no site store"


def _stored_copies(paths: Sequence[str], run: Settings) -> int:
    """Count a run's captures of whichever of these site files it had most of."""
    if not run.sites:
        return 0
    return max(run.sites.captures.get(path, 0) for path in paths)


def _unchecked(protocols: list[_Protocol]) -> Iterator[str]:
    """A sentence for each way in which conventions went unchecked."""
    for start, how in (("not checked", "not checked"), ("checked in part", "checked only in part")):
        titles = [protocol.title for protocol in protocols if protocol.in_pages.startswith(start)]
        if titles:
            yield f"In the pages themselves, these were {how}: {'; '.join(titles)}."
        lacking = [protocol for protocol in protocols if protocol.in_sites.startswith(start)]
        # Several conventions read robots.txt, and one that an earlier release lacked says nothing of the others.
        were_read = {protocol.site_file for protocol in protocols if protocol not in lacking}
        titles = [protocol.title for protocol in lacking if protocol.site_file in were_read]
        if titles:
            yield f"In the sites' own files, these were {how}: {'; '.join(titles)}."
        of_sites = {
            protocol.site_file: protocol.title for protocol in reversed(lacking) if protocol.site_file not in were_read
        }
        if of_sites:
            files = (
                name if name in title or name == "robots.txt" else f"{name} ({title})"
                for name, title in of_sites.items()
            )
            yield f"These files, in which a site sets rules for all its pages, were {how}: {', '.join(sorted(files))}."


def _examples(selection: Selection, dropped: dict[str, int]) -> list[tuple[str, Statement]]:
    """A few pages for each signal, with the statement that drops them."""
    examples: list[tuple[str, Statement]] = []
    wanted = Counter({signal: min(count, _EXAMPLES_PER_SIGNAL) for signal, count in dropped.items()})
    wanted[UNCHECKED] = wanted[UNMATCHED] = 0
    for view in selection.views:
        policy = view.policy
        batches = selection.batches(view, ["url", "statements", "evidence"], ["statements"])
        for batch in takewhile(lambda _: +wanted, batches):
            distinct, places = distinct_rows(batch, ["statements"])
            signal_sets = [
                {statement.signal for statement in policy.dropping(decode_statements(text))} for (text,) in distinct
            ]
            for signal, count in (+wanted).items():  # A counter's unary plus keeps the counts above zero.
                has_signal = np.array([signal in signals for signals in signal_sets], bool)
                row_numbers = np.flatnonzero(has_signal[places])[:count]
                for row in batch.take(row_numbers).to_pylist():
                    dropping = policy.dropping(full_statements(row["statements"], row["evidence"]))
                    example = next(statement for statement in dropping if statement.signal == signal)
                    examples.append((row["url"], example))
                    wanted[signal] -= 1
    return sorted(examples, key=lambda example: example[1].signal)
