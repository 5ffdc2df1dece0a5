"""Evidence only adds up: one more store, deny list or index never brings a row back by itself."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import warcfilter
from sample_warcs.wat import write_wat
from tests.builders import (
    FETCHED,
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
KEY = "<urn:uuid:0c7e1f0a-52f4-4f6b-8a53-7d3c1b9e2a10>"
RESERVATION = '[{"location": "/", "tdm-reservation": 1}]'


def changes(index, **rules):
    return warcfilter.query(index, changed=True, **rules).read_all()["change"].to_pylist()


def robots(text, days, status=200):
    return site_file(f"{A}robots.txt", text, status, days=days)


def kept_urls(path):
    return [json.loads(line)["url"] for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("old", "new", "has_ended"),
    [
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
def test_a_refusal_ends_only_inside_one_store(old, new, has_ended, tmp_path, out):
    pages = write(tmp_path / "a.warc", [response(A)])
    old, new = [robots(*each) for each in old], [robots(*each) for each in new]
    warcfilter.scan(pages, out, sites=store_of(tmp_path / "old", *old))
    whole = store_of(tmp_path / "whole", *old, *new)
    assert changes(out, sites=store_of(tmp_path / "new", *new)) == changes(out, sites=whole) == []
    assert changes(out, sites=whole, forget=["sites"]) == ["opted back in"] * has_ended
    assert warcfilter.scan(pages, tmp_path / "merged", sites=whole).counts.kept == has_ended
    with_own_files = write(tmp_path / "b.warc", [response(A), *old])
    assert warcfilter.scan(with_own_files, tmp_path / "own", sites=whole).counts.dropped == 1


@pytest.mark.parametrize(
    ("answer", "change"),
    [
        (site_file(f"{B}.well-known/tdmrep.json", status=404), "opted back in"),
        (site_file("http://www.b.example/.well-known/tdmrep.json", "[]"), "opted back in"),
        (site_file(f"{B}.well-known/tdmrep.json", status=403), "taken back"),
        (site_file(f"{B}robots.txt", CONSENT), "taken back"),
        (site_file(f"{A}.well-known/tdmrep.json", status=404), "taken back"),
    ],
    ids=["gone", "a twin's", "blocked", "another file", "the page's site"],
)
def test_only_a_real_answer_for_the_file_that_refused_is_an_opt_in(answer, change, tmp_path, out):
    old = store_of(tmp_path / "old", site_file(f"{B}.well-known/tdmrep.json", RESERVATION))
    warcfilter.scan(jsonl(tmp_path / "d.jsonl", {"url": A, "image_url": f"{B}x.png"}), out, sites=old)
    assert changes(out, sites=store_of(tmp_path / "new", answer), forget=["sites"]) == [change]


def test_a_store_adds_to_the_site_files_of_the_inputs_unless_they_are_forgotten(tmp_path):
    pages = write(tmp_path / "a.warc", [response(A), response(B), robots(REFUSAL, -1)])
    sites = store_of(tmp_path / "sites", "b.example")
    assert warcfilter.scan(pages, tmp_path / "both", sites=sites).counts.dropped == 2
    assert warcfilter.scan(pages, tmp_path / "one", sites=sites, forget=["sites"]).counts.dropped == 1


def test_a_licence_in_a_later_store_is_read_for_an_earlier_robots_txt(tmp_path, out):
    licence = '<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license>{}</license></content></rsl>'
    old = store_of(tmp_path / "old", robots("License: /l.xml", -1))
    warcfilter.scan(write(tmp_path / "a.warc", [response(A)]), out, sites=old, policy="strict")
    prohibition = '<prohibits type="usage">ai-train</prohibits>'
    for name, terms, reason, afresh in (("free", "", "unread-terms", None), ("not", prohibition, "rsl", "rsl")):
        files = [robots("License: /l.xml", -1), site_file(f"{A}l.xml", licence.format(terms))]
        new, whole = store_of(tmp_path / name, files[1]), store_of(tmp_path / f"{name}-whole", *files)
        assert warcfilter.query(out, sites=new).read_all()["reason"].to_pylist() == [reason]
        assert warcfilter.query(out, sites=whole, forget=["sites"]).read_all()["reason"].to_pylist() == [afresh]
        pages = write(tmp_path / f"{name}-pages.warc", [response(A), files[0]])
        assert next(warcfilter.captures(pages, sites=new, policy="strict"))[1].reason == afresh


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


@pytest.mark.parametrize(
    ("row", "is_dropped"),
    [
        ({"id": KEY, "url": A}, False),
        ({"url": A, "date": "2026-05-18T12:00:00Z"}, False),
        ({"url": A, "date": "2026-06-01"}, True),
        ({"url": A}, True),
        ({"id": KEY, "url": f"{A}elsewhere"}, True),
        ({"id": KEY, "url": A, "image_url": f"{A}x.png"}, True),
    ],
)
def test_a_pages_permission_speaks_only_for_that_capture(row, is_dropped, tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", [response(A, headers=["tdm-reservation: 0"], id=KEY)]), out)
    sites = store_of(tmp_path / "sites", site_file(f"{A}.well-known/tdmrep.json", RESERVATION))
    data = jsonl(tmp_path / "d.jsonl", row)
    assert warcfilter.apply(data, tmp_path / "at-once", index=out, sites=sites).counts.dropped == is_dropped
    warcfilter.apply(data, tmp_path / "first", index=out)
    assert changes(tmp_path / "first", sites=sites) == ["opted out"] * is_dropped


@pytest.mark.parametrize("status", [200, 301, 404, 503])
def test_a_url_match_to_an_error_page_vouches_for_nothing(status, tmp_path, out):
    pages = [record("response", A, http(status=status), id=KEY), record("response", B, http(NOAI, status=status))]
    warcfilter.scan(write(tmp_path / "a.warc", pages), out)
    warcfilter.export(out, tmp_path / "list.parquet")
    judge = warcfilter.load_judge(index=out, unmatched="keep")
    assert (judge.document(url=A).unmatched, judge.document(KEY, A).unmatched) == (status != 200, False)
    for verdict in (judge.document(url=B), warcfilter.load_judge(index=tmp_path / "list.parquet").document(url=B)):
        assert (verdict.reason, verdict.unmatched) == ("noai", status != 200)


@pytest.mark.parametrize("has_own_sites", [False, True])
def test_an_agent_that_was_never_looked_up_needs_the_same_site_files(has_own_sites, tmp_path, out):
    pages = write(tmp_path / "segment/warc/a.warc", [response(A)])
    files = write(tmp_path / "files/old.warc", [robots("User-agent: OurBot\nDisallow: /", -1)])
    more = write(tmp_path / "more.warc", [site_file(f"{B}robots.txt"), robots(CONSENT, 9)])
    for name, inputs in {"old": [files], "other": [more], "grown": [files, more]}.items():
        warcfilter.build_sites(inputs, tmp_path / name)
    if has_own_sites:
        files.parent.rename(tmp_path / "segment/robotstxt")
    warcfilter.scan(pages, out, sites=None if has_own_sites else tmp_path / "old")
    for name in ("old", "grown"):
        assert changes(out, agents=["OurBot"], sites=tmp_path / name) == ["opted out"]
    with pytest.raises(warcfilter.UsageError, match=r"never looked up ourbot.*--forget sites"):
        changes(out, agents=["OurBot"], sites=tmp_path / "other")
    assert changes(out, agents=["OurBot"], sites=tmp_path / "other", forget=["sites"]) == []


def test_a_list_counts_beside_the_index_of_a_warc_file(tmp_path, out):
    pages = write(tmp_path / "a.warc.gz", [*capture(A), *capture(B)])
    warcfilter.scan(pages, out)
    warcfilter.export(out, tmp_path / "takedown.parquet", sites=store_of(tmp_path / "s", "a.example"), changed=True)
    warcfilter.apply(pages, tmp_path / "clean", index=[tmp_path / "takedown.parquet", out])
    assert {url for _, url in read_back(tmp_path / "clean/a.warc.gz")} == {B}


@pytest.mark.parametrize("target_days", [-900, 900], ids=["an older copy", "a copy from after the page"])
@pytest.mark.parametrize("policy", ["literal", "default"])
def test_a_redirect_to_a_file_that_failed_ends_no_refusal(target_days, policy, tmp_path):
    target = "https://www.a.example/robots.txt"
    files = [robots(REFUSAL.replace("GPTBot", "CCBot"), -40), site_file(target, CONSENT, days=min(target_days, 90))]
    files += [site_file(f"{A}robots.txt", "", 301, target, days=-10), site_file(target, status=503, days=-10)]
    assert warcfilter.judge(A, fetch_time=FETCHED, sites=store_of(tmp_path / "s", *files), policy=policy).dropped
    answered = store_of(tmp_path / "answered", *files, site_file(target, CONSENT, days=-9))
    assert not warcfilter.judge(A, fetch_time=FETCHED, sites=answered, policy=policy).dropped


@pytest.mark.parametrize("order", [["by id", "by url"], ["by url", "by id"]])
def test_an_index_dates_a_row_for_all_the_others(order, tmp_path):
    store = store_of(tmp_path / "sites", site_file(f"{A}.well-known/tdmrep.json", RESERVATION))
    warcfilter.scan(write(tmp_path / "a.warc", [response(A, headers=["tdm-reservation: 0"])]), tmp_path / "by url")
    warcfilter.scan(write(tmp_path / "b.warc", [response(f"{B}old", id=KEY)]), tmp_path / "by id")
    judge = warcfilter.load_judge(sites=store, index=[tmp_path / name for name in order])
    assert not judge.document(KEY, A).dropped


@pytest.mark.parametrize("urls", [[A, B], [B, A]])
def test_rows_that_share_an_id_go_by_their_urls(urls, tmp_path):
    rows = [{"id": "doc-0123456789abcdef-x", "url": url} for url in urls]
    warcfilter.scan(jsonl(tmp_path / "d.jsonl", *rows), tmp_path / "index", sites=store_of(tmp_path / "s", "a.example"))
    judge = warcfilter.load_judge(index=tmp_path / "index")
    assert [judge.document(**row).dropped for row in rows] == [url == A for url in urls]


def test_a_row_without_a_scheme_has_the_permission_of_its_capture(tmp_path):
    store = store_of(tmp_path / "sites", site_file(f"{A}.well-known/tdmrep.json", RESERVATION))
    warcfilter.scan(write(tmp_path / "a.warc", [response(A, id=KEY, headers=["tdm-reservation: 0"])]), tmp_path / "i")
    assert not warcfilter.load_judge(sites=store, index=tmp_path / "i").document(KEY, "a.example/").dropped


@pytest.mark.parametrize("url", ["https:///a.example/x", "https://", "http://:80/", "https://me@/"])
def test_a_url_without_a_host_is_unmatched(url, tmp_path):
    judge = warcfilter.load_judge(sites=store_of(tmp_path / "sites", "a.example"), unmatched="drop")
    assert judge.documents({"url": [url, B] * 10})["dropped"].to_pylist() == [True, False] * 10
    assert judge.document(url=url).dropped


def test_a_key_counts_in_any_spelling_on_any_line(tmp_path):
    data = jsonl(tmp_path / "d.jsonl", {"url": B}, {"url": B, "Image_URL": A}, {"uRl": A, "score": float("nan")})
    assert warcfilter.apply(data, tmp_path / "out", sites=store_of(tmp_path / "s", "a.example")).counts.dropped == 2


def test_a_list_with_broken_text_is_still_judged(tmp_path):
    broken = pa.array([b"https://a.example/\xff"], pa.binary()).view(pa.string())
    table = pa.table({"url": [B], "images": pa.ListArray.from_arrays([0, 1], broken)})
    assert warcfilter.load_judge(sites=store_of(tmp_path / "s", "a.example")).documents(table)["dropped"][0].as_py()


def test_overwriting_keeps_the_account_of_the_site_files(tmp_path):
    pages, store = write(tmp_path / "a.warc", [response(A)]), store_of(tmp_path / "sites", "a.example")
    warcfilter.filter(pages, tmp_path / "out", sites=store)
    summary = warcfilter.filter(pages, tmp_path / "out", overwrite=True)
    assert (summary.counts.dropped, "still stands" in str(summary.notes)) == (1, True)
    with pytest.raises(warcfilter.UsageError, match="never looked up foobot"):
        warcfilter.query(tmp_path / "out", agents=["FooBot"])
