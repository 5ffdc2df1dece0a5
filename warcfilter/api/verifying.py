"""Checking an output folder again."""

from functools import partial
from typing import Unpack

from warcfilter.api.inputs import WARC_NAME, gather, own_share
from warcfilter.api.options import Location, Locations, Options, as_list, refuse_unknown
from warcfilter.api.rules import make_judge
from warcfilter.api.running import run
from warcfilter.api.summary import Summary
from warcfilter.errors import WarcfilterError
from warcfilter.index.by_input import RowsByInput
from warcfilter.index.layout import read_layout
from warcfilter.index.reader import Index, output_folder, read_receipt
from warcfilter.jobs.output import IndexOutput
from warcfilter.jobs.resume import Survey
from warcfilter.jobs.verify import COLUMNS, VerifyJob
from warcfilter.runners.task import Failure
from warcfilter.storage.folder import Folder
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
        _check_outputs(folder, survey, options, summary)
    if fingerprints := [name.fingerprint for some in survey.receipts.values() for name, _ in some]:
        survey.output.fingerprint = fingerprints[0]
    to_do = survey.unfinished(own_share(expected, options), needs_file=bool(survey.sizes), overwrite=True)
    summary.unfinished = [source.name if options.get("paths") else source.shown for source in to_do]
    return summary.checked()


def _check_outputs(folder: Folder, survey: Survey, options: Options, summary: Summary) -> None:
    index, sources, holders = Index([folder.location]), [], {}
    receipts = index.receipts()
    for name, holder in receipts:
        try:
            receipt = read_receipt(holder)
        except WarcfilterError as error:
            summary.add(Failure(name.label, str(error)))
            continue
        if receipt.name in holders:
            summary.add(Failure(receipt.name, "the index holds two parts for it"))
        holders[receipt.name], policy = holder, receipt.settings.policy
        location = folder.path(f"warc/{receipt.name}") if receipt.output else receipt.name
        sources.append(Source(receipt.name, location, survey.sizes.get(receipt.name)))
    named = {holder for _, holder in receipts}
    problems = {f"warc/{name}": "it has no receipt" for name in survey.sizes if name_key(name) not in survey.receipts}
    problems |= {part.name: "it is no input's part" for part in index.parts if not part.is_sorted and part not in named}
    if len({name.fingerprint for name, _ in receipts}) > 1:
        problems[str(folder)] = "it holds results of several policies; finish the run with --overwrite"
    summary.failures += [Failure(*problem) for problem in problems.items()]
    if sources:
        with scratch() as shared:
            job = VerifyJob(
                folder,
                make_judge(options, policy),
                holders,
                RowsByInput(index, partial(list, holders), COLUMNS, shared),
            )
            for result in run(job, own_share(sources, options), options):
                summary.add(result)
