"""After a dataset has shipped: what changed, the list for others, and the replies in plain words."""

import json
import re
from html import unescape

import pyarrow.parquet as pq
import pytest

import warcfilter
from tests.builders import NOAI, SAMPLES, capture, jsonl, new_id, response, run, site_file, store_of, write
from tests.servers import http_server
from warcfilter.reports.reply import MOST_PAGES
from warcfilter.reports.wording import SIGNAL_WORDS
from warcfilter.signals import SIGNALS

HOSTS = ["steady", "newly", "relented", "forgotten", "refusing"]
HOSTILE = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    old = store_of(folder / "old", "relented.example", "forgotten.example", "refusing.example")
    store_of(
        folder / "new", "newly.example", "refusing.example", site_file("https://relented.example/robots.txt", days=0)
    )
    rows = [{"id": new_id(), "url": f"https://{host}.example/", "language": "en", "token_count": 10} for host in HOSTS]
    rows[2]["date"] = "2026-06-01"
    warcfilter.apply(jsonl(folder / "a.jsonl", *rows), folder / "released", sites=old)
    return folder


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    warcfilter.filter(SAMPLES / "warc", folder / "out")
    run("export", folder / "out", "-o", folder / "list.parquet")
    return folder


def text_of(index, path, **options):
    warcfilter.report(index, path, **options)
    page = path.read_text()
    assert not re.search(r"(?i)<script|<img|(src|href)=\"(?!data:)", page)
    return " ".join(unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]*>", "", page)).split())


def test_what_changed(shipped, tmp_path):
    command = [shipped / "released", "--sites", shipped / "new", "--changed"]
    run("query", *command, "--dropped", "-o", tmp_path / "takedown.parquet")
    [row] = pq.read_table(tmp_path / "takedown.parquet").to_pylist()
    assert (row["url_host_name"], row["was_dropped"], row["reason"]) == ("newly.example", False, "robots-txt")
    for forget, returned in {
        (): {},
        ("--forget", "sites"): {"relented.example": "opted back in", "forgotten.example": "taken back"},
    }.items():
        stats = json.loads(run("stats", *command, *forget, "--json").stdout)
        assert {row["host"]: row["change"] for row in stats["changes"]} == {"newly.example": "opted out"} | returned
        assert (stats["totals"]["dropped"], stats["totals"]["kept"]) == (1, len(returned))
    assert re.search(r"newly.example +opted out +kept +dropped \(robots-txt\)", run("stats", *command).stdout.decode())
    assert b"1" in run("query", *command, "--sql", "SELECT count(*) FROM documents WHERE dropped != was_dropped").stdout
    text = text_of(command[0], tmp_path / "r.html", sites=shipped / "new", changed=True)
    assert "1 that were kept would now be removed" in text
    assert "refusing.example" not in text
    assert "give --sites" in run("stats", command[0], "--changed", status=2).stderr


def test_changes_of_our_own_are_not_the_publishers(shipped, tmp_path):
    (deny := tmp_path / "deny.txt").write_text("steady.example")
    changes = warcfilter.query(shipped / "released", changed=True, policy="literal", deny=deny).read_all()
    assert changes["change"].to_pylist() == ["deny list", "policy", "policy", "policy"]


@pytest.mark.parametrize("other", ["a copy", "the filtered files", "the list"])
def test_no_capture_counts_twice(other, samples, out):
    if other == "the list":
        out = samples / "list.parquet"
    else:
        warcfilter.scan(SAMPLES / "warc" if other == "a copy" else samples / "out/warc", out)
    for command in (
        ["stats"],
        ["query"],
        ["report", "-o", samples / "r.html"],
        ["export", "-o", samples / "x.parquet"],
    ):
        assert "would count twice" in run(*command, samples / "out", out, status=2).stderr
    url = "news.example/politics/budget"
    assert len(warcfilter.explain(url, [samples / "out", out])) == len(warcfilter.explain(url, samples / "out"))


def test_other_captures_of_the_same_pages_add_up(tmp_path):
    for name in "ab":
        warcfilter.scan(
            write(tmp_path / f"{name}/x.warc", capture("https://a.example/", NOAI)), tmp_path / f"{name}-out"
        )
    assert warcfilter.export([tmp_path / "a-out", tmp_path / "b-out"], tmp_path / "list.parquet") == 2


def test_the_list_holds_the_dropped_rows_and_describes_itself(samples):
    table, columns = pq.read_table(path := samples / "list.parquet"), ["record_id", "url", "statements", "evidence"]
    dropped = warcfilter.query(samples / "out", dropped=True).read_all()
    assert table.select(columns).sort_by("record_id").equals(dropped.select(columns).sort_by("record_id"))
    assert (hosts := table["url_host_name_reversed"].to_pylist()) == sorted(hosts)
    footer = json.loads(stored := pq.read_metadata(path).metadata[b"warcfilter"])
    assert (footer["list_version"], footer["settings"]["policy"]["extends"]) == (1, "default")
    assert footer["scanned"]["counts"]["captures"] == warcfilter.stats(samples / "out").to_dict()["totals"]["captures"]
    assert str(SAMPLES.parent) not in f"{stored} {table.to_pylist()}"
    assert warcfilter.query(path, sql="SELECT count(*) AS n FROM captures").read_all()["n"].to_pylist() == [len(table)]


def test_a_list_cleans_as_its_index_does(samples, tmp_path):
    command = ["apply", SAMPLES / "text", "--index", samples / "list.parquet", "-o", tmp_path / "a"]
    assert "not known to be clean" in run(*command, "--unmatched", "fail", status=1).stderr
    assert "Found 10 of the list's 28 rows." in run(*command).stderr
    warcfilter.apply(SAMPLES / "text", tmp_path / "b", index=samples / "out")
    for path in (SAMPLES / "text").iterdir():
        assert (tmp_path / "a" / path.name).read_bytes() == (tmp_path / "b" / path.name).read_bytes()
    for index in (tmp_path / "a", samples / "list.parquet"):
        assert "is not known to be clean" in text_of(index, tmp_path / "r.html")
    assert b"not known to be clean" in run("explain", "no.example", "--index", samples / "list.parquet").stdout
    assert "exported list" in run("apply", SAMPLES / "warc", *command[2:5], tmp_path / "c", status=1).stderr


def test_rules_that_a_list_cannot_serve(samples, shipped, tmp_path):
    path = samples / "list.parquet"
    for rules in (["--policy", "strict"], ["--agent", "Googlebot"], ["--sites", shipped / "new"]):
        assert re.search("left out|never looked up", run("stats", path, *rules, status=2).stderr)
    literal = warcfilter.stats(samples / "out", policy="literal").to_dict()["totals"]["dropped"]
    assert warcfilter.export(path, tmp_path / "milder.parquet", policy="literal") == literal
    assert "needs an output folder" in run("compact", path, status=2).stderr
    assert "one part of an index" in run("stats", next((samples / "out/index").iterdir()), status=2).stderr


def test_a_list_of_a_newer_version_or_cut_short(samples, tmp_path):
    data, path = (samples / "list.parquet").read_bytes(), tmp_path / "list.parquet"
    path.write_bytes(data.replace(b'"list_version":1', b'"list_version":2'))
    assert "newer warcfilter" in run("stats", path, status=2).stderr
    path.write_bytes(data[:-100])
    assert f"cannot read the list {path}" in run("stats", path, status=1).stderr


def test_explain_fetches_little_of_a_list(tmp_path, out):
    (deny := tmp_path / "deny.txt").write_text("example")
    rows = ({"id": new_id(), "url": f"https://{n}.example/"} for n in range(100_000))
    warcfilter.scan(jsonl(tmp_path / "a.jsonl", *rows), out, deny=deny)
    warcfilter.export(out, path := tmp_path / "list.parquet")
    with http_server(tmp_path, has_listings=False) as server:
        assert warcfilter.explain("777.example", f"{server.url}/list.parquet?key=1")["dropped"].to_pylist() == [True]
    ranges = [list(map(int, asked[6:].split("-"))) for _, asked in server.requests]
    assert sum(last - first for first, last in ranges) < path.stat().st_size / 8


def test_the_report_opens_in_plain_words(shipped, samples, tmp_path):
    text = text_of(shipped / "released", path := tmp_path / "r.html", title=f"Corpus {HOSTILE}")
    for words in (
        "Corpus <script>",
        "5 documents in 1 file were examined",
        "3 documents (60.0%) were removed, with 60.0% of the tokens",
        "The policy: “default”",
        "headers and tags were not checked",
        "The loss by language",
    ):
        assert words in text
    assert re.search(r"was kept.*newly.example.*steady.example.*The opt-outs that were found", text)
    assert "would be removed" in text_of(samples / "out", path, policy="strict")
    for options in ({"annotate": True}, {}):
        command = warcfilter.apply if options else warcfilter.scan
        command(shipped / "a.jsonl", out := tmp_path / str(len(options)), sites=shipped / "old", **options)
        assert "(60.0%) would be removed" in text_of(out, path)
    assert set(SIGNALS) < set(SIGNAL_WORDS)


def test_the_reply_to_one_publisher(tmp_path, out):
    records = [response(f"https://www.mine.example/{n}") for n in range(MOST_PAGES + 10)]
    records += [response(f"https://mine.example/{HOSTILE}", headers=[f"X-Robots-Tag: noai, {HOSTILE}"])]
    warcfilter.filter(write(tmp_path / "secret.warc", [*records, response("https://notmine.example/", NOAI)]), out)
    text = text_of(out, tmp_path / "r.html", domains=["Mine.example"])
    for words in (
        "1 was removed, and 260 kept",
        "noai, <script>",
        "seen on 2026-05-18",
        "251 of the 261",
        "query INDEX",
    ):
        assert words in text
    assert not re.search("notmine|secret", text)
    assert "holds none of your pages" in text_of(out, tmp_path / "r.html", domains=["other.example"])


def test_a_reply_shows_nobody_elses_part_of_a_document(shipped, tmp_path, out):
    row = {"url": "https://refusing.example/page", "images": ["https://mine.example/a.jpg"]}
    warcfilter.scan(jsonl(tmp_path / "a.jsonl", row), out, sites=shipped / "new")
    text = text_of(out, tmp_path / "r.html", domains=["mine.example"])
    assert ("a.jpg" in text, "another address" in text, "refusing" in text) == (True, True, False)


def test_summaries_and_stats_count_alike(tmp_path, out):
    source = write(tmp_path / "a.warc", [response("https://a.example/", headers=["X-Robots-Tag: noai, noimageai"])])
    for shown in (run("scan", source, "-o", out).stderr, run("stats", out).stdout.decode()):
        assert re.search(r"signal +found +dropped.*\n.*noai.*\n *noimageai +1 +1\b", shown)


def test_a_report_claims_no_more_than_wat_files_show(tmp_path, out):
    warcfilter.scan(SAMPLES, out, wat=True)
    text = text_of(out, tmp_path / "r.html")
    assert re.search(
        "Really Simple Licensing ?checked in part.*IPTC data mining ?not checked.*C2PA[a-z ]*not checked", text
    )
