"""Runs a job over inputs, here or on Ray, and sums up what it did. Knows a job only by its result."""

import os
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import islice

from msgspec.structs import replace

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.index.history import earlier_releases
from warcfilter.index.layout import Layout
from warcfilter.index.reader import Index
from warcfilter.index.receipts import Counts, Receipt
from warcfilter.index.schema import OTHER_URLS
from warcfilter.index.stored import stored_subjects
from warcfilter.output.folder import Destination, Output
from warcfilter.output.resume import Survey
from warcfilter.rules.judge import Judge
from warcfilter.runners.local import run_locally, usable_cores
from warcfilter.runners.task import Bar, Blocked, Failure, Job
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import CONNECTIONS, Location, Source, is_http, scheme
from warcfilter.storage.opening import open_folder
from warcfilter.storage.scratch import scratch
from warcfilter.subjects import Subjects
from warcfilter.warc.reader import Loss
from warcfilter.work.inputs import Work, crawls_of, own_share

_MOST_ENTRIES = 20


@dataclass
class Summary:
    """What a run did. `counts` covers the files in `done`."""

    done: int = 0
    skipped: int = 0
    """The inputs that an earlier run finished."""
    counts: Counts = field(default_factory=Counts)
    failures: list[Failure] = field(default_factory=list)
    losses: dict[str, list[Loss]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """The inputs that `verify` did not find in the folder."""
    noun: str = "capture"
    """What `counts.captures` are."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The columns of a dataset that were taken as `id`, `URL` and `date`."""
    unread_date: str = ""
    policy: str = ""
    listed: tuple[int, int] | None = None
    """Where only lists were applied, how many of their rows were found, and how many they have."""
    unused_deny_entries: int = 0

    def add(self, result: Receipt | Failure) -> None:
        if isinstance(result, Failure):
            self.failures.append(result)
            return
        self.done += 1
        self.counts.add(result.counts)
        self.unread_date = self.unread_date or result.unread_date
        for kind, names in result.columns.items():
            self.columns[kind] = list(dict.fromkeys([*self.columns.get(kind, ()), *names]))
        if result.losses:
            self.losses[result.location] = result.losses

    @property
    def problem(self) -> str:
        return "; ".join(map(str, self.failures[:10])) or f"{len(self.unfinished):,} unfinished"

    def checked(self) -> Summary:
        """Return this summary, or raise `FilesFailedError` if any input has failed or is unfinished."""
        if self.failures or self.unfinished:
            self.failures.sort()
            raise FilesFailedError(self)
        return self


class FilesFailedError(WarcfilterError):
    """Some files failed. The others are done, and `summary` tells which."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.summary.problem


def run[Result](
    job: Job[Result], sources: Sequence[Source], work: Work, output: Output | None = None, unit: str = "B"
) -> Generator[tuple[Source, Result | Failure]]:
    """Run a job on each input, and give the results as they come. A server that blocks us ends the run."""
    jobs = work.get("jobs")
    if jobs is not None and jobs < 1:
        raise UsageError("the number of jobs must be at least 1")
    if jobs and jobs > CONNECTIONS and not work.get("ray"):
        sources = [replace(source, connections=jobs) for source in sources]
    with Bar(sources, work.get("progress", False), unit) as bar, ExitStack() as stack:
        ray = work.get("ray")
        if ray and sources:
            from warcfilter.runners.ray import run_on_ray

            shared = []  # The paths that every node must see.
            if sources[0].size and not scheme(sources[0].location):
                shared.append(sources[0].location)
            # A folder of the same name on each node's own disk would scatter the results.
            if output and output.folder.is_local:
                shared.append(stack.enter_context(scratch(output.folder, output.owner)).path)
            address = ray if isinstance(ray, str) else None
            results = run_on_ray(job, sources, address, jobs, shared, by_node=bool(crawls_of(work)))
        else:
            uses_http = any(is_http(source.location) for source in sources)
            if not jobs:
                jobs = min(usable_cores(), CONNECTIONS) if uses_http else usable_cores()
            results = run_locally(job, sources, jobs, bar)
        for source, result in stack.enter_context(closing(results)):
            bar.finished(source)
            yield source, result
            if isinstance(result, Blocked):
                return


def share_for(destination: Destination, everything: list[Source], work: Work) -> list[Source]:
    """Give this shard's inputs, and refuse more than a pipe can take."""
    if destination == "pipe" and (len(everything) > 1 or work.get("ray")):
        raise UsageError("`-o -` takes one input, on this machine")
    return own_share(everything, work)


@contextmanager
def output_folder(out: Location, index: Location | None = None) -> Iterator[tuple[Folder, Destination]]:
    """Open the folder that a run writes to. With `-o -` that is the one for the index, or else a temporary one."""
    if os.fspath(out) != "-":
        yield open_folder(out), "files"
        return
    with tempfile.TemporaryDirectory() as temporary:
        yield open_folder(index or temporary), "pipe"


def run_into(
    output: Output, survey: Survey, job: Job[Receipt], to_do: list[Source], work: Work, summary: Summary
) -> None:
    """Do some inputs in a claimed folder. An input's old receipt goes only once its new one stands."""
    with closing(run(job, to_do, work, output)) as results:
        for source, result in results:
            summary.add(result)
            if isinstance(result, Receipt):
                old_parts = {location.file.name for location in survey.receipts.get(source.key, ()) if location.file}
                output.folder.remove(old_parts - {output.part_of(source, result)})
                if result.settings.gaps and not output.layout.is_applied:
                    summary.notes += [note for note in result.settings.caveats() if note not in summary.notes]
    # A compacted index still holds the old rows of the inputs that were done again.
    is_compacted = any(part.is_sorted for part in survey.layout.parts)
    if not is_compacted:
        return
    superseded = Survey(output.layout.listed_again()).superseded
    if superseded:
        from warcfilter.index.compact import compact_without

        compact_without(output.layout, superseded)


def name_unused_entries(
    judge: Judge, layout: Layout | None, work: Work, summary: Summary, used_elsewhere: Iterable[str] = ()
) -> None:
    """Say which entries of the deny list match no row, once all the folder's rows are there."""
    if not judge.deny or summary.failures or work.get("shard"):
        return
    used = set(used_elsewhere)
    if layout:
        index = Index(layout.listed_again())
        for release in (*earlier_releases(index), index):
            for subjects in _dropped_subjects(release):
                used |= judge.deny.used_entries(subjects)
    unused = judge.deny.unused_entries(used)
    examples = list(islice(unused, _MOST_ENTRIES))
    summary.unused_deny_entries = len(examples) + sum(1 for _ in unused)
    if examples:
        more = summary.unused_deny_entries - len(examples)
        names = ", ".join(examples)
        if more:
            names += f", and {more:,} more"
        summary.notes.append(f"These entries of the deny list match no row, so check their spelling: {names}")


def _dropped_subjects(index: Index) -> Iterator[Subjects]:
    for rows in index.batches(["url", OTHER_URLS.name, "dropped"]):
        yield stored_subjects(rows.filter(rows["dropped"]), index.settings).with_originals()
