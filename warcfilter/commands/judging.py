"""Judging captures, responses, URLs and documents one by one, in a user's own program."""

from collections.abc import Iterator
from datetime import datetime
from typing import Unpack

from warcfilter.errors import WarcfilterError, describe, notify
from warcfilter.jobs.bundled import OwnSites
from warcfilter.jobs.inputs import WARC_NAME, gather
from warcfilter.model import Capture, Verdict
from warcfilter.pipeline import stream_captures
from warcfilter.rules.judge import Headers, Judge, Unmatched
from warcfilter.rules.loading import Rules, make_judge, refuse_unknown
from warcfilter.sites.collecting import Watcher
from warcfilter.storage.locations import Location, Locations, Source, as_list
from warcfilter.storage.opening import open_source
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import MAX_RECORD_SIZE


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


def load_judge(
    *, index: Locations = (), unmatched: Unmatched = "fail", cache: Location | None = None, **rules: Unpack[Rules]
) -> Judge:
    """A judge whose `response`, `url` and `document` methods can be called any number of times.

    The look-up tables of an `index` are built in `cache` when they are first needed, and serve later programs too.
    """
    refuse_unknown(rules, Rules)
    if not as_list(index) and unmatched == "fail":
        return make_judge(rules)
    from warcfilter.jobs.dataset_rules import DatasetRules

    return DatasetRules(index, unmatched, rules).cached_judge(cache)


def captures(
    inputs: Locations, *, max_record_size: int = MAX_RECORD_SIZE, **rules: Unpack[Rules]
) -> Iterator[tuple[Capture, Verdict]]:
    """Stream every capture with its verdict, dropped ones too. Damage raises when it is reached."""
    refuse_unknown(rules, Rules)
    sources = gather(inputs, {}, WARC_NAME, None, [], named=False)
    judge, own = make_judge(rules), OwnSites(sources, {}, max_record_size) if rules.get("sites") is None else None
    return _captures(sources, judge, own, max_record_size)


def _captures(
    sources: list[Source], judge: Judge, own: OwnSites | None, max_record_size: int
) -> Iterator[tuple[Capture, Verdict]]:
    if own:
        own.look_ahead(sources)
        for warning in own.warnings(sources):
            notify(warning)
    for source in sources:
        try:
            with open_source(source) as stream:
                reader, watch = (
                    Reader(stream.read, max_record_size),
                    Watcher(is_stream=True) if own and source.is_pipe else None,
                )
                for batch in stream_captures(reader, own.judge_for(source, judge) if own else judge, watch):
                    yield from zip(batch.captures, batch.verdicts, strict=True)
        except (WarcfilterError, OSError) as error:
            raise WarcfilterError(f"{source.shown}: {describe(error)}") from error
