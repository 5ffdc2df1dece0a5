"""Evidence only adds up: one more store, deny list or index never brings a row back by itself."""

import json

import pyarrow.parquet as pq
import pytest

import warcfilter
from sample_warcs.wat import write_wat
from tests.builders import (
    NOAI,
    ROOT,
    capture,
    http,
    jsonl,
    read_back,
    record,
    response,
    run,
    site_file,
    store_of,
    write,
)
from warcfilter.agents import TRAINING

A, B = "https://a.example/", "https://b.example/"
REFUSAL, CONSENT = "User-agent: GPTBot\nDisallow: /\n", "User-agent: *\nAllow: /\n"


def robots(text, days, status=200):
    return site_file(f"{A}robots.txt", text, status, days=days)


def kept_urls(path):
    return [json.loads(line)["url"] for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("old", "new", "is_lifted"),
    [
        ([(REFUSAL, -9)], [], False),
        ([(REFUSAL, -9)], [(CONSENT, -5)], True),
        ([(REFUSAL, -9)], [("", -5, 404)], True),
        ([(REFUSAL, -9)], [("", -5, 403)], False),
        ([(REFUSAL, -9)], [("<html>", -5)], False),
        ([(REFUSAL, -9)], [(CONSENT, -20)], False),
        ([(REFUSAL, -9)], [(CONSENT, 5)], False),
        ([(REFUSAL, -9), (REFUSAL, 9)], [(CONSENT, -5)], False),
        ([(CONSENT, -9), (REFUSAL, 3)], [(CONSENT, 5)], True),
        ([(REFUSAL, 3)], [(CONSENT, 5)], False),
        ([("".join(f"User-agent: {n}\nDisallow: /\n" for n in sorted(TRAINING)), -9)], [("", -5)], True),
    ],
)
def test_an_index_and_a_store_judge_as_one_store_does(old, new, is_lifted, tmp_path, out):
    pages = write(tmp_path / "a.warc", [response(A)])
    old, new = [robots(*each) for each in old], [robots(*each) for each in new]
    warcfilter.scan(pages, out, sites=store_of(tmp_path / "old", *old))
    changes = warcfilter.query(out, sites=store_of(tmp_path / "new", "b.example", *new), changed=True).read_all()
    assert changes["change"].to_pylist() == ["opted back in"] * is_lifted
    merged = warcfilter.scan(pages, tmp_path / "merged", sites=store_of(tmp_path / "both", *old, *new))
    assert merged.counts.kept == is_lifted


def test_a_store_adds_to_the_site_files_of_the_inputs_unless_they_are_forgotten(tmp_path):
    pages = write(tmp_path / "a.warc", [response(A), response(B), robots(REFUSAL, -1)])
    sites = store_of(tmp_path / "sites", "b.example")
    assert warcfilter.scan(pages, tmp_path / "both", sites=sites).counts.dropped == 2
    assert warcfilter.scan(pages, tmp_path / "one", sites=sites, forget=["sites"]).counts.dropped == 1


def test_a_licence_in_a_later_store_is_read_for_an_earlier_robots_txt(tmp_path, out):
    licence = '<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license>{}</license></content></rsl>'
    old = store_of(tmp_path / "old", robots("License: /l.xml", -1))
    warcfilter.scan(write(tmp_path / "a.warc", [response(A)]), out, sites=old, policy="strict")
    for name, terms, reason in (("free", "", None), ("not", '<prohibits type="usage">ai-train</prohibits>', "rsl")):
        new = store_of(tmp_path / name, site_file(f"{A}l.xml", licence.format(terms)))
        assert warcfilter.query(out, sites=new).read_all()["reason"].to_pylist() == [reason]


def test_only_forgetting_takes_a_deny_entry_back(tmp_path, out):
    data = jsonl(tmp_path / "d.jsonl", {"url": A}, {"url": B})
    for host in "ab":
        (tmp_path / host).write_text(f"{host}.example")
    warcfilter.scan(data, out, deny=tmp_path / "a")
    warcfilter.apply(data, tmp_path / "added", index=out, deny=tmp_path / "b")
    assert kept_urls(tmp_path / "added/d.jsonl") == []
    done = run("apply", data, "--index", out, "--deny", tmp_path / "b", "--forget", "deny", "-o", tmp_path / "back")
    assert ("Returned: 1 " in done.stderr, kept_urls(tmp_path / "back/d.jsonl")) == (True, [A])


def test_an_index_of_0_3_keeps_its_refusals_beside_a_store_that_lacks_their_sites(tmp_path):
    index = ROOT / "tests/stored/release-0.3.0/out"
    assert not len(warcfilter.query(index, sites=store_of(tmp_path / "s", "z.example"), changed=True).read_all())


@pytest.mark.parametrize("choice", ["keep", "drop"])
def test_an_unmatched_row_vouches_for_nothing_and_is_on_no_list(choice, tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", [response(A, NOAI), response(f"{A}x.png")]), tmp_path / "index")
    data = jsonl(tmp_path / "d.jsonl", {"url": A}, {"url": B, "image_url": f"{A}x.png"})
    warcfilter.apply(data, out, index=tmp_path / "index", unmatched=choice)
    assert warcfilter.query(out, signals=["unmatched"]).read_all()["url"].to_pylist() == [B]
    with pytest.raises(warcfilter.FilesFailedError, match="1 of 2 rows are unmatched"):
        warcfilter.apply(data, tmp_path / "again", index=out)
    warcfilter.export(out, tmp_path / "list.parquet")
    assert pq.read_table(tmp_path / "list.parquet")["url"].to_pylist() == [A]


def test_each_publisher_is_shown_their_own_words(tmp_path, out):
    image = record("response", f"{B}x.png", http(b"\x89PNG", ["X-Robots-Tag: noai, theirs"], 200, "image/png"))
    warcfilter.scan(write(tmp_path / "a.warc", [response(A), image]), tmp_path / "index")
    warcfilter.apply(jsonl(tmp_path / "d.jsonl", {"url": A, "image_url": f"{B}x.png"}), out, index=tmp_path / "index")
    for host in "ab":
        warcfilter.report(out, tmp_path / "r.html", domains=[f"{host}.example"])
        assert ("noai, theirs" in (tmp_path / "r.html").read_text()) == (host == "b")


@pytest.mark.parametrize("pattern", ["train/00000.jsonl.gz/{}", "shard-0000-row-{}-of-the-first-run", "{:020}"])
def test_an_id_that_returns_for_another_page_does_not_outweigh_the_url(pattern, tmp_path, out):
    def dataset(name, *urls):
        return jsonl(tmp_path / name, *({"id": pattern.format(n), "url": url} for n, url in enumerate(urls)))

    warcfilter.scan(dataset("1.jsonl", A, B), tmp_path / "index", sites=store_of(tmp_path / "s", "a.example"))
    warcfilter.apply(dataset("2.jsonl", B, A), out, index=tmp_path / "index")
    assert kept_urls(out / "2.jsonl") == [B]


@pytest.mark.parametrize("date", [None, "9999-12-31T00:00:00Z", "1970-01-01T00:00:00Z"])
def test_a_missing_or_placeholder_date_means_any_time_everywhere(date, tmp_path):
    sites = store_of(tmp_path / "s", robots(CONSENT, -99), robots(REFUSAL, -9), robots(CONSENT, -5))
    judge = warcfilter.load_judge(sites=sites)
    assert judge.response(A, fetch_time=date).dropped and judge.document(url=A, date=date).dropped
    inputs = write(tmp_path / "a.warc", [response(A, Date=date)]), jsonl(tmp_path / "d.jsonl", {"url": A, "date": date})
    assert [warcfilter.scan(each, tmp_path / each.suffix[1:], sites=sites).counts.dropped for each in inputs] == [1, 1]


def test_a_run_has_one_policy(tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", [response(A, headers=["X-Robots-Tag: noindex"])]), tmp_path / "a")
    warcfilter.scan(write(tmp_path / "b.warc", [response(B)]), tmp_path / "b", policy="strict")
    data, indexes = jsonl(tmp_path / "d.jsonl", {"url": A}), [tmp_path / "a", tmp_path / "b"]
    with pytest.raises(warcfilter.UsageError, match="--policy"):
        warcfilter.apply(data, out, index=indexes)
    assert warcfilter.apply(data, out, index=indexes, policy="strict").counts.dropped == 1


def test_apply_honours_what_a_wat_record_says(tmp_path, out):
    write_wat(write(tmp_path / "a.warc.gz", [response(A, NOAI), response(B)]), tmp_path / "a.warc.wat.gz")
    warcfilter.apply(tmp_path / "a.warc.wat.gz", out, sites=store_of(tmp_path / "s", "c.example"))
    assert [url for kind, url in read_back(out / "a.warc.wat.gz") if kind == "metadata"] == [B]


def test_a_list_gives_no_figure_for_a_policy_that_it_cannot_tell(tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", [response(A, NOAI)]), out)
    warcfilter.export(out, tmp_path / "list.parquet")
    shown = run("stats", tmp_path / "list.parquet", "--by", "domain").stdout.decode()
    assert ("under default" in shown, "under strict" in shown) == (True, False)


@pytest.mark.parametrize("url", ["a.example/1", "//a.example/1", "<https://a.example/1>", " https://a.example/1"])
def test_a_stored_row_is_judged_again_however_its_dataset_spelt_the_url(url, tmp_path, out):
    (data := tmp_path / "a.jsonl").write_text(json.dumps({"url": url}))
    warcfilter.apply(data, out, sites=store_of(tmp_path / "old", robots(CONSENT, -9)))
    new = store_of(tmp_path / "new", robots(REFUSAL, -5), site_file("http://a.example/robots.txt", CONSENT))
    assert warcfilter.query(out, sites=new, changed=True).read_all()["change"].to_pylist() == ["opted out"]
    assert not warcfilter.load_judge(index=out).document(url=url).unmatched
    assert f"{A}robots.txt" in run("sites", "urls", out).stdout.decode()


def test_an_older_copy_alone_lifts_nothing(tmp_path, out):
    """The page precedes every capture, so the older copy would have been in force, had the first store held it."""
    for name, text, days in (("first", "User-agent: *\nDisallow: /", 20), ("older", "User-agent: *\nAllow: /", 10)):
        file = site_file("https://a.example/robots.txt", text, days=days)
        warcfilter.build_sites(write(tmp_path / f"{name}.warc", [file]), tmp_path / name)
    pages = write(tmp_path / "a.warc", capture("https://a.example/page"))
    assert warcfilter.scan(pages, out, sites=tmp_path / "first", policy="literal").counts.dropped == 1
    assert warcfilter.query(out, sites=tmp_path / "older", changed=True).read_all().num_rows == 0
