"""Prints for people: a run's summary, and any text from a crawl, so that it cannot steer the terminal.

Knows the fields of the summaries, and imports nothing heavy until it prints one.
"""

import re
from collections.abc import Iterator
from dataclasses import fields

import click

import warcfilter

STEERING = "\x7f-\x9f\u2028-\u202e\u2066-\u2069"
"""Beside the ASCII control characters, these move a terminal's cursor or turn its text around."""
_MOST_HOSTS = 10
_CONTROL = re.compile(f"[\x00-\x1f{STEERING}\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace each character that could steer a terminal by its escape sequence."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def show(*lines: str) -> None:
    """Print results, on standard output."""
    for line in lines:
        click.echo(printable(line))


def tell(*lines: str) -> None:
    """Print messages, on standard error."""
    for line in lines:
        click.echo(printable(line), err=True)


def summary_lines(summary: warcfilter.Summary) -> Iterator[str]:
    from warcfilter.reports.wording import causes_in_words, share

    counts = summary.counts
    yield f"Files: {summary.done:,} done, {summary.skipped:,} already finished, {len(summary.failures):,} failed"
    if summary.done:
        line = f"{summary.noun.title()}s: {counts.captures:,} read"
        if counts.kept or counts.dropped:
            line += f", {counts.kept:,} kept, {counts.dropped:,} dropped ({share(counts.dropped, counts.captures)})"
        if (counts.cleared or counts.unchecked) and not summary.listed:
            line += f"; of the kept, {counts.cleared:,} cleared and {counts.unchecked:,} unchecked"
        yield line
    if summary.listed:
        yield "Found {:,} of the list's {:,} rows.".format(*summary.listed)
    elif counts.causes:
        advice = "; --sites STORE checks robots.txt" if "no site files" in counts.causes else ""
        yield f"Unchecked: {causes_in_words(counts.causes)}{advice}"
    if summary.policy:
        yield f"Policy: {summary.policy}"
    if summary.columns:
        yield "Columns: " + "; ".join(
            f"{kind}: {', '.join(names) or 'none'}" for kind, names in summary.columns.items()
        )
    if counts.unread_dates:
        yield (
            f"Dates: {counts.unread_dates:,} are ambiguous, unreadable or placeholders, such as {summary.unread_date}, "
            "so those rows may have been fetched at any time"
        )
    if counts.returned:
        yield f"Returned: {counts.returned:,} of them are kept only because of --forget"
    if counts.matched_by_url:
        yield f"Matched by URL, not by record id: {counts.matched_by_url:,} of them"
    signals = sorted(counts.signals.keys() | counts.reasons.keys() | counts.drops.keys())
    if signals:
        yield f"  {'signal':<22}{'found':>12}{'dropped':>12}"
    for signal in signals:
        dropped = counts.drops.get(signal, 0)
        yield f"  {signal:<22}{counts.signals.get(signal, dropped):>12,}{dropped:>12,}"
    yield from summary.notes
    for location, losses in summary.losses.items():
        for loss in losses:
            yield f"Salvaged {location}: lost bytes {loss.start} to {loss.end} ({loss.cause})"
    if summary.unfinished:
        yield f"Unfinished inputs: {len(summary.unfinished):,}"
    for failure in summary.failures:
        yield f"Failed: {failure}"


def verification_lines(result: warcfilter.Verification) -> Iterator[str]:
    yield from summary_lines(result)
    for host in result.refusing_hosts[:_MOST_HOSTS]:
        since = f" since {host.first_refused}" if host.first_refused else ""
        yield f"Refused: {host.rows:,} of {host.host or 'no host'}, by {host.reason}{since}"
    further_hosts = result.refusing_hosts[_MOST_HOSTS:]
    if further_hosts:
        yield f"Refused: {len(further_hosts):,} more host(s), which --json lists"
    if result.status in ("refused", "unchecked"):
        yield f"Not clean: {result.problem}"
    if result.next_command:
        yield f"Next: {result.next_command}"


def summary_json(summary: warcfilter.Summary) -> dict[str, object]:
    """Give a summary's fields for JSON. Named tuples become dictionaries, or they would come out as bare lists."""
    values = {field.name: getattr(summary, field.name) for field in fields(summary)}
    values["failures"] = [failure._asdict() for failure in summary.failures]
    values["listed"] = summary.listed and dict(zip(("found", "rows"), summary.listed, strict=True))
    if "refusing_hosts" in values:
        values["refusing_hosts"] = [host._asdict() for host in values["refusing_hosts"]]
    return values


def fetch_lines(summary: warcfilter.FetchSummary) -> Iterator[str]:
    from warcfilter.reports.wording import share

    yield f"Sites: {summary.all_sites:,}, of which this run asked {summary.asked:,}"
    meanings = {
        "answered": "answered",
        "blocked": "blocked us",
        "failed": "failed",
        "older": "of the blocked and failed have an older answer, which still counts",
        "refused": "refuse training for their home page",
    }
    for state, words in meanings.items():
        if summary.sites[state] or state not in ("older", "refused"):
            yield f"  {summary.sites[state]:>9,} {words} ({share(summary.rows[state], summary.all_rows)} of the rows)"
    for kind, outcomes in sorted(summary.files.items(), key=lambda item: (item[0] != "robots.txt", item[0])):
        yield f"{kind}: " + "; ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
    if summary.causes["not a public address"]:
        yield "If those addresses are your own, give --allow-private."
    if summary.sites["blocked"] or summary.sites["failed"]:
        yield "What blocked and failed sites want today is unknown. Running this again asks them once more."
