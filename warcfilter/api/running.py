"""Runs a job over inputs, here or on Ray."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing

from warcfilter.api.inputs import own_share
from warcfilter.api.options import Work
from warcfilter.api.summary import Summary
from warcfilter.errors import UsageError
from warcfilter.jobs.output import Output
from warcfilter.jobs.resume import prepare
from warcfilter.receipts import Receipt
from warcfilter.runners.local import run_locally, usable_cores
from warcfilter.runners.progress import Bar
from warcfilter.runners.task import Failure, Job, Result
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import is_http, scheme
from warcfilter.storage.scratch import scratch
from warcfilter.storage.source import Source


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
            # A folder of the same name on each node's own disk would scatter the results.
            if folder and folder.is_local:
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
