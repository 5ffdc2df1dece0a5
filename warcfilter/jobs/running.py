"""Runs a job over inputs, here or on Ray, and sums up what it did."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.index.layout import ReceiptLocation
from warcfilter.index.receipts import Counts, Receipt
from warcfilter.jobs.inputs import Work, crawls_of, own_share
from warcfilter.output.folder import Output
from warcfilter.output.resume import prepare
from warcfilter.runners.local import run_locally, usable_cores
from warcfilter.runners.task import Bar, Blocked, Failure, Job, Result
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import CONNECTIONS, Source, is_http, scheme
from warcfilter.storage.scratch import scratch
from warcfilter.storage.streams import Progress
from warcfilter.warc.reader import Loss

NO_SITES_NOTE = "Site files (robots.txt and others) were not checked; use --sites STORE for those."
_SOME_SITES_NOTE = "Some inputs came without site files, so their pages were not checked against robots.txt."
Destination = Literal["files", "pipe", "nowhere"]
"""Where the kept records or rows go."""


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

    def add(self, result: Receipt | Failure) -> None:
        if isinstance(result, Failure):
            self.failures.append(result)
            return
        self.done += 1
        self.counts.add(result.counts)
        if result.losses:
            self.losses[result.location] = result.losses

    def checked(self) -> "Summary":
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
        return "; ".join(map(str, self.summary.failures[:10])) or f"{len(self.summary.unfinished):,} unfinished"


def run(
    job: Job[Result], sources: Sequence[Source], work: Work, folder: Folder | None = None
) -> Generator[tuple[Source, Result | Failure], None, None]:
    jobs = work.get("jobs")
    if jobs is not None and jobs < 1:
        raise UsageError("the number of jobs must be at least 1")
    if jobs and jobs > CONNECTIONS and not work.get("ray"):
        sources = [replace(source, connections=jobs) for source in sources]
    with Bar(sources, work.get("progress", False)) as bar, ExitStack() as stack:
        if (ray := work.get("ray")) and sources:
            from warcfilter.runners.ray import run_on_ray

            shared = [source.location for source in sources[:1] if source.size and not scheme(source.location)]
            # A folder of the same name on each node's own disk would scatter the results.
            if folder and folder.is_local:
                shared.append(stack.enter_context(scratch(folder, sources[0].key)).path)
            results = run_on_ray(
                job, sources, ray if isinstance(ray, str) else None, jobs, shared, bool(crawls_of(work))
            )
        else:
            is_polite = any(is_http(source.location) for source in sources)
            results = run_locally(job, sources, jobs or min(usable_cores(), CONNECTIONS if is_polite else 1 << 20), bar)
        for source, result in stack.enter_context(closing(results)):
            bar.finished(source)
            yield source, result
            if isinstance(result, Blocked):
                return


class FolderJob:
    """The work on one input whose results go into an output folder. It gives None to be run again."""

    output: Output
    is_piped = False

    def __call__(self, source: Source, progress: Progress) -> Receipt | None:
        raise NotImplementedError

    def rounds(self, sources: list[Source]) -> Iterator[list[Source]]:
        """The inputs, again and again for as long as a round has changed what they are judged by."""
        yield sources

    def before(self, to_do: list[Source]) -> None:
        """Get ready for these inputs, once the folder is known to take them."""

    def is_unaffected(self, source: Source, receipt: ReceiptLocation) -> bool:
        """Whether a finished input would get the same rows from the site files that come with it now."""
        return False


def run_into(job: FolderJob, everything: list[Source], work: Work, summary: Summary, overwrite: bool) -> Summary:
    """Claim the folder, do whatever is unfinished, and leave no litter."""
    output, share, results = job.output, own_share(everything, work), dict[str, Receipt | Failure]()
    if job.is_piped and (len(everything) > 1 or work.get("ray")):
        raise UsageError("`-o -` takes one input, on this machine")
    owners = {source.key for source in share}
    with output.claimed(overwrite), ExitStack() as stack:
        for sources in job.rounds(share):
            sources = [source for source in sources if not isinstance(results.get(source.name), Failure)]
            # Asking for a file that is never there makes a finished input run again: a pipe needs its records.
            to_do = prepare(output, sources, everything, output.has_files or job.is_piped, overwrite, job.is_unaffected)
            summary.skipped = len(
                {source.name for source in sources}.difference(results, (each.name for each in to_do))
            )
            output.folder.sweep(owners)
            stack.callback(output.folder.sweep, owners)
            job.before(to_do)
            for source, result in stack.enter_context(closing(run(job, to_do, work, output.folder))):
                if isinstance(result, Receipt) and result.settings.gaps and not output.layout.is_applied:
                    summary.notes += [note for note in result.settings.caveats() if note not in summary.notes]
                if result is not None:  # Receipts share one copy of the settings, which would outweigh all else.
                    results[source.name] = (
                        replace(result, settings=output.settings) if isinstance(result, Receipt) else result
                    )
            if any(isinstance(result, Blocked) for result in results.values()):
                break
    for result in results.values():
        summary.add(result)
    if summary.counts.robots_txt.get("unchecked", 0) > summary.counts.unmatched and NO_SITES_NOTE not in summary.notes:
        summary.notes.append(NO_SITES_NOTE if len(summary.counts.robots_txt) == 1 else _SOME_SITES_NOTE)
    return summary.checked()
