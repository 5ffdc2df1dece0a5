"""Indexes and site stores that released versions wrote from the samples. They must open whole, for ever."""

import json
import os
import shutil

import pyarrow as pa
import pytest

import warcfilter
from tests.builders import ROOT, SAMPLES, run, site_file, tree, write
from warcfilter.upgrades import RowUpgrade

STORED = ROOT / "tests/stored"
INDEXES = sorted(path.parent for path in STORED.glob("*/out"))
STORES = sorted(path.parent for path in STORED.glob("*/sites"))


def expected(folder):
    return [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("folder", INDEXES, ids=lambda folder: folder.name)
@pytest.mark.parametrize("rules", [{}, {"agents": ["GPTBot"]}])
def test_the_index(folder, rules, tmp_path):
    """It has a compacted part, and one that was added afterwards."""
    index, rows = shutil.copytree(folder / "out", tmp_path / "out"), expected(folder)
    for _ in range(2):
        found = warcfilter.query(index, columns=list(rows[0]), **rules).read_all().to_pylist()
        assert sorted(found, key=lambda row: row["url"]) == rows
        assert all(
            warcfilter.explain(row["url"], index, **rules)["reason"].to_pylist() == [row["reason"]] for row in rows
        )
        assert warcfilter.verify(index, jobs=1).counts.captures == len(rows)
        warcfilter.compact(index)
    (tmp_path / "ids.jsonl").write_text("".join(json.dumps({"id": row["record_id"]}) + "\n" for row in rows))
    summary = warcfilter.apply(tmp_path / "ids.jsonl", tmp_path / "clean", index=index, **rules)
    assert summary.counts.dropped == sum(row["dropped"] for row in rows)


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.name)
def test_the_site_store(folder, tmp_path):
    """As it is, and once it has been added to."""
    index = folder if folder in INDEXES else INDEXES[0]
    store, rows = shutil.copytree(folder / "sites", tmp_path / "sites"), expected(index)
    more = write(tmp_path / "more.warc", [site_file("https://new.example/robots.txt", "User-agent: *\nDisallow: /")])
    for is_added in (False, True):
        found = warcfilter.query(index / "out", columns=list(rows[0]), sites=store).read_all().to_pylist()
        assert sorted(found, key=lambda row: row["url"]) == rows
        assert warcfilter.judge("https://new.example/", sites=store).dropped == is_added
        warcfilter.build_sites(more, store)
    assert {"robots-txt", "usage-token", "tdmrep", "ai-txt", "learners", "rsl"} <= {row["reason"] for row in rows}


@pytest.mark.parametrize("release", ["release-0.3.0", "release-0.4.0"])
def test_the_apply_folder_and_the_list(release, tmp_path):
    folder = shutil.copytree(STORED / release, tmp_path / "stored")
    dropped = [row for row in expected(folder) if row["dropped"]]
    listed = warcfilter.query(folder / "list.parquet", columns=list(dropped[0])).read_all().to_pylist()
    assert sorted(listed, key=lambda row: row["url"]) == dropped
    assert all(warcfilter.explain(row["url"], folder / "list.parquet")["dropped"][0].as_py() for row in dropped)
    totals = warcfilter.stats(folder / "clean", sums=["token_count"]).to_dict()["totals"]
    again = warcfilter.apply(SAMPLES / "fineweb", tmp_path / "again", index=folder / "list.parquet", unmatched="keep")
    assert totals["dropped"] == warcfilter.verify(folder / "clean").counts.dropped == again.counts.dropped
    assert totals["dropped"] == sum("00001" in row["warc_filename"] for row in dropped)
    assert 0 < totals["dropped_token_count"] < totals["token_count"]


def test_the_takedown_list_of_0_4(tmp_path):
    """It was exported from the `apply` folder, with busy.example on a deny list."""
    takedown = STORED / "release-0.4.0/takedown.parquet"
    assert warcfilter.query(takedown).read_all()["url"].to_pylist() == ["https://busy.example/"]
    assert warcfilter.apply(STORED / "release-0.4.0/clean", tmp_path / "again", index=takedown).counts.dropped == 1


def test_what_format_2_added_to_the_store():
    """Beside the samples, it holds `User-agent: Foo, GPTBot` with `Disallow: /item-N/` for each N below 1,000."""
    judge = warcfilter.load_judge(sites=STORED / "format-2/sites")
    assert [n for n in range(1100) if judge.url(f"https://huge.example/item-{n}/").dropped] == list(range(1000))


def test_the_same_input_in_a_newer_format_makes_another_store(tmp_path, out):
    store = shutil.copytree(STORED / "format-1/sites", tmp_path / "sites")
    warcfilter.scan(SAMPLES / "warc", out, sites=store, jobs=1)
    assert warcfilter.build_sites(SAMPLES / "robotstxt", store).done == 1
    with pytest.raises(warcfilter.UsageError, match="another site store"):
        warcfilter.scan(SAMPLES / "warc", out, sites=store, jobs=1)


def test_an_older_index_is_judged_by_todays_catalogue_as_far_as_it_can_be():
    index = STORED / "release-0.2.0/out"
    assert warcfilter.explain("toys.example/kites", index, policy="default")["dropped"].to_pylist() == [True]
    with pytest.raises(warcfilter.UsageError, match="never looked up claude-web"):
        warcfilter.stats(index, agents=["Claude-Web"])


def test_an_output_of_apply_in_format_1(tmp_path):
    clean = shutil.copytree(STORED / "release-0.2.0/clean", tmp_path / "clean")
    summary = warcfilter.verify(clean)
    assert (summary.done, summary.counts.dropped) == (2, 18)
    with pytest.raises(warcfilter.UsageError, match="kept no index"):
        warcfilter.stats(clean)
    inputs, rules = [SAMPLES / "text", *SAMPLES.glob("warc/*01.warc.gz")], {"index": tmp_path / "new"}
    warcfilter.scan(SAMPLES / "warc", tmp_path / "new")
    with pytest.raises(warcfilter.UsageError, match="older detectors"):
        warcfilter.apply(inputs, clean, **rules)
    assert warcfilter.apply(inputs, clean, overwrite=True, **rules).done == warcfilter.verify(clean).done == 2


def test_older_results_say_so_and_are_redone_by_overwrite(tmp_path):
    out = shutil.copytree(STORED / "release-0.2.0/out", tmp_path / "out")
    assert "older detectors" in run("stats", out).stderr
    assert "older detectors" in run("filter", SAMPLES / "warc", "-o", out, status=2).stderr
    assert warcfilter.filter(SAMPLES / "warc", out, overwrite=True).done == 3
    assert "older" not in run("stats", out).stderr


def test_a_store_without_text_stays_older_until_its_inputs_are_read_again(tmp_path):
    store = shutil.copytree(STORED / "release-0.2.0/sites", tmp_path / "sites")
    more = write(tmp_path / "more.warc", [site_file("https://new.example/robots.txt")])
    for inputs, is_older in (([], True), (more, True), (SAMPLES / "robotstxt", False)):
        assert any("Older rules" in note for note in warcfilter.build_sites(inputs, store).notes) == is_older
    assert b"memory://" not in (store / "sites.sqlite").read_bytes()


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.name)
def test_a_build_without_inputs_gives_an_earlier_store_its_table(folder, tmp_path, caplog):
    store, rows = (
        shutil.copytree(folder / "sites", tmp_path / "sites"),
        expected(folder if folder in INDEXES else INDEXES[0]),
    )
    urls = {"url": [row["url"] for row in rows]}
    before = warcfilter.load_judge(sites=store).documents(urls)
    assert (tree(store), "`warcfilter sites build -o" in caplog.text) == (tree(folder / "sites"), True)
    caplog.clear()
    warcfilter.build_sites([], store)
    assert (warcfilter.load_judge(sites=store).documents(urls), caplog.text) == (before, "")
    assert before["dropped"].to_pylist().count(True) > 5


def test_reading_or_a_refused_call_changes_nothing_in_an_earlier_folder(tmp_path):
    folder = shutil.copytree(STORED / "release-0.3.0", tmp_path / "stored")
    clean, rules = folder / "clean", {"sites": folder / "sites"}
    warcfilter.verify(clean)
    warcfilter.report(clean, tmp_path / "report.html", **rules)
    warcfilter.apply(clean, tmp_path / "next", index=clean, unmatched="keep")
    with pytest.raises(warcfilter.UsageError, match="older detectors"):
        warcfilter.apply(SAMPLES / "fineweb", clean, **rules)
    assert sorted(os.listdir(folder)) == sorted(os.listdir(STORED / "release-0.3.0"))
    assert tree(folder) == tree(STORED / "release-0.3.0")
    warcfilter.apply(SAMPLES / "fineweb", clean, overwrite=True, **rules)
    assert (os.listdir(clean), warcfilter.verify(clean).done) == (["000_00000.parquet"], 1)


def test_format_2_tells_by_the_host_which_url_a_statement_is_about():
    image = "https://b.example/x.png"
    said = [{"signal": "robots-txt", "evidence": {"url": "https://b.example/robots.txt"}}, {"signal": "noai"}]
    rows = {"url": ["a.example/"] * 2, "other_urls": [[image], None], "evidence": [json.dumps(said)] * 2}
    upgraded = RowUpgrade(b'{"format_version": 2}', ["evidence"])(pa.record_batch(rows))
    subjects = [[each.get("about") for each in json.loads(text)] for text in upgraded["evidence"].to_pylist()]
    assert subjects == [[image, "https://a.example/"], [None, None]]
