import base64
import gzip
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import warcfilter
from tests.builders import NOAI, capture, gz, run, tree, write
from tests.servers import http_server
from warcfilter.storage import retries

KEPT = [r for n in range(20) for r in capture(f"https://a.example/{n}")]
RECORDS = KEPT + capture("https://b.example/", NOAI)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    write(tmp_path / "www/a.warc.gz", RECORDS)
    with http_server(tmp_path / "www") as server:
        yield server


def test_throttling_and_cuts_end_with_the_same_bytes(server, out):
    throttles = [{"status": status} for status in (503, 403, 429)]
    server.faults = [*throttles, {"cut": 1000}, {"status": 503, "retry_after": 1}, {"range": False, "cut": 1500}]
    server.faults += [{"cut": 10}] * 20  # Each makes progress, so none counts against the next.
    start = time.monotonic()
    warcfilter.filter(f"{server.url}/a.warc.gz", out)
    assert time.monotonic() - start >= 1
    assert (out / "warc/a.warc.gz").read_bytes() == gz(KEPT)
    assert [asked for _, asked in server.requests[3:8]] == [None, *(f"bytes={n}-" for n in (1000, 1000, 1500, 1510))]


@pytest.mark.parametrize(
    ("faults", "cause", "requests"),
    [
        ([{"status": 503}] * 99, "gave up after 20 tries: HTTP 503", 20),
        ([{"range": False, "cut": len(gz(RECORDS[:3]))}] * 99, "the reply ended at byte", 8),
        ([{"status": 500}] * 99, "gave up after 8 tries: HTTP 500", 8),
        ([{"cut": 100}, {"etag": '"new"'}], "changed while it was being read", 2),
        ([{"status": 404}], "HTTP 404", 1),
        ([{"status": 401}], "HTTP 401", 1),
    ],
)
def test_failures(faults, cause, requests, server, out):
    server.faults = faults
    with pytest.raises(warcfilter.FilesFailedError, match=rf"a\.warc\.gz: .*{cause}"):
        warcfilter.filter(f"{server.url}/a.warc.gz", out)
    assert (len(server.requests), tree(out)) == (requests, {})


def test_credentials_are_sent_but_never_shown(server, out):
    base = server.url.replace("://", "://me:s3cr%40t@")
    server.faults = [{"status": 403}]
    inputs = [f"{base}/a.warc.gz?signature=s3cr", f"{base}/missing.warc.gz?signature=s3cr"]
    errors = run("filter", *inputs, "-o", out, "-j", 1, status=1).stderr
    assert len(server.requests) == 2
    errors += run("filter", *inputs, "-o", out, status=1).stderr
    errors += run("filter", "--paths", f"{base}/no.paths", "--base", base, "-o", out, status=2).stderr
    errors += run("stats", f"{base}/nothing", status=2).stderr
    errors += run("filter", "s3://key:s3cr/et@bucket/a.warc.gz", "-o", out, status=2).stderr
    assert server.authorization == "Basic " + base64.b64encode(b"me:s3cr@t").decode()
    assert "s3cr" not in errors
    assert not any(b"s3cr" in data for data in tree(out).values())
    assert len(tree(out)) == 2


def test_a_named_url_is_resumed_unless_it_changed(server, out):
    url = f"{server.url}/a.warc.gz"
    warcfilter.filter(url, out)
    assert warcfilter.filter(url, out).skipped == 1
    write(server.root / "a.warc.gz", KEPT)
    with pytest.raises(warcfilter.UsageError, match="--overwrite"):
        warcfilter.filter(url, out)


def test_a_listing_as_common_crawl_publishes_it(server, out):
    names = [f"crawl-data/segments/{n}/warc/same.warc.gz" for n in range(3)]
    for name in names:
        write(server.root / name, RECORDS)
    (server.root / "warc.paths.gz").write_bytes(gzip.compress("\n".join(names).encode()))
    listing = {"paths": f"{server.url}/warc.paths.gz", "base": f"{server.url}/"}
    warcfilter.filter([], out, **listing)
    assert tree(out / "warc") == dict.fromkeys(names, gz(KEPT))
    server.requests.clear()
    assert warcfilter.filter([], out, **listing).skipped == 3
    assert server.requests == [("/warc.paths.gz", None)]


def test_a_folder_an_index_and_parquet_over_http(server, out):
    warcfilter.scan(f"{server.url}/", server.root / "out")
    pq.write_table(pa.table({"url": ["https://b.example/", "https://a.example/1"]}), server.root / "text.parquet")
    server.faults = [{"cut": 5}, {}, {"status": 503}, {}] * 3
    warcfilter.apply([f"{server.url}/text.parquet", f"{server.url}/*.gz"], out, index=f"{server.url}/out", jobs=1)
    assert pq.read_table(out / "text.parquet")["url"].to_pylist() == ["https://a.example/1"]
    assert (out / "a.warc.gz").read_bytes() == gz(KEPT)


def test_bytes_of_a_cut_chunked_reply_are_progress(server, out):
    server.faults = [{"chunked": True, "cut": 300}] * 30
    warcfilter.filter(f"{server.url}/a.warc.gz", out)
    assert (out / "warc/a.warc.gz").read_bytes() == gz(KEPT)
    assert server.requests[1][1] == "bytes=294-"


def test_lasting_403s_stop_the_whole_run(server, out):
    urls = [f"{server.url}/{write(server.root / f'{n}.warc.gz', KEPT).name}" for n in range(30)]
    server.faults = [{}, *[{"status": 403, "retry_after": 100}] * 999]
    with pytest.raises(warcfilter.FilesFailedError, match="probably blocked") as caught:
        warcfilter.scan(urls, out, jobs=1)
    assert (caught.value.summary.done, len(server.requests)) == (0, 8)


def test_the_waits_are_those_that_common_crawl_asks_for(monkeypatch):
    def waits(status):
        def fail():
            raise retries.TransientError("no", status)

        slept = []
        monkeypatch.setattr(time, "sleep", slept.append)
        with pytest.raises(warcfilter.WarcfilterError):
            retries.with_retries(fail, "a.example")
        return [before + last for before, last in zip(slept[::2], slept[1::2], strict=True)]

    assert min(waits(503) + waits(403) + waits(0)) >= 1
    assert sum(waits(403)) < 120 < 600 < sum(waits(503))


def test_processes_share_the_connections_of_a_machine(tmp_path):
    script = """import os, sys, time; from warcfilter.storage.retries import connection_to
with connection_to(sys.argv[1], 2):
    open(mark := f"{sys.argv[1]}/{os.getpid()}", "w").close(); time.sleep(0.5)
    print(len(os.listdir(sys.argv[1]))); os.remove(mark)"""
    processes = [subprocess.Popen([sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE) for _ in range(5)]
    assert max(int(process.communicate()[0]) for process in processes) == 2
