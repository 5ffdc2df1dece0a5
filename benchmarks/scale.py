"""Measures a tenfold file, a listing of 100,000 files, and what S3 and Ray add. All servers are on loopback."""

import gzip
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, finish, once, script, target


def tenfold(warc: Path, work: Path) -> None:
    for times in (1, 10):
        with tempfile.TemporaryDirectory(dir=work) as out:
            feed = f'for n in $(seq {times}); do cat "$0"; done | "$@"'
            cost = once(["sh", "-c", feed, warc, *WARCFILTER, "filter", "-", "-o", "-", "--index", out])
        print(f"{times} times the file: {cost.user:.1f} s of user time, and a peak of {cost.peak_mb:.0f} MB")


@inputs.built_once
def many_files(path: Path, count: int) -> None:
    from tests.builders import gz, response

    names, data = [f"segments/{n // 1000}/warc/{n}.warc.gz" for n in range(count)], gz([response("https://a.example/")])
    for name in names:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    (path / "warc.paths.gz").write_bytes(gzip.compress("\n".join(names).encode()))


def listing(_warc: Path, work: Path) -> None:
    base, out = many_files(work / "many", 100_000), work / "many-out"
    command = [*WARCFILTER, "filter", "--paths", base / "warc.paths.gz", "--base", base, "-o"]
    shutil.rmtree(out, ignore_errors=True)
    target(
        "starting over 100,000 files, in seconds", once([*command, out, "--shard", "0/100000"]).wall, 1.0, at_most=30
    )
    print("filtering them:", once([*command, out]))
    target("resuming, in seconds", once([*command, out]).wall, 1.4, at_most=30)
    print("compacting their parts:", once([*WARCFILTER, "compact", out]))
    target("resuming after that, in seconds", once([*command, out]).wall, 1.6, at_most=30)


def _filter(inputs_: object, work: Path, *flags: object, out: str = "") -> tuple[float, float]:
    """The user time of the command, and that of the whole machine meanwhile."""

    def machine() -> float:
        return sum(map(int, Path("/proc/stat").read_text().split()[1:3])) / os.sysconf("SC_CLK_TCK")

    with tempfile.TemporaryDirectory(dir=work) as folder:
        before = machine()
        cost = once([*WARCFILTER, "filter", inputs_, "-o", out or folder, "-j", "1", *flags])
        return cost.user, machine() - before


def s3(warc: Path, work: Path) -> None:
    from tests.servers import s3_server

    several = inputs.links(work / f"two-of-{warc.name}", warc, 2)  # The server takes half a minute for each.
    with s3_server(work / "s3.log") as environment:
        os.environ.update(environment)
        once(script("upload", several, "crawl"))
        local = _filter(several, work)[0]
        for what, out in (("reading from S3", ""), ("reading from and writing to S3", "s3://crawl/out")):
            target(
                f"{what}, in added percent",
                100 * (_filter("s3://crawl/in", work, out=out)[0] / local - 1),
                36 if out else 15,
                at_most=15,
            )


def ray(warc: Path, work: Path) -> None:
    from tests.servers import RAY_ENVIRONMENT, ray_cluster

    several = inputs.links(work / f"four-of-{warc.name}", warc, 4)
    local = _filter(several, work)[1]
    os.environ.update(RAY_ENVIRONMENT)
    with ray_cluster([1]) as cluster:
        added = _filter(several, work, "--ray", cluster.address)[1] / local - 1
    target("a running Ray cluster, all its processes, in added percent", 100 * added, 5, at_most=15)


def main() -> None:
    parts = {part.__name__: part for part in (tenfold, listing, s3, ray)}
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=list(parts))
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.warc, options.work)


if __name__ == "__main__":
    finish(main)
