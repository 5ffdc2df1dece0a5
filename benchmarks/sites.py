"""Times building a site store, and filtering with one of a million origins."""

import subprocess
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, once, script, size_of, target


def store_of(work: Path, robots: Path, origins: int, crawls: int = 1) -> Path:
    name = f"{origins}-{crawls}-crawls" if crawls > 1 else origins
    store = work / f"sites-{name}"
    if not (store / "sites.sqlite").exists():
        warcs = inputs.robots_warcs(work / f"robotstxt-{name}", robots, origins, crawls)
        cost = once([*WARCFILTER, "sites", "build", warcs, "-o", store])
        print(f"built a store of {origins:,} origins in {cost.wall:.0f} s, with a peak of {cost.peak_mb:.0f} MB")
    return store


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("robots", type=Path, help="a WARC file of distinct real robots.txt files")
    options = parser.parse_args()
    work, warc, out = options.work, options.warc, options.work / "out"

    [cost] = compare(
        {"sites build": [*WARCFILTER, "sites", "build", options.robots, "-o", out]}, out, options.runs
    ).values()
    count = int(subprocess.check_output(script("count_captures", options.robots)))
    target("distinct files a second, start-up included", count / (cost.user + cost.system), 1400, at_least=3000)

    for origins in (100_000, 1_000_000):
        store = store_of(work, options.robots, origins)
        micros = min(float(subprocess.check_output(script("look_ups", store, origins))) for _ in range(options.runs))
        print(f"{origins:,} origins: {size_of(store) / origins:.0f} bytes each, {micros:.1f} microseconds a look-up")

    commands = {
        "FastWARC, reading only": script("fastwarc_read", warc),
        "filter --sites": [*WARCFILTER, "filter", warc, "-o", out, "--sites", store],
    }
    read, ours = compare(commands, out, options.runs).values()
    target("filter --sites, in R", ours.user / read.user, 1.65, at_most=1.5)
    target("its peak memory, in MB", ours.peak_mb, 137, at_most=300)


if __name__ == "__main__":
    finish(main)
