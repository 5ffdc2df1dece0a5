"""Times whole processes, start-up included."""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

WARCFILTER = [sys.executable, "-m", "warcfilter"]
_behind: list[str] = []
_NOISE = 1.25


class Cost(NamedTuple):
    user: float
    system: float
    wall: float
    peak_mb: float
    read_mb: float


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("warc", type=Path, help="a WARC file of pages")
    parser.add_argument("--work", type=Path, required=True, help="a scratch folder; built inputs are reused")
    parser.add_argument("--runs", type=int, default=3)
    return parser


def once(command: list) -> Cost:
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
    return Cost(
        usage.ru_utime, usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1000, usage.ru_inblock * 512e-6
    )


def remove_output(out: Path) -> None:
    for folder in (out, f"{out}.warcfilter"):
        shutil.rmtree(folder, ignore_errors=True)


def compare(commands: dict[str, list], out: Path, runs: int, unit: str = "R") -> dict[str, Cost]:
    """Print each command's median run against the first one's. Rounds are interleaved, since machines drift."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            remove_output(out)
            costs[name].append(once(command))
    remove_output(out)
    medians = {name: sorted(some)[len(some) // 2] for name, some in costs.items()}
    base = next(iter(medians.values())).user
    print(f"{'':40}{unit:>7}{'user s':>9}{'system s':>10}{'wall s':>9}{'peak MB':>9}")
    for name, (user, system, wall, peak, _) in medians.items():
        print(f"{name:40}{user / base:7.2f}{user:9.2f}{system:10.2f}{wall:9.2f}{peak:9.0f}", flush=True)
    return medians


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def target(
    what: str, value: float, published: float, *, at_most: float | None = None, at_least: float | None = None
) -> None:
    """Hold a figure to the one in `docs/speed.md`, and print the goal beside it."""
    is_behind = value > published * _NOISE if at_most is not None else value < published / _NOISE
    _behind.extend([what] if is_behind else [])
    goal = f"at most {at_most:,}" if at_most is not None else f"at least {at_least:,}"
    print(f"{'BEHIND' if is_behind else 'held  '} {what}: {value:,.2f} (published: {published:,}; goal: {goal})")


def goal(what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
    """Say whether a figure meets its goal. The benchmark fails if one does not."""
    is_met = value <= at_most if at_most is not None else value >= at_least
    _behind.extend([] if is_met else [what])
    bound = f"at most {at_most:,}" if at_most is not None else f"at least {at_least:,}"
    print(f"{'met   ' if is_met else 'MISSED'} {what}: {value:,.2f} (goal: {bound})", flush=True)


def finish(main) -> None:
    """Run a benchmark, and fail if it has missed a goal or fallen behind a published figure."""
    main()
    sys.exit(f"Behind: {'; '.join(_behind)}" if _behind else 0)


def run_parts(parser: argparse.ArgumentParser, parts: dict, bench_for: Callable) -> None:
    """Run the chosen parts of a benchmark that compares this checkout with a release."""
    parser.add_argument("--release", type=Path, required=True, help="a checkout of release 0.4.0")
    parser.add_argument("--only", action="append", choices=parts, help="run only this part; repeatable")
    options = parser.parse_args()
    for checkout in (Path(__file__).parent.parent, options.release):
        compileall.compile_dir(checkout / "warcfilter", quiet=1)
    bench = bench_for(options)
    for name in options.only or parts:
        parts[name](bench)


def in_release(checkout: Path, command: list) -> list:
    """Turn a command of `WARCFILTER` or `script` into one that runs the code in another checkout."""
    return ["env", f"PYTHONPATH={checkout.resolve()}", command[0], "-P", *command[1:]]


def script(name: str, *arguments: object) -> list:
    """The command that runs a function of `benchmarks.scripts`."""
    return [sys.executable, str(Path(__file__).with_name("scripts.py")), name, *map(str, arguments)]
