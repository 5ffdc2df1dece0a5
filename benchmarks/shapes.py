"""Times filter on files unlike the usual one, and start-up. Give a small WARC file of real pages."""

import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, once, script, target

SAMPLES = Path(__file__).parent.parent / "sample_warcs"


def main() -> None:
    options = arguments(__doc__).parse_args()
    work, out = options.work, options.work / "out"
    shapes = inputs.odd_shapes(work / "shapes", options.warc)
    once([*WARCFILTER, "sites", "build", shapes / "huge-robots.warc.gz", "-o", work / "huge-sites"])
    for path in sorted(set(shapes.iterdir()) - {shapes / "huge-robots.warc.gz"}):
        sites = ["--sites", work / "huge-sites"] if "robots" in path.name else []
        commands = {
            "FastWARC, reading only": script("fastwarc_read_folder" if path.is_dir() else "fastwarc_read", path),
            path.name: [*WARCFILTER, "filter", path, "-o", out, "-j", "1", *sites],
        }
        compare(commands, out, options.runs)

    commands = {"--help": [*WARCFILTER, "--help"], "the samples": [*WARCFILTER, "filter", SAMPLES / "warc", "-o", out]}
    helping, sampling = compare(commands, out, 5, "CPU").values()
    target("--help, in seconds", helping.wall, 0.04, at_most=0.15)
    target("filtering the samples, in seconds", sampling.wall, 0.4, at_most=1)

    store, index = work / "sample-sites", work / "sample-out"
    once([*WARCFILTER, "sites", "build", SAMPLES / "robotstxt", "-o", store])
    once([*WARCFILTER, "filter", SAMPLES / "warc", "-o", index, "--sites", store, "--overwrite"])
    small = {
        "scan": ["scan", SAMPLES / "warc", "-o", out],
        "sites build": ["sites", "build", SAMPLES / "robotstxt", "-o", out],
        "sites urls": ["sites", "urls", index],
        "verify": ["verify", index],
        "explain": ["explain", "news.example/politics/budget", "--index", index],
        "query": ["query", index, "--dropped"],
        "stats": ["stats", index],
        "report": ["report", index, "-o", out / "report.html"],
        "apply": ["apply", SAMPLES / "text", "--index", index, "-o", out],
    }
    compare({f"{name}, on the samples": WARCFILTER + command for name, command in small.items()}, out, 5, "CPU")
    print("compact, on the samples:", once([*WARCFILTER, "compact", index]))
    shutil.rmtree(index)


if __name__ == "__main__":
    finish(main)
