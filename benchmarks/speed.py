"""Times filter and scan on a WARC file, against FastWARC's bare read and the usual script."""

import argparse
import multiprocessing
import os
from pathlib import Path

from benchmarks.measure import WARCFILTER, compare, script, target


def _grow(*arguments: object) -> None:
    from benchmarks.grow import grow

    grow(*arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warc", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a scratch folder; built files are reused")
    parser.add_argument("--grow", type=float, metavar="GB", help="first build a file of this size from it")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="leave out the usual script and several files")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    warc, out = options.warc, options.work / "out"
    if options.grow:
        warc = options.work / f"{options.grow:g}GB-{warc.name.partition('.')[0]}.warc.gz"
        # In a child, since a process starts with its parent's peak memory.
        builder = multiprocessing.Process(target=_grow, args=(options.warc, warc, options.grow * 1e9))
        builder.start()
        builder.join()

    print(f"{warc.name}: {warc.stat().st_size / 1e6:,.0f} MB")
    commands = {
        "FastWARC, reading only": script("fastwarc_read", warc),
        "filter": [*WARCFILTER, "filter", warc, "-o", out, "-j", "1"],
        "scan": [*WARCFILTER, "scan", warc, "-o", out, "-j", "1"],
    }
    if not options.quick:
        commands["warcfilter.filter()"] = script("api_filter", warc, out)
        commands["warcfilter.captures()"] = script("api_captures", warc)
        commands["the usual script"] = script("usual_script", warc, out)
    costs = compare(commands, out, options.runs)
    target("filter, in R", costs["filter"].user / costs["FastWARC, reading only"].user, at_most=1.2)
    target("filter's peak memory, in MB", costs["filter"].peak_mb, at_most=250)
    if options.quick:
        return

    several = options.work / f"four-of-{warc.name}"
    several.mkdir(exist_ok=True)
    for number in range(4):
        if not (link := several / f"{number}-{warc.name}").exists():
            os.symlink(warc.resolve(), link)
    commands = {f"four files, -j {n}": [*WARCFILTER, "filter", several, "-o", out, "-j", n] for n in "12"}
    one, two = compare(commands, out, options.runs, unit="CPU").values()
    target("speed-up of -j 2", one.wall / two.wall, at_least=1.7)


if __name__ == "__main__":
    main()
