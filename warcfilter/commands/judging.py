"""Judging captures, responses, URLs and documents one by one, in a user's own program.

Knows how to make a judge and stream captures through it. It writes no output folder and no index.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Unpack

from msgspec.structs import replace

from warcfilter.dates import datetime_of
from warcfilter.errors import WarcfilterError, describe
from warcfilter.gathering.bundled import settled
from warcfilter.model import Capture, Verdict
from warcfilter.rules.judge import Choice, Headers, Judge
from warcfilter.rules.loading import Rules, make_judge, refuse_unknown
from warcfilter.storage.locations import Location, Locations, Source, as_list
from warcfilter.storage.opening import open_source
from warcfilter.storage.scratch import Cache
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import MAX_RECORD_SIZE
from warcfilter.work.inputs import WARC_NAME, Limits, gather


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
    *, index: Locations = (), unmatched: Choice | None = None, cache: Location | None = None, **rules: Unpack[Rules]
) -> Judge:
    """A judge whose `response`, `url` and `document` methods can be called any number of times.

    The look-up tables of an `index` are built in `cache` when they are first needed, and serve later programs too.
    """
    refuse_unknown(rules, Rules)
    if not as_list(index) and unmatched is None:
        return make_judge(rules)
    from warcfilter.filtering.dataset_rules import DatasetRules
    from warcfilter.index.rejudged import tell_caveats

    dataset_rules = DatasetRules(index, unmatched, rules)
    tell_caveats(dataset_rules.views)
    return dataset_rules.document_judge(Cache(cache))


def captures(
    inputs: Locations, *, max_record_size: int = MAX_RECORD_SIZE, **rules: Unpack[Rules]
) -> Iterator[tuple[Capture, Verdict]]:
    """Stream every capture with its verdict, dropped ones too. Damage raises when it is reached."""
    refuse_unknown(rules, Rules)
    sources = gather(inputs, {}, WARC_NAME, None, [], named=False)
    return _captures(sources, make_judge(rules), rules, Limits(max_record_size))


def _captures(sources: list[Source], judge: Judge, rules: Rules, limits: Limits) -> Iterator[tuple[Capture, Verdict]]:
    bundled = settled(sources, judge, rules, limits)
    for source in sources:
        try:
            with open_source(source) as stream:
                for batch in bundled.stream(source, Reader(stream.read, *limits)):
                    judged = zip(batch.captures, batch.capture_verdicts, batch.answered.tolist(), strict=True)
                    for capture, verdict, answered in judged:
                        yield capture, replace(verdict, site_answered=datetime_of(answered))
        except (WarcfilterError, OSError) as error:
            raise WarcfilterError(f"{source.shown}: {describe(error)}") from error
