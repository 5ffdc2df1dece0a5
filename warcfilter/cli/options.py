"""The options that several commands share. Each has the name of the API's keyword.

Knows click and how values are spelt. What a value means is checked by the function that receives it.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from warcfilter.patches import import_pyarrow_leanly

Decorator = Callable[[Any], Any]
_BYTES_PER_UNIT = {None: 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class Command(click.Command):
    """A command that refuses options which contradict each other, and prepares Arrow before it runs."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a repeated option that takes one value. click would keep the last, and silently drop the others."""
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(parameters).items():
            if not isinstance(option, click.Option):
                continue
            if times > 1 and not (option.multiple or option.is_flag):
                raise click.UsageError(f"{option.opts[-1]} was given {times} times, but takes one value", ctx)
            if option.secondary_opts and {*option.opts, *option.secondary_opts} <= set(args):
                raise click.UsageError(f"{option.opts[-1]} and {option.secondary_opts[-1]} rule each other out", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if self.name in ("filter", "scan"):  # Arrow's own allocator hoards more than WARC files need.
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        import_pyarrow_leanly()
        return super().invoke(ctx)


def command(name: str) -> Callable[[Any], Command]:
    return click.command(name, cls=Command)


def together(*decorators: Decorator) -> Decorator:
    """Make one decorator of several, which acts as if they were written above each other."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)\s*(?:([kmg])i?)?b?", text.strip().lower())
    if match is None:
        raise click.BadParameter("give a size such as 512MiB, 2G or 1000000")
    number, prefix = match.groups()
    return int(number) * _BYTES_PER_UNIT[prefix]


def _shard(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(\d+)/(\d+)", text.strip()):
        return int(match[1]), int(match[2])
    raise click.BadParameter("give I/N, such as 0/8")


def _ray(_context: click.Context, _option: click.Parameter, address: str | None) -> str | bool:
    """Give the address, or True for a bare `--ray`, or False without the option."""
    if address is None:
        return False
    return address or True


inputs = click.argument("inputs", nargs=-1, metavar="INPUT...")
indexes = click.argument("index", nargs=-1, required=True, metavar="OUT...")
index = click.option("--index", multiple=True, metavar="OUT", help="An output folder, or an exported list; repeatable.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace results of other rules or a changed input.")
max_record_size = click.option(
    "--max-record-size",
    type=_size,
    default="256MiB",
    show_default=True,
    metavar="SIZE",
    help="Fail a file that holds a larger record, once inflated.",
)
crawl = click.option("--crawl", metavar="ID", help="Read this crawl of Common Crawl, such as CC-MAIN-2026-21.")
no_sites = click.option("--no-sites", is_flag=True, help="Ignore even the robots.txt files that came with the inputs.")
salvage = click.option("--salvage", is_flag=True, help="Keep the intact captures of a damaged file.")
rules = together(
    click.option("--policy", metavar="NAME|FILE", help="literal, default, strict, or a TOML file."),
    click.option("--agent", "agents", multiple=True, metavar="NAME", help="Honour this agent's rules too; repeatable."),
    click.option("--sites", metavar="STORE", help="Honour robots.txt and other site files from this store."),
    click.option(
        "--deny", multiple=True, metavar="FILE", help="Drop the domains and URL prefixes in this file; repeatable."
    ),
    click.option(
        "--forget",
        multiple=True,
        type=click.Choice(["deny", "sites"], case_sensitive=False),
        help="Take back what earlier deny lists or site files said, and count only those given now.",
    ),
    click.option(
        "--unchecked",
        type=click.Choice(["keep", "drop", "fail"], case_sensitive=False),
        help="What to do about rows that are not known to be clean.  [default: keep, unless a fetch is missing]",
    ),
    click.option("--max-age", type=click.FloatRange(0), metavar="DAYS", help="Count older answers of sites as none."),
)
jobs = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Processes at once.  [default: the usable cores]"
)
url_column = click.option(
    "--url-column", multiple=True, metavar="NAME", help="A column with a URL or a list of URLs; repeatable."
)
wanted_files = together(
    click.option(
        "--only", multiple=True, metavar="KIND", help="Only this kind of file, such as robots.txt; repeatable."
    ),
    click.option("--top", type=click.IntRange(1), metavar="N", help="Only the N hosts with most rows."),
    click.option(
        "--older-than", type=click.FloatRange(0), metavar="DAYS", help="Also what the store has only from longer ago."
    ),
    url_column,
)
machines = together(
    click.option("--shard", type=_shard, metavar="I/N", help="Do only this share of the work; I counts from 0."),
    click.option(
        "--ray", is_flag=False, flag_value="", callback=_ray, metavar="[ADDRESS]", help="Run on a Ray cluster."
    ),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
work = together(
    jobs,
    click.option("--paths", metavar="FILE", help="A listing of inputs, such as warc.paths.gz."),
    click.option("--base", metavar="URL", help="The folder or URL that the listed paths, or a crawl's, are below."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Take only the first N inputs."),
    machines,
)
dataset = together(
    index,
    click.option("--id-column", metavar="NAME", help="The column with the WARC record id, such as metadata.warc_id."),
    url_column,
    click.option("--date-column", metavar="NAME", help="The column with the date on which a page was fetched."),
    click.option(
        "--keep-column",
        "keep_columns",
        multiple=True,
        metavar="NAME",
        help="Carry this column into the index; repeatable.",
    ),
    click.option(
        "--unmatched",
        type=click.Choice(["fail", "keep", "drop"]),
        help="What to do about rows whose page is unknown.  [default: as --unchecked, or else fail; for a list, keep]",
    ),
)
captures = together(crawl, rules, no_sites, work, overwrite, salvage, max_record_size, as_json)
