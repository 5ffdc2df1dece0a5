"""Runs each kind of input and question at its usual size and at ten times that, under a cap on memory.

Give a WARC file of robots.txt files, and run `benchmarks.datasets` and `benchmarks.speed --wat` first.
"""

import json
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, finish, once, remove_output, target

CAP = ["prlimit", f"--data={3 << 30}"]
"""It counts what allocators reserve and never use, so it lies well above the peaks."""


@inputs.built_once
def repeated_inputs(path: Path, work: Path, robots: Path, times: int) -> None:
    import pyarrow.parquet as pq

    path.mkdir()
    source = pq.ParquetFile(work / "fineweb-even/fineweb.parquet")
    with (
        pq.ParquetWriter(path / "rows.parquet", source.schema_arrow) as writer,
        open(path / "rows.jsonl", "w") as lines,
    ):
        for number, group in enumerate(list(range(source.num_row_groups)) * times):
            writer.write_table(rows := source.read_row_group(group))
            lines.writelines(json.dumps(row) + "\n" for row in (rows.to_pylist() if number % 10 == 0 else ()))
    texts = [rest.partition(b"\r\n\r\n")[2].decode(errors="replace") for *_, (_, rest) in inputs.groups_of(robots)]
    with open(path / "table.jsonl", "w") as table:
        for n in range(20_000 * times):
            table.write(
                json.dumps({"url": f"{inputs.origin(n)}/robots.txt", "text": f"{texts[n % len(texts)]}#{n}"}) + "\n"
            )
    (path / "a.warc.wat.gz").write_bytes(next(work.glob("*.wat.gz")).read_bytes() * times)


def main() -> None:
    options = arguments(__doc__).parse_args()
    work, costs = options.work, {}
    sites, out = ["--sites", work / "sites-200000"], work / "tenfold-out"
    for times in (1, 10):
        data = repeated_inputs(work / f"times-{times}", work, options.warc, times)
        remove_output(out)
        commands = {
            "apply, Parquet": ["apply", data / "rows.parquet", *sites, "-o", out / "clean"],
            "apply, JSONL to a pipe": ["apply", data / "rows.jsonl", *sites, "-o", "-"],
            "stats --by domain": ["stats", out / "clean", "--by", "domain", "--sum", "token_count"],
            "query --changed": ["query", out / "clean", "--policy", "literal", "--changed", "--format", "parquet"],
            "report": ["report", out / "clean", "-o", out / "report.html"],
            "export": ["export", out / "clean", "-o", out / "list.parquet"],
            "sites urls --top": ["sites", "urls", out / "clean", "--top", "100000"],
            "sites build, a table": ["sites", "build", data / "table.jsonl", "-o", out / "store"],
            "sites build, another store": ["sites", "build", out / "store", "-o", out / "merged"],
            "scan, WAT": ["scan", data / "a.warc.wat.gz", "-o", out / "wat"],
        }
        for name, command in commands.items():
            costs.setdefault(name, []).append(once([*CAP, *WARCFILTER, *command]))
    remove_output(out)
    for name, (usual, large) in costs.items():
        print(f"{name:30}{usual.user:6.1f} s {usual.peak_mb:5.0f} MB, then {large.user:6.1f} s {large.peak_mb:5.0f} MB")
    target(
        "the largest growth of time", max(large.user / usual.user for usual, large in costs.values()), 9.9, at_most=13
    )
    target("the largest peak, in MB", max(large.peak_mb for _, large in costs.values()), 887, at_most=1000)


if __name__ == "__main__":
    finish(main)
