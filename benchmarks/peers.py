"""Runs other tools for speed, and on our page cases. Needs the `test` extra; installs the others apart."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, once, script, target
from tests.builders import capture, case_block, is_dropped, load_cases, read_back, write

# warctools keeps the records whose bytes do not match this. Plain words are its fastest setting.
_PATTERN = "noai|noimageai|noml|tdm-reservation"
_IDENTIFIED = b"WARC-Identified-Payload-Type: text/html\r\n"


def environment(work: Path, *packages: str) -> Path:
    """warctools has a command of our name, so each peer lives apart."""
    folder = work / f"venv-{packages[0]}"
    if not (folder / "done").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "done").touch()
    return folder / "bin"


def chart(ratios: dict[str, float]) -> str:
    scale, rows = 380 / max(ratios.values()), []
    for number, (name, ratio) in enumerate(ratios.items()):
        y, colour = 44 + 28 * number, "#2f6f9f" if name.startswith(("warcfilter", "our")) else "#aab3bd"
        rows.append(
            f'<text x="290" y="{y + 14}" text-anchor="end">{name}</text>'
            f'<rect x="300" y="{y}" width="{ratio * scale:.0f}" height="19" fill="{colour}"/>'
            f'<text x="{308 + ratio * scale:.0f}" y="{y + 14}">{ratio:.1f}</text>'
        )
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{54 + 28 * len(rows)}" font-family="sans-serif" '
        'font-size="14" fill="#1c2530"><rect width="100%" height="100%" fill="#fff"/><text x="16" y="26" '
        'font-weight="bold">CPU time for one file, as a multiple of only reading it</text>'
    )
    return "\n".join([head, *rows, "</svg>\n"])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("seed", type=Path, help="a small WARC file of real pages")
    parser.add_argument("--chart", type=Path, help="write the ratios as an SVG chart")
    options = parser.parse_args()
    work, warc, out = options.work, options.warc, options.work / "out"
    warctools = [environment(work, "warctools") / "warcfilter", "--invert", _PATTERN]
    diligence = [environment(work, "datadiligence", "fastwarc") / "python", *script("datadiligence_headers")[1:]]

    cases = load_cases("pages.jsonl")
    pages = write(work / "cases/pages.warc.gz", [r for c in cases for r in capture(c["url"], block=case_block(c))])
    once([*WARCFILTER, "filter", pages, "-o", work / "cases-out", "--overwrite"])
    kept = {
        "warcfilter": [url for kind, url in read_back(work / "cases-out/warc/pages.warc.gz") if kind == "response"],
        "warctools": [
            url for kind, url in read_back(subprocess.check_output([*warctools, pages])) if kind == "response"
        ],
        "datadiligence": json.loads(subprocess.check_output([*diligence, pages]).splitlines()[-1]),
        "datatrove": json.loads(subprocess.check_output(script("datatrove_urls", pages))),
    }
    for name, urls in kept.items():
        leaked = sum(is_dropped(case, "default") and case["url"] in urls for case in cases)
        lost = sum(not is_dropped(case, "default") and case["url"] not in urls for case in cases)
        print(f"{name}: {len(cases) - leaked - lost} of {len(cases)} right, {leaked} leaked, {lost} wrongly dropped")

    commands = {
        "FastWARC, reading only": script("fastwarc_read", warc),
        "warcfilter, filtering and indexing": [*WARCFILTER, "filter", warc, "-o", out],
        "warctools, uncompressed output": [*warctools, warc],
        "datadiligence, headers only": [*diligence, warc],
        "datatrove's reader": script("datatrove_read", warc, "stock"),
        "our datatrove reader": script("datatrove_read", warc, "ours"),
    }
    costs = compare(commands, out, options.runs)
    if options.chart:
        read = costs["FastWARC, reading only"].user
        options.chart.write_text(
            chart({name: cost.user / read for name, cost in sorted(costs.items(), key=lambda item: item[1])})
        )

    # Common Crawl has written this header since 2018. Without it, datatrove asks libmagic about every page.
    identified = inputs.grown_warc(work / "identified.warc.gz", options.seed, 5e8, _IDENTIFIED)
    commands = {name: script("datatrove_read", identified, name) for name in ("stock", "ours")}
    stock, ours = compare(commands, out, options.runs, "CPU").values()
    target("speed-up of our reader, with identified types", stock.user / ours.user, 0.67, at_least=2)


if __name__ == "__main__":
    finish(main)
