import gzip
import json
import os
import pty
import random
import subprocess
import termios

import duckdb
import pyarrow.parquet as pq
import pytest
from fastwarc.warc import ArchiveIterator

import warcfilter
from tests.builders import (
    COMMAND,
    FETCHED,
    NOAI,
    capture,
    gz,
    http,
    read_back,
    record,
    response,
    rows,
    run,
    tree,
    warcinfo,
    write,
)

A, B, C = (f"https://{name}.example/page" for name in "abc")


@pytest.mark.parametrize("name", ["a.warc.gz", "a.warc"])
def test_kept_records_are_the_original_bytes(name, tmp_path, out):
    before, refused, after = [warcinfo(), *capture(A)], capture(B, NOAI), capture(C)
    warc = write(tmp_path / name, before + refused + after)
    summary = warcfilter.filter(warc, out)
    kept = (out / "warc" / name).read_bytes()
    assert kept == write(tmp_path / "expected" / name, before + after).read_bytes()
    assert (summary.counts.kept, summary.counts.reasons, summary.counts.records_dropped) == (
        2,
        {"noai": 1},
        3,
    )
    for row in rows(out):
        stored = warc.read_bytes()[row["warc_record_offset"] :][: row["warc_record_length"]]
        assert read_back(stored) == [("response", row["url"])]
        if not row["dropped"]:
            assert kept[row["output_record_offset"] :][: row["output_record_length"]] == stored


def test_a_row_and_its_receipt(tmp_path, out):
    block = http("<p>secret text", ["X-Robots-Tag: noml"], 404, "Text/HTML; charset=utf-8")
    fields = {"id": "<urn:uuid:1>", "Payload_Digest": "sha1:" + "00" * 20}
    warcfilter.scan(
        write(tmp_path / "a.warc.gz", [record("response", "<https://WWW.A.example:8/é>", block, **fields)]),
        out,
    )
    [row] = rows(out)
    expected = {
        "record_id": "<urn:uuid:1>",
        "url": "https://WWW.A.example:8/é",
        "url_host_name": "www.a.example",
        "fetch_time": FETCHED,
        "fetch_status": 404,
        "content_mime_type": "text/html",
        "content_digest": "A" * 32,
        "warc_filename": "a.warc.gz",
        "dropped": True,
        "reason": "noml",
        "robots_txt": "unchecked",
    }
    assert {name: row[name] for name in expected} == expected
    assert "secret" not in str(row)
    assert os.listdir(out) == ["index"]
    [part] = (out / "index").iterdir()
    receipt = json.loads(pq.read_metadata(part).metadata[b"warcfilter"])
    assert (receipt["format_version"], receipt["settings"]["policy"]["extends"]) == (4, "default")
    assert duckdb.sql(f"SELECT signals FROM '{out}/index/*.parquet'").fetchall() == [(["noml"],)]


def test_names_from_folders_and_globs(tmp_path):
    for name in ("warc/x.warc.gz", "robotstxt/x.warc.gz", "Y [1].WARC"):
        write(tmp_path / "in" / name, capture(A))
    (tmp_path / "in/notes.txt").write_text("not an input")
    run("filter", tmp_path / "in", "-o", tmp_path / "in/out", "-j", 2)
    assert "3 already finished" in run("filter", tmp_path / "in", "-o", tmp_path / "in/out").stderr
    assert list(tree(tmp_path / "in/out/warc")) == ["Y [1].WARC", "robotstxt/x.warc.gz", "warc/x.warc.gz"]
    run("filter", tmp_path / "in/*/*.gz", tmp_path / "in/Y [1].WARC", "-o", tmp_path / "globbed")
    assert tree(tmp_path / "globbed/warc") == tree(tmp_path / "in/out/warc")
    clash = run("filter", tmp_path / "in/warc", tmp_path / "in/robotstxt", "-o", tmp_path / "clash", status=2)
    assert "both be named x.warc.gz" in clash.stderr
    assert not (tmp_path / "clash").exists()


@pytest.mark.parametrize("arguments", [["missing.warc.gz"], ["*.nothing"], [], [".", "--policy", "lax"]])
def test_wrong_calls(arguments, tmp_path):
    assert run("filter", *arguments, "-o", "out", cwd=tmp_path, status=2).stderr.startswith("Error: ")


def test_the_summary_and_a_bar_only_on_a_terminal(tmp_path, out):
    warc = write(tmp_path / "a.warc.gz", capture(A) + capture(B, NOAI))
    done = run("filter", warc, "-o", out)
    assert done.stdout == b""
    assert "2 read, 1 kept, 1 dropped" in done.stderr
    assert "no site files; --sites STORE" in done.stderr
    assert "B/s" not in done.stderr
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    subprocess.run([*COMMAND, "scan", warc, "-o", tmp_path / "other"], stderr=theirs, check=True)
    assert b"B/s" in os.read(ours, 10_000)


def test_iterating_captures(tmp_path):
    warc = tmp_path / "a.warc.gz"
    warc.write_bytes(gz(capture(A) + capture(B, NOAI) + capture(C))[:-200])
    stream = warcfilter.captures(warc)
    first, verdict = next(stream)
    assert (first.url, first.status, first.headers, verdict.dropped) == (
        A,
        200,
        {"content-type": ("text/html",)},
        False,
    )
    assert first.body.startswith(b"<!doctype html>")
    assert next(stream)[1].reason == "noai"
    with pytest.raises(warcfilter.WarcfilterError, match=r"a\.warc\.gz: at offset"):
        list(stream)


def test_common_crawl_files_come_out_identical(data, out):
    warcfilter.filter(data / "common-crawl", out)
    inputs = {name: content for name, content in tree(data / "common-crawl").items() if ".warc.w" not in name}
    assert tree(out / "warc") == inputs
    for row in rows(out):
        stored = inputs[row["warc_filename"]][row["warc_record_offset"] :][: row["warc_record_length"]]
        if not row["warc_filename"].endswith("lz4"):
            inflated = gzip.decompress(stored) if stored[0] == 0x1F else stored
            assert read_back(inflated) == [("response", row["url"])]
            assert row["record_id"].encode() in inflated


def test_real_pages(data, out):
    warcfilter.filter(data / "real-pages.warc.gz", out)
    expected = dict(line.split("\t") for line in (data / "real-pages.dropped.tsv").read_text().splitlines()[1:])
    training = {"noai", "noimageai", "noml", "tdmrep"}
    dropped = {r["url"]: " ".join(s for s in r["signals"] if s in training) for r in rows(out) if r["dropped"]}
    # The list is older than the rule for `<meta name="amazonbot" content="noarchive">`, which one more page has.
    assert dropped == expected | {"https://www.site336.example/articles/336.html": ""}
    with open(out / "warc/real-pages.warc.gz", "rb") as file:
        assert sum(1 for _ in ArchiveIterator(file)) == len(read_back(out / "warc/real-pages.warc.gz")) == 1 + 3 * 495


@pytest.mark.parametrize("command", [warcfilter.filter, warcfilter.scan])
@pytest.mark.parametrize("order", [1, -1])
def test_one_input_cannot_go_in_under_two_names(command, order, tmp_path, out):
    write(tmp_path / "segment/warc/a.warc.gz", capture("https://a.example/"))
    (tmp_path / "link").symlink_to(tmp_path / "segment")
    first, second = [tmp_path / "segment/warc", tmp_path / "link"][::order]
    command(first, out)
    with pytest.raises(warcfilter.UsageError, match="already holds"):
        command(second, out)
    write(tmp_path / "other/more/a.warc.gz", capture("https://b.example/"))
    assert command(tmp_path / "other", out).done == 1


def test_captures_before_damage_are_all_given(tmp_path):
    noise = random.Random(1).randbytes(50_000)  # Enough for full reads, which are judged in batches.
    records = [response(f"https://a.example/{n}", noise.hex()) for n in range(70)]
    (tmp_path / "a.warc.gz").write_bytes(gz(records[:10]) + b"junk" + gz(records[10:]))
    seen = []
    with pytest.raises(warcfilter.WarcfilterError, match="junk"):
        seen.extend(warcfilter.captures(tmp_path / "a.warc.gz"))
    assert len(seen) == 9  # The last waits for its metadata.
