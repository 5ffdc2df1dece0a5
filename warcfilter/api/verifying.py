"""Checking an output folder again."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Unpack

from warcfilter.api.inputs import WARC_NAME, gather, own_share
from warcfilter.api.options import Location, Locations, Options, as_list, refuse_unknown
from warcfilter.api.rules import make_judge
from warcfilter.api.running import run
from warcfilter.api.summary import Summary
from warcfilter.errors import WarcfilterError
from warcfilter.index.by_input import RowsByInput
from warcfilter.index.holders import read_receipt
from warcfilter.index.layout import WARCS, output_folder, read_layout
from warcfilter.index.reader import Index
from warcfilter.jobs.output import IndexOutput
from warcfilter.jobs.resume import Survey
from warcfilter.jobs.verify import COLUMNS, VerifyJob
from warcfilter.receipts import Receipt, ReceiptName
from warcfilter.runners.task import Failure
from warcfilter.storage.scratch import scratch
from warcfilter.storage.source import Source, name_key


def verify(out: Location, inputs: Locations = (), **options: Unpack[Options]) -> Summary:
    """Check the receipts, the index and the filtered files against each other, and judge the files again.

    Raises `FilesFailedError` for any fault, or if some of the given inputs are unfinished.
    """
    refuse_unknown(options, Options)
    folder, summary = output_folder(out), Summary()
    expected = gather(inputs, options, WARC_NAME, folder, summary) if as_list(inputs) or options.get("paths") else []
    survey = Survey(IndexOutput(folder, ""))
    if read_layout(folder).parts or not expected:
        index = Index([folder.location])
        for result in chain(_check_folder(index, survey), _check_outputs(index, survey, options)):
            summary.add(result)
    survey.output.fingerprint = min(survey.fingerprints, default="")  # Finished, under whatever rules it holds.
    to_do = survey.unfinished(own_share(expected, options), needs_file=bool(survey.sizes), overwrite=True)
    summary.unfinished = [source.name if options.get("paths") else source.shown for source in to_do]
    return summary.checked()


def _check_folder(index: Index, survey: Survey) -> Iterator[Failure]:
    """What does not belong in it."""
    for name in survey.sizes:
        if name_key(name) not in survey.receipts:
            yield Failure(WARCS + name, "it has no receipt")
    for part in index.parts:
        if not part.is_sorted and ReceiptName.parse(part.filename) is None:
            yield Failure(part.name, "it is no input's part")
    if len(survey.fingerprints) > 1:
        problem = "it holds results of several policies; finish the run with --overwrite"
        yield Failure(str(survey.output.folder), problem)


def _check_outputs(index: Index, survey: Survey, options: Options) -> Iterator[Receipt | Failure]:
    folder, sources, holders = survey.output.folder, [], {}
    for name, holder in index.receipts():
        try:
            receipt = read_receipt(holder)
        except WarcfilterError as error:
            yield Failure(name.label, str(error))
            continue
        if receipt.name in holders:
            yield Failure(receipt.name, "the index holds two parts for it")
        holders[receipt.name], policy = holder, receipt.settings.policy
        location = folder.path(WARCS + receipt.name) if receipt.output else receipt.name
        sources.append(Source(receipt.name, location, survey.sizes.get(receipt.name)))
    if sources:
        with scratch() as shared:
            rows = RowsByInput(index, partial(list, holders), COLUMNS, shared)
            job = VerifyJob(folder, make_judge(options, policy), holders, rows)
            yield from run(job, own_share(sources, options), options)
