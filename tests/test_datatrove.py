import json

import pytest
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.writers import JsonlWriter

import warcfilter
from tests.builders import SAMPLES
from warcfilter.datatrove import OptOutFilter, OptOutWarcReader

pytest.importorskip("magic", reason="datatrove's reader needs the system's libmagic", exc_type=ImportError)


def run_pipeline(folder, *steps):
    writer = JsonlWriter(str(folder / "text"), compression=None)
    LocalPipelineExecutor([*steps, writer], tasks=2, workers=2, logging_dir=str(folder / "logs")).run()
    stats = {name for step in json.loads((folder / "logs/stats.json").read_text()) for name in step["stats"]}
    return sorted(document.metadata["url"] for document in JsonlReader(str(folder / "text")).run()), stats


def assert_same_documents_minus_the_dropped(folder, **options):
    dropped = {capture.record_id for capture, verdict in warcfilter.captures(folder) if verdict.dropped}
    stock = list(WarcReader(str(folder), **options).run())
    assert (
        list(OptOutWarcReader(str(folder), **options).run()) == [doc for doc in stock if doc.id not in dropped] != stock
    )


def test_the_reader_is_a_drop_in():
    assert_same_documents_minus_the_dropped(SAMPLES / "warc", default_metadata={"dump": "x"})
    assert_same_documents_minus_the_dropped(
        SAMPLES / "warc", adapter=lambda self, data, path, number: {"id": data["id"], "text": f"{path} {number}"}
    )


def test_the_reader_on_real_pages(data, tmp_path):
    for path in [data / "real-pages.warc.gz", *data.glob("common-crawl/*.warc"), *data.glob("common-crawl/*.warc.gz")]:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    assert_same_documents_minus_the_dropped(tmp_path)


def test_the_reader_refuses_a_cut_file(tmp_path):
    (tmp_path / "cut.warc.gz").write_bytes(min((SAMPLES / "warc").iterdir()).read_bytes()[:-5])
    with pytest.raises(warcfilter.WarcfilterError, match=r"cut\.warc\.gz: at offset"):
        list(OptOutWarcReader(str(tmp_path)).run())


def test_pipelines_with_two_workers(tmp_path, out):
    warcs, sites = str(SAMPLES / "warc"), tmp_path / "sites"
    warcfilter.build_sites(SAMPLES / "robotstxt", sites)
    warcfilter.scan(warcs, out, sites=sites)
    by_reader, stats = run_pipeline(tmp_path / "reader", OptOutWarcReader(warcs, sites=sites))
    assert {"dropped_noai", "dropped_robots-txt"} <= stats
    by_filter, stats = run_pipeline(tmp_path / "filter", WarcReader(warcs), OptOutFilter(out, cache=tmp_path / "cache"))
    assert {"dropped_noai", "dropped_robots-txt"} <= stats
    assert by_reader == by_filter
    assert "https://news.example/press/contact" in by_reader
    assert "https://news.example/politics/budget" not in by_reader

    unknown = Document("text", "1", metadata={"url": "https://news.example/new"})
    assert OptOutFilter(sites=sites).filter(unknown) == (False, "robots-txt")
    assert OptOutFilter(out, cache=tmp_path / "cache", unmatched="keep").filter(unknown) is True
    with pytest.raises(warcfilter.WarcfilterError, match="never checked"):
        OptOutFilter(out, cache=tmp_path / "cache").filter(unknown)
