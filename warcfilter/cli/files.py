"""The commands that work through files."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import click

import warcfilter
from warcfilter.cli import options
from warcfilter.cli.terminal import tell


@click.command("filter")
@options.inputs
@click.option("-o", "--out", required=True, metavar="OUT", help="The output folder, or - for standard output.")
@click.option("--index", metavar="OUT", help="With -o -, the folder that gets the index.")
@options.together(options.rules, options.work, options.overwrite, options.salvage, options.max_record_size)
def filter_command(**arguments: Any) -> None:
    """Write WARC files without the opted-out captures, and an index of all captures.

    An INPUT is a file, a folder, a glob, a URL, or - for standard input. Run the same command again to go on
    after a failure.

    \b
    Examples:
      warcfilter filter segment/warc -o out --sites sites
      cat crawl.warc.gz | warcfilter filter - -o - --index out > kept.warc.gz
    """
    if arguments["out"] == "-" and sys.stdout.isatty():
        raise click.UsageError("standard output is a terminal; redirect it to a file or a pipe")
    _run(warcfilter.filter, arguments)


@click.command("scan")
@options.inputs
@click.option("-o", "--out", required=True, metavar="OUT", help="The output folder.")
@options.together(options.rules, options.work, options.overwrite, options.salvage, options.max_record_size)
def scan_command(**arguments: Any) -> None:
    """Write the index alone.

    \b
    Example:
      warcfilter scan 'segment/warc/*.warc.gz' -o out -j 8
    """
    _run(warcfilter.scan, arguments)


def _run(function: Callable[..., warcfilter.Summary], arguments: dict[str, Any]) -> None:
    try:
        summary = function(**arguments, progress=True)
    except warcfilter.FilesFailedError as error:
        summary = error.summary
    tell(*_summary_lines(summary))
    if summary.failures:
        sys.exit(1)


def _summary_lines(summary: warcfilter.Summary) -> Iterator[str]:
    counts = summary.counts
    yield f"Files: {summary.done:,} done, {summary.skipped:,} already finished, {len(summary.failures):,} failed"
    if summary.done:
        yield f"Captures: {counts.captures:,} read, {counts.kept:,} kept, {counts.dropped:,} dropped"
    if signals := sorted(counts.signals.keys() | counts.reasons.keys()):
        yield f"  {'signal':<16}{'found on':>12}{'dropped for':>14}"
    for signal in signals:
        dropped = counts.reasons.get(signal, 0)
        yield f"  {signal:<16}{counts.signals.get(signal, dropped):>12,}{dropped:>14,}"
    if counts.robots_txt.keys() - {"unchecked"}:
        yield "robots.txt: " + ", ".join(f"{n:,} {state}" for state, n in sorted(counts.robots_txt.items()))
    yield from summary.notes
    for location, losses in summary.losses.items():
        for loss in losses:
            yield f"Salvaged {location}: lost bytes {loss.start} to {loss.end} ({loss.cause})"
    for failure in summary.failures:
        yield f"Failed: {failure}"


COMMANDS = [filter_command, scan_command]
