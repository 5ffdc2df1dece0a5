"""Checks that a release is as it was written, and that the rules still let all its rows stay.

Knows which checks to run and which status they add up to. The checks themselves are in `checking/`, and
`next_command.py` makes the command that the user should run next.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Unpack

from warcfilter.checking.integrity import check_folder, check_history, check_outputs
from warcfilter.checking.recheck import Recheck, RefusingHost, recheck_file
from warcfilter.commands.next_command import next_command
from warcfilter.datasets.documents import DatasetOptions
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.filtering.dataset_rules import DatasetRules
from warcfilter.filtering.documents import columns_of
from warcfilter.filtering.stale import stale_outputs
from warcfilter.gathering.bundled import BundledSiteFiles
from warcfilter.index.layout import Layout
from warcfilter.index.reader import open_index
from warcfilter.index.receipts import Footer
from warcfilter.output.checksums import Listing, ReleasedFile, listing_of_files
from warcfilter.output.manifest import read_manifests
from warcfilter.output.resume import Survey
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import judge_in_place_of, make_judge, names_a_rule, refuse_unknown
from warcfilter.rules.policy import PRESETS, firmest_policy
from warcfilter.rules.settings import Kind, Settings
from warcfilter.runners.task import Failure
from warcfilter.storage.locations import Location, Locations, Source, as_list, name_key, scheme
from warcfilter.storage.scratch import Scratch, scratch
from warcfilter.work.inputs import (
    APPLIED_NAME,
    NAMES,
    CrawlOptions,
    DatasetKeywords,
    Limits,
    gather,
    names_inputs,
    own_share,
)
from warcfilter.work.inventory import Inventory, follows_line_for_line, take_inventory
from warcfilter.work.running import FilesFailedError, Summary, name_unused_entries, run

Status = Literal["clean", "refused", "damaged", "unchecked"]


class _VerifyOptions(CrawlOptions, DatasetKeywords, total=False):
    pass


@dataclass
class Verification(Summary):
    """The result of `verify`. If rules were given, `counts` are of the rows that the release holds, under them."""

    status: Status = "clean"
    failing_unchecked: int = 0
    """The unchecked rows that the rules do not let pass."""
    refusing_hosts: list[RefusingHost] = field(default_factory=list)
    next_command: str | None = None
    sha256: str | None = None
    """The joint checksum of a dataset's whole folder, as its report gives it."""

    @property
    def problem(self) -> str:
        if self.status == "refused" and self.refusing_hosts:
            first = self.refusing_hosts[0]
            return f"judging it again drops {first.example} ({first.reason}), and {self.counts.dropped:,} row(s) in all"
        if self.status == "unchecked":
            return f"{self.failing_unchecked:,} row(s) are unchecked, and the rules do not let them pass"
        return super().problem


def verify(out: Location, inputs: Locations = (), **options: Unpack[_VerifyOptions]) -> Verification:
    """Check an output folder against its evidence, and judge its rows again under any rules that are given.

    A dataset without evidence is only judged. Raises `FilesFailedError` unless the status is `clean`.
    """
    refuse_unknown(options, _VerifyOptions)
    result = Verification()
    has_rules = names_a_rule(options) or bool(as_list(options.get("index")) or options.get("unmatched"))
    if options.get("max_age") is not None and not options.get("sites"):
        raise UsageError("--max-age is about the answers in a store, so give --sites too")
    layout = None if os.path.isfile(out) else Layout.at(out)
    with scratch() as shared:
        if layout and (_has_evidence(layout) or not has_rules):
            judge, recheck = _verify_folder(layout, inputs, options, has_rules, shared, result)
            dataset = [os.fspath(out)]
        else:
            dataset = [os.fspath(out), *as_list(inputs)]
            judge, recheck = _verify_dataset(dataset, options, shared, result)
            layout = None
    name_unused_entries(judge, layout, options, result, recheck.used_deny_entries)
    if result.sha256:
        result.notes.append(f"Joint SHA-256: {result.sha256}")
    result.policy = judge.policy.name
    if has_rules:
        result.counts = recheck.counts
        result.failing_unchecked = recheck.failing
        result.refusing_hosts = list(recheck.refusing_hosts(judge))
    result.status = _status_of(result)
    if result.status != "clean":
        if result.status != "damaged":  # No command always mends damage.
            result.next_command = next_command(
                result,
                dataset,
                layout,
                options,
                judge.policy,
                has_refusals=bool(result.refusing_hosts),
                has_failing_unchecked=bool(result.failing_unchecked),
            )
        result.failures.sort()
        raise FilesFailedError(result)
    result.notes.append("Verified: no faults were found.")
    return result


def _has_evidence(layout: Layout) -> bool:
    return bool(any(layout.receipts()) or layout.parts or any(read_manifests(layout)))


def _status_of(result: Verification) -> Status:
    if result.failures or result.unfinished:
        return "damaged"
    if result.refusing_hosts:
        return "refused"
    if result.failing_unchecked:
        return "unchecked"
    return "clean"


def _verify_dataset(
    dataset: list[str], options: _VerifyOptions, shared: Scratch, result: Verification
) -> tuple[Judge, Recheck]:
    """Judge the rows of files that have no evidence, and add the failures and notes to `result`."""
    rules = DatasetRules(options.get("index", ()), options.get("unmatched"), options)
    inventory = take_inventory(dataset, options, None, NAMES["documents"])
    sources = [source for source in own_share(inventory.data, options) if not follows_line_for_line(source)]
    judge = rules.document_judge(shared)
    result.noun = "document"
    result.notes += [*inventory.notes(), *rules.notes()]
    result.notes.append(
        "There is no evidence beside these files, so their rows were judged, and not compared with receipts."
    )
    reading = DatasetOptions(
        columns_of(options), bool(rules.views), read_statements=judge.read, has_only_lists=rules.is_of_lists
    )
    total = Recheck()
    for _, recheck in run(partial(recheck_file, judge, reading), sources, options):
        if isinstance(recheck, Failure):
            result.failures.append(recheck)
        else:
            result.done += 1
            total.add(recheck)
    # A remote file is not downloaded whole only for this.
    is_local = not any(scheme(source.location) or source.is_pipe for source in inventory.data)
    if is_local and inventory.folders and not (result.failures or options.get("shard") or options.get("limit")):
        result.sha256 = listing_of_files({source.name: source.location for source in inventory.data}).joint_checksum
    return judge, total


def _verify_folder(
    layout: Layout, inputs: Locations, options: _VerifyOptions, has_rules: bool, shared: Scratch, result: Verification
) -> tuple[Judge, Recheck]:
    """Compare a folder with its evidence, judge its rows if there are rules, and add what was found to `result`."""
    settings = None
    with suppress(WarcfilterError, IndexError):  # A folder without a readable part is reported below.
        settings = layout.parts[0].footer(Footer).settings
    if has_rules and columns_of(options).named:
        raise UsageError("a folder's rows are judged by the columns in its evidence; to use others, name its files")
    kind = settings.source if settings else "warc"
    if not _has_evidence(layout) and (not names_inputs(inputs, options) or _holds_a_release(layout)):
        _refuse_without_evidence(layout)
    expected = []
    if names_inputs(inputs, options):
        expected = _expected_inputs(inputs, options, layout, kind, result.notes)
    result.noun = "document" if layout.is_applied or kind == "documents" else "capture"
    if settings:
        result.notes += settings.caveats()
    judge = _judge_for(settings, options, shared)
    survey = Survey(layout)
    result.failures += check_folder(survey)
    total = Recheck()
    files = []
    for checked in check_outputs(survey, judge, has_rules, options, shared):
        if isinstance(checked, Failure):
            result.add(checked)
        else:
            result.add(checked.receipt)
            total.add(checked.recheck)
            if checked.receipt.output:
                files.append(ReleasedFile(checked.receipt.name, checked.sha256, checked.receipt.output.size))
    if not result.failures:
        result.failures += check_history(layout)
    result.unfinished = _unfinished(survey, settings, judge, expected, options, looks_for_stale=not result.failures)
    if not expected:
        for manifest in read_manifests(layout):
            result.unfinished += (name for name in manifest.data if name_key(name) not in survey.receipts)
            result.notes += Inventory([], manifest.left_out).notes()
    if layout.is_applied and not (result.failures or result.unfinished or options.get("shard")):
        result.sha256 = Listing(sorted(files), is_sha256=True).joint_checksum
    return judge, total


def _refuse_without_evidence(layout: Layout) -> None:
    try:
        open_index(layout.data.location)
    except UsageError as error:
        raise UsageError(f"{error}. To judge a dataset without evidence, give --sites, --deny or --index") from None


def _judge_for(settings: Settings | None, options: _VerifyOptions, shared: Scratch) -> Judge:
    """Make the judge for a folder's rows.

    The folder's own policy holds unless another is given. That of any index or list holds beside it.
    """
    judge = judge_in_place_of([settings], options) if settings else None
    judge = judge or make_judge(options, settings.policy if settings else PRESETS["default"])
    if as_list(options.get("index")):
        of_indexes = DatasetRules(options["index"], "keep", options).document_judge(shared)
        judge = replace(judge, policy=firmest_policy([judge.policy, of_indexes.policy]), indexes=of_indexes.indexes)
    judge.unmatched = options.get("unmatched") or options.get("unchecked") or "keep"
    return judge


def _unfinished(
    survey: Survey,
    settings: Settings | None,
    judge: Judge,
    expected: list[Source],
    options: _VerifyOptions,
    looks_for_stale: bool,
) -> list[str]:
    """Name the expected inputs that the folder lacks, or whose outputs are stale."""
    fingerprint = min((receipts[0].name.fingerprint for receipts in survey.receipts.values()), default="")
    share = own_share(expected, options)
    to_do = survey.unfinished(share, fingerprint, needs_file=bool(survey.sizes), overwrite=True)
    if looks_for_stale and settings and settings.has_own_sites and not survey.layout.is_applied:
        # A store that is given now is no reason to do an input again, since its refusals are told as such.
        bundled = BundledSiteFiles(Judge(judge.policy), options, Limits(salvage=True), survey.layout.folder)
        bundled.settle([])
        skipped = {source.key for source in set(expected).difference(share).union(to_do)}
        to_do += stale_outputs(survey, bundled, expected, skipped, options)
    return [source.name if names_inputs((), options) else source.shown for source in to_do]


def _holds_a_release(layout: Layout) -> bool:
    return any(not name.startswith(layout.files) for name in layout.folder.sizes(""))


def _expected_inputs(
    inputs: Locations, options: CrawlOptions, layout: Layout, kind: Kind, notes: list[str]
) -> list[Source]:
    if not (layout.is_applied or kind == "documents"):
        return gather(inputs, options, NAMES[kind], layout.folder, notes, crawl_part=kind)
    inventory = take_inventory(inputs, options, layout.data, APPLIED_NAME if layout.is_applied else NAMES[kind])
    notes += inventory.notes()
    return inventory.data
