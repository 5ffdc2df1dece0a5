"""Checking an output folder again."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Unpack

from warcfilter.api.inputs import APPLIED_NAME, WARC_NAME, gather, own_share
from warcfilter.api.options import Location, Locations, Options, Rules, as_list, refuse_unknown
from warcfilter.api.rules import make_judge
from warcfilter.api.running import run
from warcfilter.api.summary import Summary
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.index.by_input import RowsByInput
from warcfilter.index.layout import APPLY_RECEIPTS, output_folder, read_layout
from warcfilter.index.reader import Index
from warcfilter.jobs.output import IndexOutput, PlainOutput
from warcfilter.jobs.resume import Survey
from warcfilter.jobs.verify import COLUMNS, VerifyAppliedJob, VerifyJob
from warcfilter.policy import PRESETS
from warcfilter.receipts import Receipt, ReceiptName
from warcfilter.runners.task import Failure, Job
from warcfilter.storage.scratch import scratch
from warcfilter.storage.source import Source, name_key


def verify(out: Location, inputs: Locations = (), **options: Unpack[Options]) -> Summary:
    """Check the receipts, the index and the filtered files against each other, and judge the files again.

    In an output of `apply`, the files are checked against their receipts.
    Raises `FilesFailedError` for any fault, or if some of the given inputs are unfinished.
    """
    refuse_unknown(options, Options)
    folder, summary = output_folder(out), Summary()
    has_index = bool(read_layout(folder).parts)
    is_applied = not has_index and folder.exists(APPLY_RECEIPTS)
    if is_applied and any(options.get(rule) for rule in Rules.__optional_keys__):
        raise UsageError(f"{folder} is an output of `apply`, which cannot be judged again; leave out the rules")
    wanted = APPLIED_NAME if is_applied else WARC_NAME
    expected = gather(inputs, options, wanted, folder, summary) if as_list(inputs) or options.get("paths") else []
    index = Index([folder.location]) if has_index or not (expected or is_applied) else None
    survey = Survey(PlainOutput(folder, "") if is_applied else IndexOutput(folder, ""))
    for result in chain(_check_folder(survey, index), _check_outputs(survey, index, options)):
        summary.add(result)
    survey.output.fingerprint = min(survey.fingerprints, default="")  # Finished, under whatever rules it holds.
    to_do = survey.unfinished(own_share(expected, options), needs_file=bool(survey.sizes), overwrite=True)
    summary.unfinished = [source.name if options.get("paths") else source.shown for source in to_do]
    summary.checked().notes.append("Verified: no faults were found.")
    return summary


def _check_folder(survey: Survey, index: Index | None) -> Iterator[Failure]:
    """What does not belong in it."""
    for name in survey.sizes:
        if name_key(name) not in survey.receipts:
            yield Failure(survey.output.files + name, "it has no receipt")
    for part in index.parts if index else ():
        if not part.is_sorted and ReceiptName.parse(part.filename) is None:
            yield Failure(part.name, "it is no input's part")
    if len(survey.fingerprints) > 1:
        problem = "it holds results of several policies; finish the run with --overwrite"
        yield Failure(str(survey.output.folder), problem)


def _check_outputs(survey: Survey, index: Index | None, options: Options) -> Iterator[Receipt | Failure]:
    output, holders, sources = survey.output, {}, {}
    policy = PRESETS["default"]  # Until a receipt tells the stored one.
    for name, holder in chain.from_iterable(survey.receipts.values()):
        try:
            receipt = output.read(holder)
        except WarcfilterError as error:
            yield Failure(name.label, str(error))
            continue
        if receipt.name in holders:
            yield Failure(receipt.name, "the index holds two parts for it")
        location = output.folder.path(output.files + receipt.name) if receipt.output else receipt.name
        sources[receipt.name] = Source(receipt.name, location, survey.sizes.get(receipt.name))
        holders[receipt.name], policy = holder, receipt.settings.policy
    with scratch() as shared:
        job: Job[Receipt] = VerifyAppliedJob(output, holders)
        if index and holders:
            rows = RowsByInput(index, partial(list, holders), COLUMNS, shared)
            job = VerifyJob(output.folder, make_judge(options, policy), holders, rows)
        yield from run(job, own_share(list(sources.values()), options), options)
