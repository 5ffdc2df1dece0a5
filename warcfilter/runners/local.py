"""Runs a job in this process, or in several on this machine.

Knows processes and pipes, and nothing of what a job does. Each worker has a pipe of its own and one input at a time,
so a worker that dies fails only that input, and another takes its place.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from warcfilter.errors import WarcfilterError
from warcfilter.patches import starting_a_worker
from warcfilter.runners.task import Bar, Failure, Job, attempt
from warcfilter.storage.locations import Source

_ROWS_WORTH_WORKERS = 60_000


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_locally[Result](
    job: Job[Result], sources: Sequence[Source], processes: int, bar: Bar
) -> Generator[tuple[Source, Result | Failure]]:
    # Only this process can read its pipes, and a daemon, as in a pipeline's pool, may have no children.
    can_delegate = not any(source.is_pipe for source in sources) and not multiprocessing.current_process().daemon
    if min(processes, len(sources)) > 1 and can_delegate:
        yield from _run_in_workers(job, deque(sources), processes, bar)
    else:
        for source in sources:
            yield source, attempt(job, source, bar.reading)


def _start(target: Callable[..., None], *arguments: object) -> BaseProcess:
    """Start a process, by forking if that is safe.

    Forking is instant, but can crash a process that has other threads, as DuckDB's and fsspec's are.
    """
    may_fork = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) in (None, "fork")
    can_fork = may_fork and threading.active_count() == 1 and "duckdb" not in sys.modules
    kind = multiprocessing.context.ForkProcess if can_fork else multiprocessing.context.SpawnProcess
    process = kind(target=target, args=arguments, daemon=True)
    with starting_a_worker():
        process.start()
    return process


class _Worker:
    """One process with a pipe of its own. In the library's pools, a killed worker fails or hangs the others."""

    def __init__(self, job: Job[Any]) -> None:
        self.connection, workers_end = multiprocessing.Pipe()
        self.bytes_read = multiprocessing.RawValue("q")
        self._process = _start(_serve, job, workers_end, self.bytes_read)
        workers_end.close()

    def begin(self, source: Source) -> None:
        self.source = source
        self.bytes_read.value = 0
        with suppress(OSError):  # It has died, which `result` reports.
            self.connection.send(source)

    def result(self) -> Any:
        try:
            return self.connection.recv()
        except EOFError, OSError:
            self.stop()
            code = self._process.exitcode or 0
            how = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            if code == -signal.SIGKILL:
                how += " (out of memory?)"
            return Failure(self.source.shown, f"its worker process {how}")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _run_in_workers[Result](
    job: Job[Result], waiting: deque[Source], processes: int, bar: Bar
) -> Iterator[tuple[Source, Result | Failure]]:
    busy: dict[Any, _Worker] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                worker = _Worker(job)
                busy[worker.connection] = worker
                worker.begin(waiting.popleft())
            for connection in wait(list(busy), timeout=0.2):
                worker = busy[connection]
                source = worker.source
                result = worker.result()
                if waiting and not worker.connection.closed:
                    worker.begin(waiting.popleft())
                else:
                    busy.pop(connection).stop()
                yield source, result
            bar.reading(sum(worker.bytes_read.value for worker in busy.values()))
    finally:
        for worker in busy.values():
            worker.stop()


def _serve(job: Job[Any], connection: Connection, bytes_read: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and stops us.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()

    def progress(size: int) -> None:
        bytes_read.value = size

    with suppress(EOFError, OSError):
        while True:
            connection.send(attempt(job, connection.recv(), progress))


def _die_with_parent() -> None:
    """End this process when its parent ends. An orphan would go on writing into a folder that the next run uses."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def map_in_order[Result](function: Callable[[Any], Result], tasks: Iterator[Any]) -> Iterator[Result]:
    """Call a function on tasks that each have a `size` in rows, on all cores once they prove to be many."""
    rows = 0
    cores = 1 if multiprocessing.current_process().daemon else usable_cores()
    for task in tasks:
        yield function(task)
        rows += task.size
        if rows > _ROWS_WORTH_WORKERS and cores > 1:
            break
    busy: deque[_Worker] = deque()
    try:
        # The worker with the oldest task comes first. Each None at the end collects the last result of one worker.
        for task in chain(tasks, [None] * cores):
            if busy and (task is None or len(busy) == cores):
                result = busy[0].result()
                if isinstance(result, Failure):
                    raise WarcfilterError(result.cause)
                if task is None:
                    busy.popleft().stop()
                else:
                    busy[0].begin(task)
                    busy.rotate(-1)
                yield result
            elif task is not None:
                busy.append(_Worker(partial(_without_progress, function)))
                busy[-1].begin(task)
    finally:
        for worker in busy:
            worker.stop()


def _without_progress[Result](function: Callable[[Any], Result], task: Any, _progress: object) -> Result:
    return function(task)
