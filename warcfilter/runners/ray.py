"""Runs a job on a Ray cluster.

Knows Ray, and nothing of what a job does. Ray is optional, so it is imported late and passed around as `ray`.
"""

import logging
import os
import pickle
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import repeat, zip_longest
from typing import Any

from warcfilter.errors import UsageError, WarcfilterError, describe, import_extra
from warcfilter.patches import ray_without_usage_reports
from warcfilter.runners.task import Failure, Job, attempt, block_of
from warcfilter.storage.locations import Source

_RETRIES_AFTER_A_LOST_WORKER = 3
_SECONDS_WITHOUT_WORKERS = 300


def run_on_ray[Result](
    job: Job[Result],
    sources: Sequence[Source],
    address: str | None,
    in_flight: int | None,
    shared: list[str],
    by_node: bool,
) -> Generator[tuple[Source, Result | Failure]]:
    """Give each input with its result, in the order in which they finish.

    `shared` are local paths that every node must see. With `by_node`, neighbouring inputs go to one node.
    """
    if any(source.is_pipe for source in sources):
        raise UsageError("Ray's workers cannot read a pipe")
    ray = import_extra("ray", "ray")
    with _connected(ray, address):
        # Sent once, and as bytes, so that a worker opens the site store once and its errors are ours to report.
        packed = ray.put(pickle.dumps(job))
        _check_nodes(ray, packed, shared)
        task = ray.remote(max_retries=_RETRIES_AFTER_A_LOST_WORKER)(_work)
        waiting = deque(_placed(ray, sources) if by_node else zip(sources, repeat("DEFAULT")))
        last_had_workers = time.monotonic()
        running: dict[Any, Source] = {}
        try:
            while waiting or running:
                cores = int(ray.cluster_resources().get("CPU", 0))
                if cores:
                    last_had_workers = time.monotonic()
                elif time.monotonic() - last_had_workers > _SECONDS_WITHOUT_WORKERS:
                    for source in [*running.values(), *(source for source, _ in waiting)]:
                        yield source, Failure(source.shown, "the Ray cluster has no workers")
                    return
                while waiting and len(running) < (in_flight or 2 * cores + 1):
                    source, place = waiting.popleft()
                    running[task.options(scheduling_strategy=place).remote(packed, source)] = source
                for done in ray.wait(list(running), timeout=5)[0]:
                    source = running.pop(done)
                    try:
                        yield source, ray.get(done)
                    except ray.exceptions.RayError as error:
                        yield source, Failure(source.shown, f"its Ray worker was lost ({type(error).__name__})")
        finally:
            for unfinished in running:
                ray.cancel(unfinished)


def _placed(ray: Any, sources: Sequence[Source]) -> list[tuple[Source, Any]]:
    """Give each core a run of inputs on its own node, and take one from each run in turn."""
    on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    nodes = (node for node in ray.nodes() if node["Alive"])
    cores = [
        on_node(node["NodeID"], soft=True) for node in nodes for _ in range(int(node["Resources"].get("CPU", 0)))
    ] or ["DEFAULT"]
    runs = [zip(block_of(sources, n, len(cores)), repeat(core)) for n, core in enumerate(cores)]
    return [placed for turn in zip_longest(*runs) for placed in turn if placed]


@contextmanager
def _connected(ray: Any, address: str | None) -> Iterator[None]:
    if ray.is_initialized():
        yield
        return
    try:
        with ray_without_usage_reports():
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise WarcfilterError(f"cannot reach the Ray cluster: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _check_nodes(ray: Any, packed: object, shared: list[str]) -> None:
    """Check that each node can load the job and see the shared paths, so as not to fail once for each input."""
    on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    probe = ray.remote(num_cpus=0, max_retries=0)(_probe)
    probes = [
        (node["NodeName"], probe.options(scheduling_strategy=on_node(node["NodeID"], False)).remote(packed, shared))
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    for name, result in probes:
        with suppress(ray.exceptions.RayError):  # The node has just gone.
            try:
                problem = ray.get(result)
            except ray.exceptions.RayTaskError, ray.exceptions.RaySystemError:
                problem = "it cannot load warcfilter; install the same version on every node"
            if problem:
                raise UsageError(f"the Ray node {name} cannot do the work: {problem}")


def _probe(packed: bytes, shared: list[str]) -> str | None:
    advice = "each node must have the site store and any local inputs and outputs at the same paths"
    try:
        _unpack(packed)
    except Exception as error:
        return f"{describe(error)}; {advice}"
    for path in shared:
        if not os.path.exists(path):
            return f"it does not see {path}; {advice}"
    return None


def _work(packed: bytes, source: Source) -> Any:
    return attempt(lambda *arguments: _unpack(packed)(*arguments), source, lambda _size: None)


@lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Job[Any]:
    return pickle.loads(packed)
