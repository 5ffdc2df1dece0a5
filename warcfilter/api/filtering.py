"""Filtering, scanning, and judging captures one by one."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from typing import Literal, Unpack

import msgspec

from warcfilter.api.inputs import WARC_NAME, gather
from warcfilter.api.options import Location, Locations, Options, Rules, refuse_unknown
from warcfilter.api.rules import make_judge
from warcfilter.api.running import run_into
from warcfilter.api.summary import NO_SITES_NOTE, Summary
from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.jobs.filter import FilterJob
from warcfilter.jobs.ledger import Ledger
from warcfilter.jobs.linking import Linker
from warcfilter.jobs.output import IndexOutput
from warcfilter.judging import Headers, Judge
from warcfilter.model import Capture, Verdict
from warcfilter.storage.folder import Folder
from warcfilter.storage.opening import open_folder
from warcfilter.storage.source import STDIN, Source, open_source
from warcfilter.warc.codecs import sniff_codec
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import MAX_RECORD_SIZE


def filter(
    inputs: Locations,
    out: Location,
    *,
    index: Location | None = None,
    overwrite: bool = False,
    salvage: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **options: Unpack[Options],
) -> Summary:
    """Write the filtered WARC files and the index into `out`.

    With `out="-"`, one input goes to standard output, and its index into the folder `index`.
    Raises `FilesFailedError` if any input fails, once the others are done.
    """
    refuse_unknown(options, Options)
    run = partial(_run, inputs, options=options, overwrite=overwrite, salvage=salvage, max_record_size=max_record_size)
    if os.fspath(out) != "-":
        if index is not None:
            raise UsageError("--index is for `-o -`; otherwise the index goes into OUT/index")
        return run(open_folder(out), "files")
    with ExitStack() as stack:
        return run(open_folder(stack.enter_context(tempfile.TemporaryDirectory()) if index is None else index), "pipe")


def scan(
    inputs: Locations,
    out: Location,
    *,
    overwrite: bool = False,
    salvage: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **options: Unpack[Options],
) -> Summary:
    """Write the index alone into `out`."""
    refuse_unknown(options, Options)
    if os.fspath(out) == "-":
        raise UsageError("an index is a folder, and cannot go to standard output")
    return _run(inputs, open_folder(out), "nowhere", options, overwrite, salvage, max_record_size)


def _run(
    inputs: Locations,
    folder: Folder,
    records_go_to: Literal["files", "pipe", "nowhere"],
    options: Options,
    overwrite: bool,
    salvage: bool,
    max_record_size: int,
) -> Summary:
    judge = make_judge(options)
    summary = Summary(notes=[] if judge.sites else [NO_SITES_NOTE])
    sources = [_name_stdin(source) for source in gather(inputs, options, WARC_NAME, folder, summary)]
    output = IndexOutput(folder, judge.settings.fingerprint())
    job = FilterJob(judge, output, records_go_to == "files", max_record_size, salvage)
    if records_go_to != "pipe":
        return run_into(output, job, sources, options, summary, overwrite, job.writes_warcs)
    if len(sources) > 1 or options.get("ray"):
        raise UsageError("`-o -` takes one input, on this machine")
    if folder.exists(output.files):
        raise UsageError(f"{folder} holds filtered files; give --index a folder of its own")
    # Asking for a file that is never there makes a finished input run again: the pipe needs its records.
    return run_into(output, partial(job.into_pipe, sys.stdout.buffer), sources, options, summary, overwrite)


def _name_stdin(source: Source) -> Source:
    if source.location != STDIN:
        return source
    codec = sniff_codec(sys.stdin.buffer.peek(4)[:4])  # type: ignore[union-attr]
    return msgspec.structs.replace(source, name=f"stdin.warc{codec.suffix if codec else ''}")


def captures(
    inputs: Locations, *, max_record_size: int = MAX_RECORD_SIZE, **rules: Unpack[Rules]
) -> Iterator[tuple[Capture, Verdict]]:
    """Stream every capture with its verdict, dropped ones too. Damage raises when it is reached."""
    refuse_unknown(rules, Rules)
    sources = gather(inputs, {}, WARC_NAME, None, Summary(), named=False)
    return _captures(sources, make_judge(rules), max_record_size)


def _captures(sources: list[Source], judge: Judge, max_record_size: int) -> Iterator[tuple[Capture, Verdict]]:
    for source in sources:
        try:
            with Ledger() as ledger, open_source(source) as stream:
                linker = Linker(judge, ledger, Reader(stream.read, max_record_size))
                yield from linker.captures()
        except (WarcfilterError, OSError) as error:
            raise WarcfilterError(f"{source.shown}: {describe(error)}") from error


def judge(
    url: str,
    headers: Headers = (),
    body: bytes | str | None = b"",
    *,
    fetch_time: datetime | str | None = None,
    **rules: Unpack[Rules],
) -> Verdict:
    """Judge one HTTP response. For many, `load_judge` reads the rules only once."""
    return load_judge(**rules).response(url, headers, body, fetch_time)


def load_judge(**rules: Unpack[Rules]) -> Judge:
    """A judge whose `response` and `url` methods can be called any number of times."""
    refuse_unknown(rules, Rules)
    return make_judge(rules)
