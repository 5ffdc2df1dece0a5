"""What every function that works through files does: find the inputs, run the job, and sum up."""

import os
import re
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from warcfilter.api.options import Locations, Work, as_list
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.jobs.output import Output
from warcfilter.jobs.resume import prepare
from warcfilter.receipts import Counts, Receipt
from warcfilter.runners.local import run_locally, usable_cores
from warcfilter.runners.progress import Bar
from warcfilter.runners.task import Failure, Job, Result
from warcfilter.storage.folder import Folder
from warcfilter.storage.inputs import distinct, find_sources, listed_sources
from warcfilter.storage.locations import is_http, scheme
from warcfilter.storage.scratch import scratch
from warcfilter.storage.source import Source
from warcfilter.warc.reader import Loss

NO_SITES_NOTE = "Site files (robots.txt and others) were not checked; use --sites STORE for those."
COMPRESSED = r"(?:\.(?:gz|zstd?|lz4))?$"
WARC_NAME = re.compile(rf"\.w?arc{COMPRESSED}", re.IGNORECASE)
DERIVED_NAME = re.compile(rf"\.w[ae]t{COMPRESSED}", re.IGNORECASE)


@dataclass
class Summary:
    """What a run did. `counts` covers the files in `done`."""

    done: int = 0
    skipped: int = 0
    """Finished by an earlier run."""
    counts: Counts = field(default_factory=Counts)
    failures: list[Failure] = field(default_factory=list)
    losses: dict[str, list[Loss]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """From `verify`: the inputs that the folder does not hold."""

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


def gather(
    inputs: Locations, work: Work, wanted: re.Pattern[str], skip: Folder | None, summary: Summary, named: bool = True
) -> list[Source]:
    """The inputs of all shards. Files that a search passes over are noted in `summary`.

    Unless their outputs are `named` after them, two inputs may have one name.
    """
    derived: set[str] = set()
    others: set[str] = set()

    def is_wanted(name: str) -> bool:
        if wanted.search(name):
            return True
        (derived if DERIVED_NAME.search(name) else others).add(name)
        return False

    paths, base = work.get("paths"), work.get("base")
    if (paths is None) != (base is None):
        raise UsageError("--paths and --base go together: the listing, and the folder or URL that its paths are below")
    try:
        found = list(find_sources(as_list(inputs), is_wanted, skip.location if skip else None))
        found += listed_sources(os.fspath(paths), os.fspath(base)) if paths and base else ()
        sources = distinct(found) if named else list({source.location: source for source in found}.values())
    except UsageError as error:
        hint = "; WET and WAT files are for `warcfilter apply`" if derived else ""
        raise UsageError(f"{error}{hint}") from None
    if not sources:
        raise UsageError("name at least one input, or a listing with --paths")
    if derived:
        summary.notes.append(f"Skipped {len(derived):,} WET or WAT file(s); `warcfilter apply` filters those.")
    if others := {name for name in others if re.search(r"\.(?:warc|json|parquet|gz$|zst$)", name.lower())}:
        summary.notes.append(f"Skipped {len(others):,} file(s) with other endings, such as {min(others)}.")
    return sources


def own_share(everything: list[Source], work: Work) -> list[Source]:
    """Dealing out the sorted names is even, and the same on every machine."""
    number, count = work.get("shard") or (0, 1)
    if not 0 <= number < count:
        raise UsageError(f"there is no shard {number} of {count}; they are numbered from 0")
    return sorted(everything, key=lambda source: source.name)[number::count] if count > 1 else everything


def run(
    job: Job[Result], sources: Sequence[Source], work: Work, folder: Folder | None = None
) -> Generator[Result | Failure, None, None]:
    jobs = work.get("jobs")
    if jobs is not None and jobs < 1:
        raise UsageError("the number of jobs must be at least 1")
    with Bar(sources, work.get("progress", False)) as bar, ExitStack() as stack:
        if (ray := work.get("ray")) and sources:
            from warcfilter.runners.ray import run_on_ray

            shared = [source.location for source in sources[:1] if source.size and not scheme(source.location)]
            if (
                folder and folder.is_local
            ):  # A folder of the same name on each node's own disk would scatter the results.
                shared.append(stack.enter_context(scratch(folder, sources[0].key)).path)
            results = run_on_ray(job, sources, ray if isinstance(ray, str) else None, jobs, shared)
        else:
            results = run_locally(job, sources, jobs or usable_cores(), bar)
        for source, result in stack.enter_context(closing(results)):
            bar.finished(source)
            yield result


def run_into(
    output: Output,
    job: Job[Receipt],
    everything: list[Source],
    work: Work,
    summary: Summary,
    overwrite: bool,
    writes_files: bool = True,
) -> Summary:
    """Do whatever is unfinished, and leave no litter."""
    sources = own_share(everything, work)
    if is_http(output.folder.location):
        raise UsageError(f"cannot write to {output.folder}: HTTP is only for reading")
    to_do = prepare(output, sources, everything, writes_files, overwrite)
    summary.skipped = len(sources) - len(to_do)
    owners = {source.key for source in sources}
    output.folder.sweep(owners)
    results = run(job, to_do, work, output.folder)
    try:
        for result in results:
            summary.add(result)
    finally:
        results.close()
        output.folder.sweep(owners)
    return summary.checked()
