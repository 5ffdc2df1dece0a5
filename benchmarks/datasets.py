"""Times judging a million FineWeb-style rows of 200,000 hosts, by turns with release 0.4.0."""

import subprocess
from itertools import product
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import (
    WARCFILTER,
    arguments,
    compare,
    finish,
    goal,
    in_release,
    once,
    remove_output,
    run_parts,
    script,
)
from benchmarks.sites import store_of

ROWS, ORIGINS = 1_000_000, 200_000
NOISE = 0.97
"""A job that is to be no slower may be this fast, since two runs of the same one differ by as much."""


class Bench:
    def __init__(self, options):
        self.options, self.work, self.out = options, options.work, options.work / "out"
        self.rows = inputs.fineweb(self.work / "fineweb-even", ROWS, ORIGINS) / "fineweb.parquet"
        self.shapes = inputs.fineweb_shapes(self.work / "fineweb-shapes", self.rows, options.warc, ORIGINS)
        self.store = store_of(self.work, options.robots, ORIGINS)
        self.index = self.work / "index"
        self.earlier = {self.store: self.work / f"old-{ORIGINS}", self.index: self.work / "old-index"}
        if not self.earlier[self.store].exists():
            once(self.released([*WARCFILTER, "sites", "build", self.work / f"robotstxt-{ORIGINS}", "-o", self.store]))

    def released(self, command):
        """The same command for the earlier release, with its own store and index."""
        earlier = {str(ours): theirs for ours, theirs in self.earlier.items()}
        return in_release(self.options.release, [earlier.get(str(word), word) for word in command])

    def by_turns(self, name, command, copying=None):
        """Give the costs of the earlier release, of this one, and of any copy."""
        commands = {f"{name}, 0.4.0": self.released(command), name: command}
        commands |= {"only copying": copying} if copying else {}
        return list(compare(commands, self.out, self.options.runs, "CPU").values())

    def faster(self, name, command, at_least):
        old, new = self.by_turns(name, command)
        goal(f"{name}, times as fast as 0.4.0", old.user / new.user, at_least=at_least)
        return new

    def job(self, name, source, *more):
        return [*WARCFILTER, name, source, "-o", self.out, "--sites", self.store, *more]


def rows(bench):
    cost = bench.faster("scan", bench.job("scan", bench.rows), 2.5)
    goal("scan, in microseconds a row", cost.user * 1e6 / ROWS, at_most=4)
    bench.faster("Judge.documents", script("api_documents", bench.rows, bench.store), 2.5)
    zipf = inputs.fineweb(bench.work / "fineweb-zipf", ROWS, ORIGINS, True) / "fineweb.parquet"
    bench.faster("scan, hosts by Zipf's law", bench.job("scan", zipf), NOISE)


def subjects(bench):
    images = bench.shapes / "images.parquet"
    bench.faster("scan with images", bench.job("scan", images), 6)
    bench.faster("Judge.documents with images", script("api_documents", images, bench.store), 6)
    bench.faster("scan without schemes", bench.job("scan", bench.shapes / "no-schemes.parquet"), 6)


def formats(bench):
    texts = bench.shapes / "texts.parquet"
    _, new, copy = bench.by_turns(
        "apply, long texts", bench.job("apply", texts), script("copy_parquet", texts, bench.out)
    )
    goal("apply on long texts, against copying them", new.user / copy.user, at_most=1.5)
    for name in ("rows.jsonl", "captions.tsv"):
        bench.faster(f"apply on {name}", bench.job("apply", bench.shapes / name), 2)


def added_cost(bench, what, feature, command):
    words = command[len(WARCFILTER) :]
    commands = {f"without {feature}": script("without", feature, *words), what: script("without", "nothing", *words)}
    before, after = compare(commands, bench.out, bench.options.runs, "CPU").values()
    goal(f"{what}, against the same without {feature}", after.user / before.user, at_most=1.1)


def additions(bench):
    copies = inputs.fineweb_with_copies(bench.work / "copies.parquet", bench.rows)
    added_cost(bench, "scan with 2.7% copies", "originals", bench.job("scan", copies))
    for name in ("texts.parquet", "rows.jsonl"):
        added_cost(bench, f"apply on {name}", "sha256", bench.job("apply", bench.shapes / name))


def pictures(bench):
    for count in (2_000, 20_000):
        folder = inputs.picture_sets(bench.work / f"pictures-{count}", count, ORIGINS)
        commands = {"only copying": script("copy_parquet", folder / "img2dataset.parquet", bench.out)}
        for job, name in product(("apply", "scan"), ("img2dataset", "hugging-face")):
            commands[f"{job}, {count:,} of {name}"] = bench.job(job, folder / f"{name}.parquet")
        compare(commands, bench.out, bench.options.runs, "CPU")


def questions(bench):
    scan = [*WARCFILTER, "scan", bench.rows, "--deny", bench.shapes / "deny.txt", "--overwrite"]
    for command in (scan, [*scan, "--sites", bench.store]):
        which = "with the store" if bench.store in command else "without a store"
        once([*command, "-o", bench.index])
        once(bench.released([*command, "-o", bench.index]))
        for question in (["query", "--changed"], ["stats"]):
            name = f"{' '.join(question)}, index {which}"
            bench.faster(name, [*WARCFILTER, *question, bench.index, "--sites", bench.store], 2)


def store(bench):
    import numpy as np

    from warcfilter.sites.store import SiteStore

    sizes = SiteStore(bench.store.resolve()).table.described.sizes
    for_each_site = sizes["keys"] + sizes["records"]
    goal("bytes of the table for each origin", for_each_site / ORIGINS, at_most=20)
    print(f"Its distinct rules and evidence take {(np.sum(list(sizes.values())) - for_each_site) / 1e6:.1f} MB.")
    stores = {f"{n} crawl(s)": store_of(bench.work, bench.options.robots, ORIGINS, n) for n in (1, 24)}
    commands = {name: [*WARCFILTER, "scan", bench.rows, "-o", bench.out, "--sites", it] for name, it in stores.items()}
    one, many = compare(commands, bench.out, bench.options.runs, "CPU").values()
    goal("24 crawls, against one", many.user / one.user, at_most=1.5)


def rules(bench):
    deny = ["--deny", bench.shapes / "deny.txt"]
    bench.faster("scan with a deny list too", bench.job("scan", bench.rows, *deny), NOISE)
    bench.faster("scan by a deny list alone", [*WARCFILTER, "scan", bench.rows, "-o", bench.out, *deny], NOISE)
    bench.faster("scan for another agent", bench.job("scan", bench.rows, "--agent", "OurBot"), NOISE)
    command = script("look_ups", bench.store, ORIGINS)
    turns = [[float(subprocess.check_output(each)) for each in (bench.released(command), command)] for _ in range(5)]
    old, new = map(min, zip(*turns, strict=True))
    goal(f"Judge.url at {new:.0f} microseconds, times as fast as 0.4.0", old / new, at_least=NOISE)


def warc(bench):
    pages = inputs.grown_warc(bench.work / "usual.warc.gz", bench.options.warc, 1e9)
    segment = bench.work / "segment"
    for link, target in {"warc/CC-MAIN-0.warc.gz": pages, "robotstxt/0.warc.gz": bench.options.robots}.items():
        (segment / link).parent.mkdir(parents=True, exist_ok=True)
        (segment / link).unlink(missing_ok=True)
        (segment / link).symlink_to(target.resolve())
    command = [*WARCFILTER, "filter", segment / "warc", "-o", bench.out]
    for filling_the_cache in (command, bench.released(command)):
        remove_output(bench.out)
        once(filling_the_cache)
    goal("its peak memory, in MB", bench.faster("filter a segment", command, NOISE).peak_mb, at_most=150)
    bench.faster("filter with two stores", bench.job("filter", segment / "warc"), NOISE)


PARTS = {part.__name__: part for part in (rows, subjects, formats, additions, pictures, questions, store, rules, warc)}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("robots", type=Path, help="a WARC file of distinct real robots.txt files")
    run_parts(parser, PARTS, Bench)


if __name__ == "__main__":
    finish(main)
