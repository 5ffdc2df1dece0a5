"""Times filter and scan on a WARC file, against FastWARC's bare read and the usual script."""

from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, once, script, target
from benchmarks.sites import store_of


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--grow", type=float, metavar="GB", help="first build a file of this size from it")
    parser.add_argument("--news", action="store_true", help="take its smaller pages, and tag one in eight")
    parser.add_argument("--robots", type=Path, help="a WARC file of robots.txt files, to time --sites too")
    parser.add_argument("--wat", type=Path, help="with --grow, the WAT file of the small WARC file")
    parser.add_argument("--quick", action="store_true", help="leave out the usual script and several files")
    options = parser.parse_args()
    warc, out = options.warc, options.work / "out"
    if options.news:
        warc = inputs.news_pages(options.work / "news.warc.gz", warc)
    if options.grow:
        name = f"{options.grow:g}GB-{warc.name.partition('.')[0]}.warc.gz"
        warc = inputs.grown_warc(options.work / name, warc, options.grow * 1e9)

    sites = ["--sites", store_of(options.work, options.robots, 1_000_000)] if options.robots else []
    commands = {
        "FastWARC, reading only": script("fastwarc_read", warc),
        "filter": [*WARCFILTER, "filter", warc, "-o", out, "-j", "1"],
        "scan": [*WARCFILTER, "scan", warc, "-o", out, "-j", "1"],
    }
    if sites:
        commands["filter --sites"] = [*commands["filter"], *sites]
    if options.wat:
        wat = inputs.repeated(warc.with_name(warc.name.replace(".warc", ".warc.wat")), options.wat, options.warc, warc)
        commands["scan of its WAT file"] = [*WARCFILTER, "scan", wat, "-o", out]
    if not options.quick:
        commands["warcfilter.filter()"] = script("api_filter", warc, out)
        commands["warcfilter.captures()"] = script("api_captures", warc)
        commands["FastWARC and warcfilter.judge()"] = script("api_judge", warc)
        once([*WARCFILTER, "filter", warc, "-o", options.work / f"filtered-{warc.name}", "--overwrite"])
        commands["verify"] = [*WARCFILTER, "verify", options.work / f"filtered-{warc.name}"]
        commands["filter in a pipe"] = ["sh", "-c", 'cat "$0" | "$@" filter - -o - | cat', warc, *WARCFILTER]
    print(f"{warc.name}: {warc.stat().st_size / 1e6:,.0f} MB")
    costs = compare(commands, out, options.runs)
    target(
        "filter, in R",
        costs["filter"].user / costs["FastWARC, reading only"].user,
        1.45 if options.news else 1.23,
        at_most=1.2,
    )
    target("filter's peak memory, in MB", costs["filter"].peak_mb, 115, at_most=250)
    if sites:
        target(
            "with site files, in R",
            costs["filter --sites"].user / costs["FastWARC, reading only"].user,
            1.65 if options.news else 1.4,
            at_most=1.45,
        )
    if by_wat := costs.get("scan of its WAT file"):
        target("scanning the WAT file, in R", by_wat.user / costs["FastWARC, reading only"].user, 0.55, at_most=0.7)
        target("its peak memory, in MB", by_wat.peak_mb, 107, at_most=250)
    if options.quick:
        return

    compare(
        {
            "FastWARC, reading only": script("fastwarc_read", warc),
            "the usual script": script("usual_script", warc, out),
        },
        out,
        1,
    )
    several = inputs.links(options.work / f"four-of-{warc.name}", warc, 4)
    commands = {f"four files, -j {n}": [*WARCFILTER, "filter", several, "-o", out, "-j", n] for n in "12"}
    one, two = compare(commands, out, 1, unit="CPU").values()
    target("speed-up of -j 2", one.wall / two.wall, 2, at_least=1.7)


if __name__ == "__main__":
    finish(main)
