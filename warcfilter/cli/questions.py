"""The commands that read an index.

Each knows only its flags, the exported function that it calls, and how to print the result. They import what prints
late, so that `--help` stays quick. Their docstrings are what `--help` shows.
"""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

import warcfilter
from warcfilter.cli import options
from warcfilter.cli.terminal import show, tell
from warcfilter.errors import redact

_ENDINGS_OF_OTHER_FORMATS = ("tsv", "json", "ndjson", "pq", "arrow", "xlsx", "html", "gz", "zst", "xz", "bz2", "zip")
_changed = click.option(
    "--changed", is_flag=True, help="Only the rows whose verdict under the given rules is not the stored one."
)
_top = click.option(
    "--top", type=click.IntRange(1), default=20, show_default=True, help="How many hosts or domains to list."
)


@options.command("explain")
@click.argument("url")
@options.index
@options.together(options.rules, options.as_json)
def explain_command(url: str, as_json: bool, **arguments: Any) -> None:
    """Show each capture of a page, with its verdict and the evidence.

    \b
    Example:
      warcfilter explain news.example/politics/budget --index out
    """
    from warcfilter.cli import formats, prose

    table = warcfilter.explain(url, **arguments)
    if as_json:
        click.echo(formats.pretty_json(prose.explanation_json(url, table)))
    else:
        show(*prose.explanation_lines(url, table))


@options.command("query")
@options.indexes
@click.option("--domain", "domains", multiple=True, metavar="D", help="This domain and its subdomains; repeatable.")
@click.option("--signal", "signals", multiple=True, metavar="S", help="Captures with this signal; repeatable.")
@click.option("--dropped/--kept", default=None, help="Only captures with this verdict.")
@click.option("--outcome", type=click.Choice(["dropped", "cleared", "unchecked"]), help="Only rows with this outcome.")
@click.option("--columns", default="", metavar="A,B", help="The columns to give.")
@click.option("--sql", metavar="SQL", help="Run DuckDB SQL over those rows, as the view `captures`.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "jsonl", "parquet"]),
    help="[default: by the ending of -o, or else table]",
)
@click.option("-o", "--out", default="-", metavar="FILE", help="Write to a file, not to standard output.")
@options.together(_changed, options.rules)
def query_command(form: str | None, out: str, columns: str, **arguments: Any) -> None:
    """List captures, or run SQL over them.

    \b
    Examples:
      warcfilter query out --domain news.example --dropped --format csv
      warcfilter query out --sql 'SELECT reason, count(*) FROM captures GROUP BY ALL'
    """
    from warcfilter.cli.formats import WRITERS, is_a_result
    from warcfilter.index.layout import EVIDENCE
    from warcfilter.storage.opening import new_file, refuse_another_kind

    ending = out.rpartition(".")[2].lower()
    if not form and ending in _ENDINGS_OF_OTHER_FORMATS:
        raise click.UsageError(f"query writes no .{ending} file; end -o in .csv, .jsonl or .parquet, or give --format")
    if not form:
        form = ending if ending in WRITERS else "table"
    if form == "parquet" and out == "-" and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary; name a file with -o")
    reader = warcfilter.query(columns=columns.replace(",", " ").split(), brief=form == "table", **arguments)
    if out == "-":
        WRITERS[form](reader, sys.stdout.buffer)
        return
    if os.path.isfile(out) and any(os.path.isdir(f"{folder}{EVIDENCE}") for folder in Path(out).resolve().parents[:-1]):
        raise click.UsageError(f"{out} exists, and is no result of a query, but a file of a release; name another")
    refuse_another_kind(out, "result of a query", partial(is_a_result, reader.schema.names))
    with new_file(out) as file:
        WRITERS[form](reader, file)


@options.command("stats")
@options.indexes
@click.option("--by", multiple=True, metavar="COLUMN", help="Group by this column, or by domain; repeatable.")
@click.option(
    "--sum", "sums", multiple=True, metavar="COLUMN", help="Add up this column, such as token_count; repeatable."
)
@click.option("--dropped/--kept", default=None, help="Only rows with this verdict, and the largest groups first.")
@click.option("--top", metavar="N|N%", help="How many hosts or groups to list, or what share of the groups.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "jsonl"]),
    default="table",
    help="How to print the table of --by.",
)
@options.together(_changed, options.rules, options.as_json)
def stats_command(as_json: bool, form: str, **arguments: Any) -> None:
    """Show totals, and the loss by signal, agent, host and preset.

    \b
    Examples:
      warcfilter stats out --policy strict
      warcfilter stats clean --by language --sum token_count
      warcfilter stats clean --by domain --sum token_count --kept --top 10% --format csv
    """
    from warcfilter.cli import formats, prose

    if form != "table" and (as_json or not arguments["by"]):
        raise click.UsageError("--format is for the table of --by; --json gives all the figures")
    stats = warcfilter.stats(**arguments)
    if as_json:
        click.echo(formats.pretty_json(stats.to_dict()))
    elif form == "table":
        show(*prose.stats_lines(stats.to_dict(), arguments["changed"]))
    else:
        table = stats.by_value.rename_columns({"captures": f"{stats.noun}s"})
        formats.WRITERS[form](table.to_reader(), sys.stdout.buffer)


@options.command("report")
@options.indexes
@click.option(
    "-o", "--out", required=True, metavar="FILE", help="The HTML file to write, or a .md file for a dataset card."
)
@click.option("--title", metavar="TEXT", help="The dataset and its owner, as the heading.")
@click.option("--domain", "domains", multiple=True, metavar="D", help="Reply to this publisher alone; repeatable.")
@options.together(_changed, options.rules, _top)
def report_command(**arguments: Any) -> None:
    """Say in plain words, on one HTML page, what was examined, by which rules, and what was removed.

    \b
    Examples:
      warcfilter report out -o report.html
      warcfilter report out --domain news.example -o reply.html
    """
    warcfilter.report(**arguments)
    tell(f"Wrote {arguments['out']}")


@options.command("export")
@options.indexes
@click.option("-o", "--out", required=True, metavar="FILE", help="The Parquet file to write.")
@options.together(_changed, options.rules)
def export_command(**arguments: Any) -> None:
    """Write the opt-outs as one sorted Parquet file, which others can use as an index.

    \b
    Examples:
      warcfilter export out -o optouts.parquet
      warcfilter export clean --sites today --changed -o takedown.parquet
    """
    tell(f"Wrote {warcfilter.export(**arguments):,} row(s) to {redact(arguments['out'])}")


@options.command("compact")
@options.indexes
def compact_command(index: tuple[str, ...]) -> None:
    """Sort an index into a few large parts, for fast look-ups.

    \b
    Example:
      warcfilter compact out
    """
    for out in index:
        before, after = warcfilter.compact(out)
        tell(f"{out}: {before:,} part(s) before, {after:,} now")


COMMANDS = [explain_command, query_command, stats_command, report_command, export_command, compact_command]
