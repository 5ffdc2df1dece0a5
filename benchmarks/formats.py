"""Times `apply` on CSV, TSV, WebDataset, xz and bzip2, against merely reading and writing each with Python's library.

Give a WARC file of pages, whose text fills the rows.
"""

import bz2
import csv
import io
import json
import lzma
import random
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, compare, finish, script, target

COPIES = {"captions.tsv": "copy_table", "texts.csv": "copy_table", "images.tar": "copy_shard"}
COPIES |= {"texts.jsonl.xz": "copy_compressed", "texts.jsonl.bz2": "copy_compressed"}
PUBLISHED = dict(zip(COPIES, (1.25, 0.86, 0.7, 0.79, 0.88), strict=True))


@inputs.built_once
def files(path: Path, seed: Path, scale: float) -> None:
    from PIL import Image
    from resiliparse.extract.html2text import extract_plain_text

    from tests.builders import tar

    pages = (rest.decode(errors="replace") for group in inputs.groups_of(seed) for _, rest in group)
    text, rng = " ".join(map(extract_plain_text, pages)).replace("\0", ""), random.Random(1)

    def rows(count, length):
        for number in range(int(count * scale)):
            start = rng.randrange(len(text) - length)
            yield text[start : start + length], inputs.row_keys(number)[1]

    path.mkdir()
    with open(path / "captions.tsv", "w") as file:
        file.writelines(f"{' '.join(caption.split())}\t{url}\n" for caption, url in rows(1_000_000, 60))
    with open(path / "texts.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "url"), *rows(100_000, 3000)])
    lines = "".join(json.dumps({"text": some, "url": url}) + "\n" for some, url in rows(5000, 3000)).encode()
    (path / "texts.jsonl.xz").write_bytes(lzma.compress(lines))
    (path / "texts.jsonl.bz2").write_bytes(bz2.compress(lines))
    Image.effect_noise((256, 256), 40).save(image := io.BytesIO(), "jpeg", quality=70)
    samples = ({"jpg": image.getvalue(), "json": {"url": url}, "txt": some.encode()} for some, url in rows(20_000, 60))
    tar(path / "images.tar", {f"{n}.{ending}": data for n, each in enumerate(samples) for ending, data in each.items()})
    (path / "deny.txt").write_text("\n".join(inputs.origin(n)[8:] for n in range(0, 25_000, 6)))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="make the files this many times as large")
    options = parser.parse_args()
    folder = files(options.work / f"formats-{options.scale:g}", options.warc, options.scale)
    for name, copy in COPIES.items():
        commands = {
            f"copying {name}": script(copy, folder / name, options.work / "copy"),
            "apply": [
                *WARCFILTER,
                "apply",
                folder / name,
                "--deny",
                folder / "deny.txt",
                "-o",
                options.work / "out/clean",
            ],
        }
        plain, ours = compare(commands, options.work / "out", options.runs, "CPU").values()
        target(f"{name}, against copying it", ours.user / plain.user, PUBLISHED[name], at_most=1.5)


if __name__ == "__main__":
    finish(main)
