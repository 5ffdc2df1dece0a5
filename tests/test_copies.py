"""A copy under another site's address is judged by its original too."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import warcfilter
from tests.builders import NOAI, capture, jsonl, rows, run, store_of, write
from tests.test_changes import text_of
from warcfilter.copies import originals_of
from warcfilter.urls import parse_url

COPIES = {
    "https://i0.wp.com/no.example/a.jpg?resize=3%2C2&ssl=1": "https://no.example/a.jpg",
    "http://i2.wp.com/no.example/a.php?q=id%3D1&w=3": "http://no.example/a.php?id=1",
    "https://res.cloudinary.com/demo/image/fetch/w_3,h_2/f_auto/https://no.example/a.jpg": "https://no.example/a.jpg",
    "https://res.cloudinary.com/demo/image/fetch/https:/no.example/a.jpg": "https://no.example/a.jpg",
    "https://demo-res.cloudinary.com/image/fetch/s--x--/http%3A%2F%2Fno.example%2Fa%3Fb": "http://no.example/a?b",
    "https://images.weserv.nl/?w=3&url=ssl:no.example/a.jpg": "https://no.example/a.jpg",
    "https://wsrv.nl/?url=https%3A%2F%2Fno.example%2Fa%3Fb%3D1&w=3": "https://no.example/a?b=1",
    "https://wsrv.nl/?url=//no.example/a.jpg": "http://no.example/a.jpg",
    "https://web.archive.org/web/20240101000000/https://no.example/a?b=1": "https://no.example/a?b=1",
    "https://web.archive.org/web/2024im_/http://no.example:80/a.jpg": "http://no.example/a.jpg",
    "https://web.archive.org/web/2024/no.example": "http://no.example/",
    "https://no-example.translate.goog/a?b=1&_x_tr_sl=de&_x_tr_sch=http": "http://no.example/a?b=1",
    "https://no-example.cdn.ampproject.org/c/s/no.example/a?amp_js_v=0.1": "https://no.example/a",
    "https://no-example.cdn.ampproject.org/ii/w680/no.example/a.jpg": "http://no.example/a.jpg",
    "https://web.archive.org/web/2024/https://i0.wp.com/no.example/a.jpg": "http://no.example/a.jpg",
}
MENTIONS = [
    "https://search.example/?q=https://no.example/a",
    "https://social.example/share?url=https%3A%2F%2Fno.example%2Fa",
    "https://web.archive.org/web/*/https://no.example/a",
    "https://archive.org/search?query=https://no.example/a",
    "https://res.cloudinary.com/demo/image/upload/no.example/a.jpg",
    "https://s0.wp.com/no.example/a.js",
    "https://i0.wp.com/robots.txt",
    "https://i0.wp.com.example/no.example/a.jpg",
    "https://notwsrv.nl/?url=no.example/a.jpg",
    "https://cdn.ampproject.org/v0/amp-img.js",
    "https://translate.goog/",
]
URLS = [*COPIES, *MENTIONS]
EXPECTED = [True] * len(COPIES) + [False] * len(MENTIONS)


@pytest.fixture
def sites(tmp_path):
    return store_of(tmp_path / "sites", "no.example")


def test_addresses():
    hosts = {
        "https://a--b-co-uk.translate.goog/": "https://a-b.co.uk/",
        "https://1-en--us-example-com.translate.goog/?_x_tr_enc=1": "https://en-us.example.com/",
        "https://0-57hw060o-com.translate.goog/?_x_tr_enc=0": "https://xn--57hw060o.com/",
        "https://ple-com.translate.goog/?_x_tr_hp=exam": "https://example.com/",
    }
    for copy, original in (COPIES | hosts).items():
        assert str(list(originals_of(parse_url(copy)))[-1]) == original
    assert [url for url in MENTIONS if any(originals_of(parse_url(url)))] == []


def test_every_interface_follows_a_copy(sites, tmp_path, out):
    pages = write(tmp_path / "a.warc.gz", [record for url in URLS for record in capture(url)])
    warcfilter.filter(pages, out, sites=sites)
    warcfilter.scan(pages, tmp_path / "plain", sites=False)
    images = jsonl(
        tmp_path / "a.jsonl", *({"url": f"https://ok.example/{n}", "image_url": url} for n, url in enumerate(URLS))
    )
    warcfilter.apply(images, tmp_path / "clean", sites=sites)
    judge = warcfilter.load_judge(sites=sites)
    for verdicts in (
        [row["dropped"] for row in rows(out)],
        warcfilter.query(tmp_path / "plain", sites=sites).read_all()["dropped"].to_pylist(),
        warcfilter.query(out, sites=sites, forget=["sites"]).read_all()["dropped"].to_pylist(),
        warcfilter.query(tmp_path / "clean").read_all()["dropped"].to_pylist(),
        judge.documents(pa.table({"url": URLS}))["dropped"].to_pylist(),
        [judge.url(url).dropped for url in URLS],
        [judge.response(url).dropped for url in URLS],
    ):
        assert verdicts == EXPECTED
    assert warcfilter.verify(out, sites=sites).done == 1
    assert not len(warcfilter.query(out, policy="literal", dropped=True).read_all())
    assert not len(warcfilter.query(out, policy="literal", sites=sites, forget=["sites"], dropped=True).read_all())
    only_pages = warcfilter.load_judge(index=tmp_path / "clean", unmatched="keep")
    assert not only_pages.document(url="https://ok.example/0").dropped
    assert only_pages.document(url=["https://ok.example/new", URLS[0]]).dropped


def test_the_evidence_names_both_and_questions_find_the_copy(sites, tmp_path, out):
    copy, original = next(iter(COPIES.items()))
    warcfilter.scan(write(tmp_path / "a.warc", [record for url in URLS for record in capture(url)]), out, sites=sites)
    deciding = warcfilter.load_judge(sites=sites).url(copy).deciding
    assert (deciding.about, deciding.copy, deciding.basis) == (original, copy, "inferred")
    for _ in range(2):
        assert f"said of {original}, the original of {copy}" in run("explain", original, "--index", out).stdout.decode()
        assert len(warcfilter.query(out, domains=["no.example"]).read_all()) == len(COPIES)
        assert f"{len(COPIES)} would be removed" in text_of(out, tmp_path / "r.html", domains=["no.example"])
        warcfilter.compact(out)
    dataset = jsonl(tmp_path / "a.jsonl", {"url": copy})
    for source in (out, dataset):
        assert "https://no.example/robots.txt" in warcfilter.site_urls(source)


def test_a_deny_entry_and_the_originals_own_tag_reach_a_copy(tmp_path, out):
    (deny := tmp_path / "deny.txt").write_text("no.example")
    dataset = jsonl(tmp_path / "a.jsonl", *({"url": url} for url in URLS))
    summary = warcfilter.apply(dataset, tmp_path / "clean", deny=deny, policy="literal")
    assert (summary.counts.dropped, summary.unused_deny_entries) == (len(COPIES), 0)
    warcfilter.scan(write(tmp_path / "a.warc", capture("https://no.example/a?b=1", NOAI)), out)
    verdict = warcfilter.load_judge(index=out).url("https://web.archive.org/web/2024/https://no.example/a?b=1")
    assert (verdict.reason, verdict.deciding.basis) == ("noai", "inferred")


def test_real_samples(data):
    laion = pq.read_table(data / "datasets/laion-10000.parquet")["URL"].drop_null().to_pylist()
    with (data / "datasets/cc3m-validation-first-2000.tsv").open() as file:
        cc3m = [row[1] for row in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    assert [sum(any(originals_of(parse_url(url))) for url in urls) for urls in (laion, cc3m)] == [217, 11]
