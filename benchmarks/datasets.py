"""Times judging a FineWeb-style dataset by its URLs and dates.

Give a WARC file of robots.txt files.
"""

import os
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, once, remove_output, script, target
from benchmarks.sites import store_of

ROWS, ORIGINS = 500_000, 200_000


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--release", type=Path, help="the warcfilter command of an earlier release, to compare with")
    options = parser.parse_args()
    work, out = options.work, options.work / "out"
    store, data = store_of(work, options.warc, ORIGINS), inputs.fineweb(work / "fineweb-even", ROWS, ORIGINS)
    even, zipf = (
        data / "fineweb.parquet",
        inputs.fineweb(work / "fineweb-zipf", ROWS, ORIGINS, True) / "fineweb.parquet",
    )
    once([*WARCFILTER, "scan", even, "--sites", store, "-o", index := work / "fineweb-index", "--overwrite"])
    jobs = {
        "scan": ["scan", even, "-o", out],
        "apply": ["apply", even, "-o", out],
        "scan, hosts by Zipf's law": ["scan", zipf, "-o", out],
        "stats --sites": ["stats", index],
    }
    commands = {name: [*WARCFILTER, *command, "--sites", store] for name, command in jobs.items()}
    commands["Judge.documents"] = script("api_documents", even, store)
    if options.release:
        once([options.release, "sites", "build", work / f"robotstxt-{ORIGINS}", "-o", old := work / f"old-{ORIGINS}"])
        commands["scan by that release"] = [options.release, "scan", even, "-o", out, "--sites", old]
    costs = compare(commands, out, options.runs, "CPU")
    target("scan, in microseconds a row", costs["scan"].user * 1e6 / ROWS, 14, at_most=5)
    target("its peak memory, in MB", costs["scan"].peak_mb, 391, at_most=500)
    if options.release:
        print(f"{costs['scan by that release'].user / costs['scan'].user:.2f} times as fast as that release")

    few = inputs.fineweb(work / "fineweb-small", ROWS // 4, ORIGINS // 4) / "fineweb.parquet"
    stores = {f"{crawls} crawl(s)": store_of(work, options.warc, ORIGINS // 4, crawls) for crawls in (1, 24)}
    commands = {name: [*WARCFILTER, "scan", few, "-o", out, "--sites", each] for name, each in stores.items()}
    one, many = compare(commands, out, options.runs, "CPU").values()
    target("24 crawls, against one", many.user / one.user, 1.55, at_most=1.5)

    with open(store / "sites.sqlite", "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    cold = once([*WARCFILTER, "scan", even, "-o", out, "--sites", store])
    remove_output(out)
    target("bytes read for each origin, with the store on disk", cold.read_mb * 1e6 / ORIGINS, 320, at_most=20)


if __name__ == "__main__":
    finish(main)
