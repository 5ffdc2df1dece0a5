"""Times the questions to an index of 20 million rows, and applying an index. Run `benchmarks.sites` first."""

import shutil
import subprocess
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, once, script, size_of, target


def questions(work: Path, template: Path, rows: int, runs: int) -> Path:
    index, compacted, out = (
        inputs.large_index(work / f"index-{rows}", template, rows),
        work / f"sorted-{rows}",
        work / "out",
    )
    if not (compacted / "receipts.jsonl.gz").exists():
        shutil.rmtree(compacted, ignore_errors=True)
        shutil.copytree(index, compacted, copy_function=lambda old, new: Path(new).hardlink_to(old))
        print(f"compact, {rows:,} rows:", once([*WARCFILTER, "compact", compacted]))
    for folder in (index, compacted):
        print(f"\n{folder.name}: {size_of(folder / 'index') / rows:.0f} bytes a row")
        commands = {
            "explain": ["explain", inputs.row_keys(rows // 2)[1], "--index", folder],
            "stats --policy strict": ["stats", folder, "--policy", "strict"],
            "query --domain": ["query", folder, "--domain", "site777.example", "--format", "csv"],
            "query --sql": ["query", folder, "--sql", "SELECT reason, count(*) FROM captures GROUP BY ALL"],
            "report": ["report", folder, "-o", out / "report.html"],
            "report --domain": ["report", folder, "--domain", "site777.example", "-o", out / "report.html"],
            "stats --changed": ["stats", folder, "--policy", "strict", "--changed"],
            "stats --by domain": ["stats", folder, "--by", "domain"],
            "export": ["export", folder, "-o", out / "list.parquet"],
            "sites urls": ["sites", "urls", folder],
        }
        costs = compare({name: WARCFILTER + command for name, command in commands.items()}, out, runs, "CPU")
        if rows >= 20_000_000:
            target("explain, in seconds", costs["explain"].wall, 0.31, at_most=1)
            target("stats, in million rows a second", rows / 1e6 / costs["stats --policy strict"].wall, 6.5, at_least=5)
            target("peak memory, in MB", max(cost.peak_mb for cost in costs.values()), 880, at_most=1000)
    once([*WARCFILTER, "export", compacted, "-o", exported := work / "list.parquet"])
    listed = int(subprocess.check_output(script("count_rows", exported)))
    print(f"The list has {listed:,} rows, of {exported.stat().st_size / listed:.0f} bytes each.")
    print("explain, from the list:", once([*WARCFILTER, "explain", inputs.row_keys(rows // 2)[1], "--index", exported]))
    return compacted


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("seed", type=Path, help="a small WARC file of real pages, for text")
    parser.add_argument("--only", choices=["questions", "apply"])
    options = parser.parse_args()
    work, warc, out, template = options.work, options.warc, options.work / "out", options.work / "template"
    once([*WARCFILTER, "scan", warc, "-o", template, "--sites", work / "sites-1000000"])
    if options.only != "apply":
        for rows in (2_000_000, 20_000_000):
            questions(work, template, rows, options.runs)
    if options.only == "questions":
        return

    commands = {
        "FastWARC, reading only": script("fastwarc_read", warc),
        "apply --policy strict": [*WARCFILTER, "apply", warc, "--index", template, "-o", out, "--policy", "strict"],
    }
    read, ours = compare(commands, out, options.runs).values()
    target("apply on a WARC file, in R", ours.user / read.user, 0.08, at_most=0.2)

    index = inputs.large_index(work / "index-20000000", template, 20_000_000)
    for path in sorted(inputs.documents(work / "documents", options.seed, 20_000_000, 1_000_000).iterdir()):
        print(f"\n{path.name}: {path.stat().st_size / 1e6:,.0f} MB")
        is_parquet = path.suffix == ".parquet"
        commands = {
            "read and write": script("copy_parquet", path, out)
            if is_parquet
            else script("copy_jsonl", path, out, "parse"),
            "apply": [*WARCFILTER, "apply", path, "--index", index, "-o", out],
        } | ({} if is_parquet else {"read and write, without parsing": script("copy_jsonl", path, out)})
        costs = compare(commands, out, options.runs, "CPU")
        target(
            "apply, against reading and writing", costs["apply"].user / costs["read and write"].user, 2.0, at_most=1.5
        )
        target("its peak memory, in MB", costs["apply"].peak_mb, 800, at_most=1000)

    commands = {
        "datatrove's JsonlReader": script("datatrove_filter", work / "documents/text.jsonl"),
        "with OptOutFilter": script("datatrove_filter", work / "documents/text.jsonl", index, out),
    }
    compare(commands, out, options.runs, "CPU")


if __name__ == "__main__":
    finish(main)
