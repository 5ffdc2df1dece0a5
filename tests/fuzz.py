"""Coverage-guided fuzzing of the record, header, directive, site-file, WAT and JSONL parsers.

pip install atheris && python -m tests.fuzz CORPUS_FOLDER -max_total_time=600 -timeout=10
"""

import io
import json
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["warcfilter"]):
    import warcfilter
    from warcfilter.batches import FindingsColumn
    from warcfilter.datasets.documents import DatasetOptions
    from warcfilter.datasets.formats import read_dataset
    from warcfilter.index.schema import verdict_columns
    from warcfilter.index.writer import PartWriter
    from warcfilter.model import Findings
    from warcfilter.pipeline import run_pipeline
    from warcfilter.signals import SITE_PATHS, read_site_statements, read_statements
    from warcfilter.signals.convention import SiteContext
    from warcfilter.signals.parsers.site_file import SiteFile, parse_site_file
    from warcfilter.sites.format import pack, pack_outline, unpack
    from warcfilter.storage.locations import Source
    from warcfilter.storage.streams import Stream
    from warcfilter.urls import parse_url
    from warcfilter.warc.ledger import Ledger
    from warcfilter.warc.reader import Reader
    from warcfilter.warc.reading import WarcReading
    from warcfilter.warc.wat import WatReading

from tests.builders import SAMPLES, capture, case_block, gz, load_cases, record, sha1
from tests.test_datasets import DATASETS

JUDGE = warcfilter.load_judge()
URL = "https://a.example/page"


def as_warc(data, salvage=False, kind=WarcReading):
    with Ledger(JUDGE.drops) as ledger:
        reading = kind(Reader(io.BytesIO(data).read, salvage=salvage), read_statements, JUDGE.decide, ledger)
        for batch in run_pipeline(reading, JUDGE):
            verdict_columns(batch.verdicts)


def as_damaged_warc(data):
    with suppress(warcfilter.WarcfilterError):
        as_warc(data, salvage=len(data) % 2)


def as_response(data):
    as_warc(record("response", URL, data, id="<urn:uuid:0>", Block_Digest=sha1(data)))


def as_site_file(data):
    files = [SiteFile(URL, 0, unpack(pack(content := parse_site_file(memoryview(data)))), "stated")]
    pack_outline(content)
    site = SiteContext(
        parse_url(URL), "/page", frozenset({"*", "ccbot"}), dict.fromkeys(SITE_PATHS, files), [], lambda _: files
    )
    verdict_columns(FindingsColumn.of([JUDGE.decide(Findings(tuple(read_site_statements(site))))]))


def as_wat_record(data):
    with suppress(warcfilter.WarcfilterError):
        wat = record("metadata", URL, data, type="application/json", Refers_To="<urn:uuid:0>")
        as_warc(wat, kind=partial(WatReading, "a.warc.wat.gz"))


def as_jsonl(data):
    start = read_dataset(Source("a", "a"), "jsonl", Stream(io.BytesIO(data).read), DatasetOptions(), None)
    with suppress(warcfilter.WarcfilterError), start as (reading, _):
        list(run_pipeline(reading, JUDGE, PartWriter(io.BytesIO())))


TARGETS = [as_damaged_warc, as_response, as_site_file, as_wat_record, as_jsonl]


def seeds():
    records = capture(URL, headers=["X-Robots-Tag: noai"])
    yield from (b"\0" + data for data in (b"".join(records), gz(records), gz([b"".join(records)])))
    for path in SAMPLES.glob("wat/*"):
        yield from (b"\3" + each.block.tobytes() for each in Reader(io.BytesIO(path.read_bytes()).read))
    for shape in DATASETS.values():
        yield b"\4" + json.dumps(shape("<urn:uuid:0>", URL, "2026-05-18T12:00:00Z") | {"token_count": 1}).encode()
    for case in load_cases(*(path.name for path in (Path(__file__).parent / "cases").iterdir())):
        yield b"\1" + case_block(case)[:2000]
        yield from (b"\2" + file.get("text", "").encode() for file in case.get("files", ()))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()):
        Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, lambda data: TARGETS[data[0] % len(TARGETS)](data[1:]) if data else None)
    atheris.Fuzz()
