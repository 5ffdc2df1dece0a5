"""One self-contained HTML page about an index."""

from collections.abc import Iterator
from pathlib import Path

import jinja2
import pyarrow.compute as pc

from warcfilter.answers import wording
from warcfilter.answers.stats import compute_stats
from warcfilter.index.holders import read_receipt
from warcfilter.index.schema import full_statements
from warcfilter.jobs.view import View
from warcfilter.model import Statement
from warcfilter.settings import Settings, distinct_settings
from warcfilter.signals import CONVENTIONS
from warcfilter.version import __version__

_EXAMPLES_PER_SIGNAL = 2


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
    were_salvaged = [bool(read_receipt(holder).losses) for _, holder in view.index.receipts()]
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        **stats,
        share=wording.share,
        coverage_words=wording.COVERAGE,
        runs=runs,
        protocols=list(_protocols(runs)),
        examples=_examples(view, {row["signal"]: row["dropped"] for row in stats["by_signal"]}),
        inputs=len(were_salvaged),
        salvaged=sum(were_salvaged),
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
        in_store = [bool(run.sites and run.sites.captures.get(path or "")) for run in runs]
        why_not = f"no {path} in the site store" if any(run.sites for run in runs) else "no site store"
        yield (
            convention.title,
            answer(known, "not checked") if convention.read_page else "",
            answer(in_store, f"not checked: {why_not}") if path else "",
        )


def _examples(view: View, dropped: dict[str, int]) -> list[tuple[str, Statement]]:
    examples: list[tuple[str, Statement]] = []
    wanted = {signal: min(count, _EXAMPLES_PER_SIGNAL) for signal, count in dropped.items() if count}
    for batch in view.batches(["url", "dropped", "statements", "evidence"]):
        batch = batch.filter(batch["dropped"])
        for signal in list(wanted):
            found = batch.filter(pc.match_substring(batch["statements"], f'"signal":"{signal}"'))
            for row in found[: wanted[signal]].to_pylist():
                statements = (
                    said for said in full_statements(row["statements"], row["evidence"]) if said.signal == signal
                )
                examples.append((row["url"], min(statements, key=lambda said: said.stance != "refuses")))
                wanted[signal] -= 1
        if not (wanted := {signal: count for signal, count in wanted.items() if count}):
            break
    return sorted(examples, key=lambda example: example[1].signal)
