"""The commands that work through files: `filter`, `scan`, `apply`, `verify` and `sites`.

Each knows only its flags, the exported function that it calls, and how to print the result. Their docstrings are
what `--help` shows.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

import warcfilter
from warcfilter.cli import options
from warcfilter.cli.terminal import fetch_lines, show, summary_json, summary_lines, tell, verification_lines

_UNCHECKED = 3
"""The exit status of a release that holds unchecked rows, and nothing worse."""


@options.command("filter")
@options.inputs
@click.option("-o", "--out", required=True, metavar="OUT", help="The output folder, or - for standard output.")
@click.option("--index", metavar="OUT", help="With -o -, the folder that gets the index.")
@options.captures
def filter_command(**arguments: Any) -> None:
    """Write WARC files without the opted-out captures, and an index of all captures.

    An INPUT is a file, a folder, a glob, a URL, or - for standard input. Run the same command again to resume
    after a failure.

    \b
    Examples:
      warcfilter filter segment/warc -o out
      warcfilter filter --crawl CC-MAIN-2026-21 --limit 2 -o out
      cat crawl.warc.gz | warcfilter filter - -o - --index out > kept.warc.gz
    """
    if arguments["out"] == "-" and sys.stdout.isatty():
        raise click.UsageError("standard output is a terminal; redirect it to a file or a pipe")
    _run(warcfilter.filter, arguments)


@options.command("scan")
@options.inputs
@click.option("-o", "--out", required=True, metavar="OUT", help="The output folder.")
@options.dataset
@click.option("--wat", is_flag=True, help="Read a crawl's or a folder's WAT files, a fifth of the bytes.")
@options.captures
def scan_command(**arguments: Any) -> None:
    """Write the index alone, of WARC files, WAT files or a dataset.

    For a dataset this is a dry run of apply, and needs --sites, --index or --deny.

    \b
    Examples:
      warcfilter scan 'segment/warc/*.warc.gz' -o out -j 8
      warcfilter scan --crawl CC-MAIN-2026-21 --wat --limit 10 -o out
      warcfilter scan fineweb --sites sites -o out
    """
    _run(warcfilter.scan, arguments)


@options.command("apply")
@options.inputs
@click.option("-o", "--out", required=True, metavar="DIR", help="The output folder, or - for standard output.")
@options.dataset
@click.option("--annotate", is_flag=True, help="Keep every row, and add its verdict and signals to it.")
@options.together(options.rules, options.work, options.overwrite, options.max_record_size, options.as_json)
def apply_command(**arguments: Any) -> None:
    """Clean a dataset: Parquet, JSONL, CSV, TSV, WebDataset, WET, WAT or WARC files.

    Without --index, rows are judged by their URL alone, with --sites or --deny.

    \b
    Examples:
      warcfilter apply fineweb/*.parquet --index out -o clean
      warcfilter apply segment/warc --index out -o stricter --policy strict
    """
    _run(warcfilter.apply, arguments)


@options.command("verify")
@click.argument("out")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@options.together(options.crawl, options.rules, options.dataset, options.work, options.as_json)
def verify_command(**arguments: Any) -> None:
    """Check an output folder against its evidence, and judge its rows again under the rules that are given.

    It exits with 0 if that is clean, 1 if it is damaged or holds refused rows, and 3 if it holds unchecked rows that
    --unchecked does not let pass. A dataset without evidence is only judged. Given the inputs of an output folder,
    it also prints those that are unfinished.

    \b
    Examples:
      warcfilter verify v1.0 --sites sites --max-age 7 --json
      warcfilter verify out segment/warc
    """
    _run(warcfilter.verify, arguments, verification_lines)


@click.group("sites")
def sites_group() -> None:
    """Build a store of robots.txt and other site-wide files, for --sites.

    \b
    Example:
      warcfilter sites build segment/robotstxt -o sites
    """


@sites_group.command("build", cls=options.Command)
@options.inputs
@click.option("-o", "--out", "store", required=True, metavar="STORE", help="The store's folder, new or not.")
@click.option("--crawl", multiple=True, metavar="ID", help="Read this crawl's robots.txt files; repeatable.")
@click.option("--give-up", is_flag=True, help="Do without the inputs that failed, or that other shards still owe.")
@options.together(options.work, options.salvage, options.max_record_size)
def build_command(**arguments: Any) -> None:
    """Add the site files in WARC files, other stores, or tables of your own to a store.

    Run it again to resume after a failure, or to add a later crawl. Without inputs, it parses again the files
    that an earlier release read.

    \b
    Example:
      warcfilter sites build segment/robotstxt fetched.warc.gz -o sites
    """
    _run(warcfilter.build_sites, arguments)


@sites_group.command("fetch", cls=options.Command)
@click.argument("inputs", nargs=-1, required=True, metavar="SOURCE...")
@click.option("-o", "--out", "store", required=True, metavar="STORE", help="The store's folder, new or not.")
@click.option("--contact", metavar="URL|EMAIL", help="How publishers can reach you. It goes into the User-Agent.")
@options.wanted_files
@click.option("--allow-private", is_flag=True, help="Connect also to private and local addresses.")
@click.option("--connections", type=click.IntRange(1), metavar="N", help="Sites at once.  [default: 500 for each core]")
@click.option("--timeout", type=float, default=20, show_default=True, help="The seconds that a whole reply may take.")
@click.option("--resolver", metavar="ADDRESS", help="Look names up here, and not at the system's name servers.")
@options.together(options.jobs, options.machines, options.as_json)
def fetch_command(as_json: bool, **arguments: Any) -> None:
    """Ask the hosts of a dataset for today's robots.txt and other site files, and add them to a store.

    A SOURCE is a dataset, an index, or a .txt file of URLs or hosts. This is the only command that contacts
    publishers. Run it again to resume, or to refresh: it asks for whatever is unanswered or over a day old.

    \b
    Example:
      warcfilter sites fetch fineweb -o sites --contact data@example.org
    """
    try:
        summary = warcfilter.fetch_sites(**arguments, progress=True)
    except warcfilter.FetchFailedError as error:
        summary = error.summary
    tell(*fetch_lines(summary))
    if as_json:
        _print_json(summary)
    if summary.error:
        raise warcfilter.FetchFailedError(summary)


@sites_group.command("urls", cls=options.Command)
@click.argument("index", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--sites", metavar="STORE", help="List only what this store lacks.")
@options.wanted_files
def urls_command(**arguments: Any) -> None:
    """List the site files and licences that `sites fetch` would ask for, for a fetcher of your own.

    \b
    Example:
      warcfilter sites urls out > urls.txt
    """
    sys.stdout.writelines(f"{url}\n" for url in warcfilter.site_urls(**arguments))


def _run(
    function: Callable[..., warcfilter.Summary],
    arguments: dict[str, Any],
    lines_of: Callable[[Any], Iterable[str]] = summary_lines,
) -> None:
    """Call an exported function, print its summary, and exit with the status that the summary calls for."""
    as_json = arguments.pop("as_json", False)
    if as_json and arguments.get("out") == "-":
        raise click.UsageError("--json and -o - both need standard output")
    if arguments.pop("no_sites", False):
        if arguments["sites"] is not None:
            raise click.UsageError("--sites and --no-sites rule each other out")
        arguments["sites"] = False
    status = 0
    try:
        summary = function(**arguments, progress=True)
    except warcfilter.FilesFailedError as error:
        summary = error.summary
        status = _UNCHECKED if getattr(summary, "status", None) == "unchecked" else 1
    tell(*lines_of(summary))
    if as_json:
        _print_json(summary_json(summary))
    else:
        show(*summary.unfinished)
    if status:
        sys.exit(status)


def _print_json(value: object) -> None:
    from warcfilter.cli.formats import pretty_json

    click.echo(pretty_json(value))


COMMANDS = [filter_command, scan_command, apply_command, verify_command, sites_group]
