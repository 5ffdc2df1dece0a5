"""One self-contained HTML page about an index."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Self

import jinja2
import numpy as np

from warcfilter.answers import wording
from warcfilter.answers.stats import compute_stats
from warcfilter.index.holders import read_receipt
from warcfilter.index.schema import full_statements
from warcfilter.index.statement_sets import StatementSets
from warcfilter.jobs.view import View
from warcfilter.model import Statement
from warcfilter.receipts import Receipt
from warcfilter.settings import Settings, distinct_settings
from warcfilter.signals import CONVENTIONS
from warcfilter.version import __version__

_EXAMPLES_PER_SIGNAL = 2


class _Input(NamedTuple):
    """What the page shows of a receipt. A whole crawl's receipts would take far more memory."""

    name: str
    size: int
    checksum: str
    captures: int
    dropped: int
    was_salvaged: bool

    @classmethod
    def of(cls, receipt: Receipt) -> Self:
        read, counts = receipt.input, receipt.counts
        return cls(receipt.name, read.size, read.xxh128, counts.captures, counts.dropped, bool(receipt.losses))


def render_report(view: View, top: int) -> str:
    stats = compute_stats(view, top).to_dict()
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "size": wording.size,
        "number": "{:,}".format,
        "meaning": wording.meaning,
        "source": wording.source,
    }
    runs = distinct_settings(_effective(found, view) for found in view.index.settings)
    inputs = sorted(_Input.of(read_receipt(holder)) for _, holder in view.index.receipts())
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        **stats,
        share=wording.share,
        coverage_words=wording.COVERAGE,
        runs=runs,
        protocols=list(_protocols(runs)),
        examples=_examples(view, {row["signal"]: row["dropped"] for row in stats["by_signal"]}),
        inputs=inputs,
        salvaged=sum(found.was_salvaged for found in inputs),
        is_rejudged=view.judge is not None,
        version=__version__,
    )


def _effective(stored: Settings, view: View) -> Settings:
    if view.judge is None:
        return stored
    new = view.judge.settings
    by_sites = new if new.sites else stored
    return Settings(
        new.policy, stored.signals, new.deny_list or stored.deny_list, by_sites.sites, by_sites.agents_looked_up
    )


def _protocols(runs: list[Settings]) -> Iterator[tuple[str, str, str]]:
    """Each convention's name, and whether it was checked in the captures and in site files."""

    def answer(checks: list[bool], otherwise: str) -> str:
        return "checked" if all(checks) else "checked in part" if any(checks) else otherwise

    for convention in CONVENTIONS:
        known, path = [convention.signals[0] in run.signals for run in runs], convention.site_path
        stored = [run.sites.captures.get(path or "", 0) if run.sites else 0 for run in runs]
        why_not = f"no {path} in the site store" if any(run.sites for run in runs) else "no site store"
        extent = f" where the store has the file ({max(stored):,} of {path})" if any(stored) else ""
        yield (
            convention.title,
            answer(known, "not checked") if convention.read_page else "",
            answer(list(map(bool, stored)), f"not checked: {why_not}") + extent if path else "",
        )


def _examples(view: View, dropped: dict[str, int]) -> list[tuple[str, Statement]]:
    """A few pages for each signal, with the statement that drops them."""
    examples: list[tuple[str, Statement]] = []
    wanted = Counter({signal: min(count, _EXAMPLES_PER_SIGNAL) for signal, count in dropped.items()})
    for policy, some in view.by_policy():
        sets = StatementSets(lambda statements: {said.signal for said in policy.dropping(statements)})  # noqa: B023
        for batch in takewhile(lambda _: +wanted, some.batches(["url", "statements", "evidence"], ["statements"])):
            numbers, places = sets.split(batch["statements"])
            for signal, count in (+wanted).items():
                drops = np.array([signal in sets.answers[number] for number in numbers], bool)
                for row in batch.take(np.flatnonzero(drops[places])[:count]).to_pylist():
                    dropping = policy.dropping(full_statements(row["statements"], row["evidence"]))
                    examples.append((row["url"], next(said for said in dropping if said.signal == signal)))
                    wanted[signal] -= 1
    return sorted(examples, key=lambda example: example[1].signal)
