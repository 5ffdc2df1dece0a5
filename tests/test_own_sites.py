"""Without a store, the site files that came with the inputs count."""

import gzip
import re
import shutil
import subprocess
import sys
from collections import Counter

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datatrove.pipeline.readers import WarcReader
from warcio.archiveiterator import ArchiveIterator

import warcfilter
from tests.builders import CRAWL, ROOT, capture, common_crawl, gz, record, response, rows, run, site_file, tree, write
from tests.servers import free_port, http_server, is_listening, wait_for
from warcfilter.datatrove import OptOutWarcReader
from warcfilter.filtering import captures as filtering
from warcfilter.sites import preview

A, B = "https://a.example/", "https://b.example/"
REFUSAL = "User-agent: GPTBot\nDisallow: /\n"
ROBOTS = site_file(f"{A}robots.txt", REFUSAL)


@pytest.fixture
def readings(monkeypatch):
    """How often each file is opened."""
    opened, original = Counter(), filtering.open_source
    for module in (filtering, preview):
        monkeypatch.setattr(
            module, "open_source", lambda source, *more: opened.update([source.name]) or original(source, *more)
        )
    return opened


def dropped(out):
    return [row["url"] for row in rows(out) if row["dropped"]]


def test_each_page_is_judged_by_its_own_segment(tmp_path, out, readings):
    common_crawl(tmp_path)
    segments = tmp_path / f"crawl-data/{CRAWL}/segments"
    warcfilter.filter(segments / "0/warc", out, jobs=1)
    assert dropped(out) == ["https://0.example/0", "https://0.example/1"]
    summary = warcfilter.filter([segments / "0/warc", segments / "1/warc"], out, jobs=1)
    assert (summary.done, summary.skipped, summary.notes, set(readings.values())) == (2, 2, [], {1})
    assert dropped(out)[2:] == ["https://1.example/0", "https://1.example/1"]
    assert [each.url for each, verdict in warcfilter.captures(segments / "*/warc") if verdict.dropped] == dropped(out)
    for _ in range(2):
        assert warcfilter.verify(out, [segments / "0/warc", segments / "1/warc"]).counts.dropped == 4
        warcfilter.report(out, tmp_path / "report.html")
        assert "4 of /robots.txt" in (tmp_path / "report.html").read_text()
        warcfilter.compact(out)
    assert warcfilter.filter(shutil.copytree(segments / "0", tmp_path / "moved") / "warc", out).skipped == 2
    assert warcfilter.scan(segments / "0/warc", tmp_path / "none", sites=False).counts.dropped == 0


def test_site_files_that_arrive_later_redo_only_what_they_change(tmp_path, out):
    pages = [write(tmp_path / f"warc/{n}.warc", capture(url)) for n, url in enumerate((A, B))]
    errors = run("filter", *pages, "-o", out).stderr
    assert errors.index("warcfilter sites build --crawl") < errors.index("Files:") < errors.index("no site files")
    write(tmp_path / "robotstxt/0.warc", [site_file("https://c.example/robots.txt")])
    assert warcfilter.filter(pages, out).done == 0
    write(tmp_path / "robotstxt/1.warc", [ROBOTS])
    assert (warcfilter.filter(pages, out).done, dropped(out)) == (1, [A])
    shutil.rmtree(tmp_path / "robotstxt")
    assert (warcfilter.filter(pages, out).skipped, dropped(out)) == (2, [A])


def test_a_damaged_site_file_stops_the_run(tmp_path, out):
    pages = write(tmp_path / "warc/a.warc", capture(A))
    write(tmp_path / "robotstxt/a.warc", [ROBOTS[:-20]])
    errors = run("filter", pages, "-o", out, status=1).stderr
    assert ("robotstxt/a.warc" in errors, "--no-sites" in errors, tree(out)) == (True, True, {})


LAYOUTS = {
    "before": [[ROBOTS, response(A), response(B)]],
    "after": [[response(A), response(B), ROBOTS]],
    "in a later file": [[response(A), response(B)], [ROBOTS]],
    "in an earlier file": [[ROBOTS], [response(A), response(B)]],
    "redirected": [
        [site_file(f"{B}r.txt", REFUSAL), response(A), site_file(f"{A}robots.txt", "", 301, f"{B}r.txt"), response(B)]
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_site_files_among_the_pages(layout, tmp_path, out, readings):
    inputs = [write(tmp_path / f"in/{n}.warc.gz", records) for n, records in enumerate(LAYOUTS[layout])]
    summary = warcfilter.filter(inputs, out, jobs=1)
    assert (dropped(out), summary.done, summary.counts.dropped, max(readings.values())) == ([A], len(inputs), 1, 2)
    assert (warcfilter.filter(inputs, out).skipped, warcfilter.verify(out, inputs).counts.dropped) == (len(inputs), 1)
    more = write(tmp_path / "more.warc.gz", [site_file("https://c.example/robots.txt"), response(f"{A}2")])
    summary = warcfilter.filter([*inputs, more], out)
    assert (summary.done, summary.skipped, dropped(out)) == (1, len(inputs), [A, f"{A}2"])
    assert warcfilter.scan(inputs, tmp_path / "scanned", jobs=2).counts.dropped == 1
    assert [each.url for each, verdict in warcfilter.captures(inputs) if verdict.dropped] == [A]
    pytest.importorskip("magic", exc_type=ImportError)
    stock, ours = (
        {doc.metadata["url"] for doc in kind(str(tmp_path / "in")).run()} for kind in (WarcReader, OptOutWarcReader)
    )
    assert stock - ours == {A}


def test_the_command_finds_them_in_a_later_input(tmp_path, out):
    inputs = [
        write(tmp_path / "1.warc", [response(A)]),
        write(tmp_path / "2.warc", [site_file(f"{A}robots.txt", REFUSAL)]),
    ]
    run("filter", *inputs, "-o", out, "-j", 1)
    assert dropped(out) == [A]


@pytest.mark.parametrize("first", ["a page", "a site file"])
def test_common_crawls_files_are_told_apart_by_more_than_their_first_capture(first, tmp_path, out, monkeypatch):
    info = record("warcinfo", None, f"isPartOf: {CRAWL}\r\n".encode())
    odd = [response(B), site_file(f"{B}robots.txt", REFUSAL)][:: 1 if first == "a page" else -1]
    write(tmp_path / "in/pages.warc", [info, *odd, response(A), *(response(f"{B}{n}") for n in range(200))])
    others = (site_file(f"https://{n}.example/robots.txt") for n in range(40))
    write(tmp_path / "in/robots.warc", [info, response("https://c.example/"), *others, ROBOTS])
    previewed, original = [], preview.read_capture
    monkeypatch.setattr(preview, "read_capture", lambda each: previewed.append(each) or original(each))
    warcfilter.filter(tmp_path / "in", out, jobs=1)
    assert (dropped(out), len(previewed)) == ([A], 32 + 42)


def test_a_pipe_with_site_files_stops(tmp_path, out):
    data = gz([ROBOTS, response(A)])
    for target in ("-", out):
        done = run("filter", "-", "-o", target, input=data, status=1)
        assert ("--sites STORE" in done.stderr, "--no-sites" in done.stderr, done.stdout) == (True, True, b"")
    assert run("filter", "-", "-o", "-", "--no-sites", input=data).stdout == data
    assert run("filter", write(tmp_path / "a.warc", [response(A), ROBOTS]), "-o", "-").stdout == ROBOTS


def test_a_shard_honours_the_site_files_in_the_inputs_of_others(tmp_path, out):
    inputs = [write(tmp_path / f"{n}.warc", records) for n, records in enumerate(LAYOUTS["in a later file"])]
    assert (warcfilter.filter(inputs, out, shard=(0, 2)).done, dropped(out)) == (1, [A])


@pytest.mark.parametrize("compacted", [False, True])
def test_an_added_input_tells_of_earlier_ones_that_its_site_files_refuse(compacted, tmp_path, out):
    pages, others = write(tmp_path / "pages.warc", [response(A)]), write(tmp_path / "others.warc", [response(B)])
    warcfilter.filter([pages, others], out)
    if compacted:
        warcfilter.compact(out)
    for _ in range(2):
        error = run("filter", write(tmp_path / "robots.warc", [ROBOTS]), "-o", out, status=1).stderr
        assert ("pages.warc: site files that refuse" in error, "others.warc" in error) == (True, False)
    assert b"no site files" in run("stats", out).stdout
    warcfilter.filter(pages, out)
    assert (dropped(out), warcfilter.verify(out).unfinished) == ([A], [])


def test_a_compacted_crawl_is_finished_under_another_base(host, tmp_path, out):
    warcfilter.filter([], out, crawl=CRAWL, base=host.url)
    warcfilter.compact(out)
    assert warcfilter.filter([], out, crawl=CRAWL, base=host.root).done == 0


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_real_wget_output(tmp_path, out):
    (tmp_path / "www").mkdir()
    pages = {"index.html": '<a href="open.html"></a><a href="private.html"></a>', "open.html": "", "private.html": "x"}
    for name, text in (pages | {"robots.txt": "User-agent: GPTBot\nDisallow: /private"}).items():
        (tmp_path / "www" / name).write_text(text)
    server = subprocess.Popen(
        [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(port := free_port())], cwd=tmp_path / "www"
    )
    try:
        wait_for(lambda: is_listening(port))
        subprocess.run(
            f"wget -qr --no-proxy --warc-file=site http://127.0.0.1:{port}/".split(), cwd=tmp_path, check=True
        )
    finally:
        server.kill()
        server.wait()
    assert "were not checked" not in run("filter", tmp_path / "site.warc.gz", "-o", out).stderr
    assert dropped(out) == [f"http://127.0.0.1:{port}/private.html"]
    run("verify", out, tmp_path / "site.warc.gz")


def test_a_real_robotstxt_file(data, tmp_path, out):
    (tmp_path / "robotstxt").mkdir()
    robots = shutil.copy(data / "real-robotstxt-2025-51.warc.gz", tmp_path / "robotstxt")
    origins = {each.address.origin for each, _ in warcfilter.captures(robots, sites=False)}
    pages = write(tmp_path / "warc/a.warc.gz", [response(f"{origin}/page") for origin in sorted(origins)])
    warcfilter.build_sites(robots, tmp_path / "sites")
    counts = warcfilter.filter(pages, out).counts
    assert counts == warcfilter.scan(pages, tmp_path / "by-store", sites=tmp_path / "sites").counts
    assert counts.dropped > 20 and counts.robots_txt["blocked"] > 10


@pytest.fixture
def host(tmp_path):
    listings = common_crawl(tmp_path / "www", segments=4)
    with http_server(tmp_path / "www", has_listings=False) as server:
        server.listings, server.flags = listings, ["--crawl", CRAWL, "--base", server.url]
        yield server


def fetched(server, part):
    return [path[1:] for path, _ in server.requests if f"/{part}/" in path]


def test_a_first_try_from_a_crawls_name(host, out):
    errors = run("filter", *host.flags, "--limit", 2, "-o", out).stderr
    assert errors.startswith("This will download 2 WARC file(s), about ")
    assert (sorted(fetched(host, "robotstxt")), list(tree(out / "warc"))) == (
        host.listings["robotstxt"][:2],
        host.listings["warc"][:2],
    )
    assert dropped(out) == ["https://0.example/0", "https://0.example/1"]
    run("verify", out, *host.flags, "--limit", 2)
    assert run("verify", out, *host.flags, status=1).stdout.decode().split() == host.listings["warc"][2:]
    host.requests.clear()
    assert "2 done, 2 already" in run("filter", *host.flags, "--limit", 4, "-o", out).stderr
    assert sorted(fetched(host, "robotstxt")) == host.listings["robotstxt"][2:4]


def test_shards_on_other_machines_fetch_each_segment_once(host, tmp_path, out, monkeypatch):
    for number in range(4):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"machine-{number}"))
        warcfilter.scan([], out, crawl=CRAWL.lower(), base=host.url, shard=(number, 4), jobs=1)
    assert (sorted(fetched(host, "robotstxt")), len(dropped(out))) == (host.listings["robotstxt"], 8)


def test_only_a_crawl_fetches_site_files_unasked(host, tmp_path, out):
    assert f"--crawl {CRAWL}" in run("scan", f"{host.url}/{host.listings['warc'][0]}", "-o", out).stderr
    assert fetched(host, "robotstxt") == []
    assert "Files: 3 done" in run("sites", "build", *host.flags, "--limit", 3, "-o", tmp_path / "sites").stderr


def test_wrong_crawls(host, out):
    for arguments, advice in (
        (["--crawl", "CC-MAIN-2099-01", "--base", host.url], "there is no crawl CC-MAIN-2099-01"),
        (["--crawl", "latest", "--base", host.url], "names such as CC-MAIN-"),
        ([f"{host.url}/crawl-data/{CRAWL}/warc.paths.gz"], "--paths and --base"),
        ([CRAWL], f"--crawl {CRAWL}"),
    ):
        assert advice in run("filter", *arguments, "-o", out, status=2).stderr
    (host.root / f"crawl-data/{CRAWL}/robotstxt.paths.gz").unlink()
    assert "--no-sites" in run("filter", *host.flags, "-o", out, status=2).stderr


def test_the_documented_join_with_the_columnar_index(host, tmp_path, out, monkeypatch):
    warcfilter.scan([], out, crawl=CRAWL, base=host.url)
    columnar = []
    for name in host.listings["warc"]:
        with open(host.root / name, "rb") as file:
            for found in (records := ArchiveIterator(file)):
                place = {"warc_filename": name, "warc_record_offset": records.get_record_offset()}
                columnar += [place | {"url": found.rec_headers["WARC-Target-URI"], "content_languages": "eng"}] * (
                    found.rec_type == "response"
                )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cc-index").mkdir()
    pq.write_table(pa.Table.from_pylist(columnar), "cc-index/0.parquet")
    [sql] = re.findall(r"(?s)```sql\n(.*?)```", (ROOT / "docs/whole-crawl.md").read_text())
    assert sorted(row[0] for row in duckdb.sql(sql).fetchall()) == dropped(out)


def joined_crawl(pages, order):
    info = record("warcinfo", None, f"isPartOf: {CRAWL}\r\n".encode())
    files = {
        "r": [info, *(site_file(f"https://{n}.example/robots.txt", REFUSAL) for n in range(pages // 2))],
        "p": [info, *(response(f"https://{n % (pages // 2)}.example/{n}") for n in range(pages))],
    }
    return [each for kind in order for each in files[kind]]


@pytest.mark.parametrize(("pages", "order"), [(80, "rp"), (4, "rp"), (4, "pr")])
def test_files_of_common_crawl_that_were_joined_keep_their_robots_txt(pages, order, tmp_path, out):
    assert warcfilter.filter(write(tmp_path / "both.warc.gz", joined_crawl(pages, order)), out).counts.dropped == pages


@pytest.mark.parametrize("pages", [40, 80])
def test_joined_files_whose_robots_txt_comes_too_late_fail(pages, tmp_path, out):
    both = write(tmp_path / "both.warc.gz", joined_crawl(pages, "pr"))
    assert "--sites STORE --forget sites" in run("filter", both, "-o", out, status=1).stderr
    piped = run("filter", "-", "-o", "-", input=gz(joined_crawl(pages, "rp")), status=1)
    assert ("joins files" in piped.stderr, b"example/1\r" in gzip.decompress(piped.stdout)) == (True, False)
    warcfilter.build_sites(both, tmp_path / "sites")
    assert warcfilter.filter(both, out, sites=tmp_path / "sites", forget=["sites"]).counts.dropped == pages


def test_a_late_refusal_reaches_the_index_though_the_policy_ignores_it(tmp_path, out):
    pages = write(tmp_path / "segment/warc/a.warc.gz", [response(A)])
    warcfilter.scan(pages, out, policy="literal")
    write(tmp_path / "segment/robotstxt/1.warc.gz", [ROBOTS])
    with pytest.raises(warcfilter.FilesFailedError, match="1 unfinished"):
        warcfilter.verify(out)
    assert [warcfilter.scan(pages, out, policy="literal").done for _ in range(2)] == [1, 0]
    assert warcfilter.query(out, policy="default").read_all()["reason"].to_pylist() == ["robots-txt"]


@pytest.mark.parametrize("compacted", [False, True])
def test_overwriting_keeps_what_removed_site_files_said(compacted, tmp_path, out):
    pages = write(tmp_path / "segment/warc/a.warc.gz", [response(A), response(B)])
    files = write(tmp_path / "segment/robotstxt/1.warc.gz", [ROBOTS])
    warcfilter.filter(pages, out)
    if compacted:
        warcfilter.compact(out)
    files.unlink()
    warcfilter.filter(pages, out, policy="strict", overwrite=True)
    assert dropped(out) == [A]
    warcfilter.filter(pages, out, forget=["sites"], overwrite=True)
    assert dropped(out) == []


def test_an_index_still_tells_of_a_store_that_only_its_earlier_inputs_were_judged_by(tmp_path, out):
    inputs = [write(tmp_path / f"{name}.warc", capture(f"https://{name}.example/")) for name in "ab"]
    warcfilter.build_sites(write(tmp_path / "robots.warc", [ROBOTS]), tmp_path / "sites")
    warcfilter.filter(inputs[0], out, sites=tmp_path / "sites")
    warcfilter.filter(inputs, out, overwrite=True)
    assert warcfilter.filter(inputs, out).skipped == 2
    with pytest.raises(warcfilter.UsageError, match="never looked up ourbot"):
        warcfilter.query(out, agents=["OurBot"])
