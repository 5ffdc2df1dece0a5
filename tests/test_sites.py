import gzip
import json
import random
import shutil
import sqlite3
import subprocess
import threading
import time
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest

import warcfilter
from tests.builders import (
    COMMAND,
    FETCHED,
    PRESETS,
    capture,
    case_block,
    http,
    jsonl,
    load_cases,
    record,
    rows,
    run,
    site_file,
    write,
    wrong_cases,
)

CASES = load_cases(
    "sites.jsonl", "more-sites.jsonl", "rsl-sites.jsonl", "missed-sites.jsonl", "lookalike-sites.jsonl", "notices.jsonl"
)
REFUSAL = "# Keep out\nUser-agent: GPTBot\nDisallow: /private # ours\n"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "sites"


def build(store, *records):
    return warcfilter.build_sites(write(store.parent / f"{time.time_ns()}.warc.gz", records), store)


@pytest.mark.parametrize("preset", PRESETS)
def test_cases(preset, tmp_path, out, store):
    files = [site_file(**file) for case in CASES for file in case["files"]]
    random.Random(preset).shuffle(files)  # Redirects are resolved across files, in any order.
    for number in range(3):
        write(tmp_path / f"robotstxt/{number}.warc.gz", files[number::3])
    warcfilter.build_sites(tmp_path / "robotstxt", store, jobs=2)
    pages = write(tmp_path / "a.warc.gz", [r for case in CASES for r in capture(case["url"], block=case_block(case))])
    warcfilter.scan(pages, out, policy=preset, sites=store)
    assert wrong_cases(CASES, rows(out), preset) == {}


def test_evidence_and_added_agents(store):
    build(store, site_file("https://a.example/robots.txt", REFUSAL + "User-agent: AcmeBot\nDisallow: /"))
    statement = warcfilter.judge("https://a.example/private", sites=store).deciding
    evidence = statement.evidence
    assert (statement.agents, evidence.url, evidence.line) == (("gptbot",), "https://a.example/robots.txt", 3)
    assert (evidence.text, (FETCHED - evidence.captured).days) == ("Disallow: /private", 1)
    assert not warcfilter.judge("https://a.example/", sites=store).dropped
    assert warcfilter.judge("https://a.example/", sites=store, agents=["acmebot"]).dropped


def test_the_inputs_that_an_interrupted_build_of_format_3_expected_stay_missing(tmp_path, store):
    build(store, site_file("https://a.example/robots.txt", REFUSAL))
    more = write(tmp_path / "more.warc.gz", [site_file("https://b.example/robots.txt", REFUSAL)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warcfilter.sites.builder.merge", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            warcfilter.build_sites(more, store)
    staging = sqlite3.connect(store / "staging-0-of-1.sqlite")
    staging.execute("PRAGMA user_version = 3")
    staging.close()
    build(store, site_file("https://c.example/robots.txt", REFUSAL))
    with pytest.raises(warcfilter.UsageError, match=r"still lacks 1 input.*more\.warc"):
        warcfilter.load_judge(sites=store)
    warcfilter.build_sites(more, store)
    assert warcfilter.judge("https://b.example/private", sites=store).dropped


def test_a_table_is_judged_as_apply_judges_it(tmp_path, store):
    import duckdb
    import polars

    build(store, site_file("https://a.example/robots.txt", REFUSAL))
    urls = ["https://a.example/private/1", "https://a.example/open", "https://b.example/"]
    table, judge = pa.table({"URL": urls, "link": urls[::-1]}), warcfilter.load_judge(sites=store)
    kept = {"dropped": False, "reason": None, "signals": []}
    expected = [{"dropped": True, "reason": "robots-txt", "signals": ["robots-txt"]}, kept, kept]
    frame = table.to_pandas().assign(odd=[object(), 1, "a"])
    for given in (table, table.to_batches()[0], table.to_reader(), table.to_pydict(), polars.from_arrow(table), frame):
        assert judge.documents(given).select(list(kept)).to_pylist() == expected
    categories = polars.from_arrow(table).cast(polars.Categorical)
    for given in (categories, duckdb.from_arrow(table), {"url": urls, "odd": [object(), 1, "a"]}):
        assert judge.documents(given).select(list(kept)).to_pylist() == expected
    with pytest.raises(warcfilter.UsageError, match="this list cannot be made an Arrow table"):
        judge.documents(table.to_pylist())
    assert judge.documents(table, url_column="link").select(list(kept)).to_pylist() == expected[::-1]
    assert judge.documents(table[:0]).select(list(kept)).to_pydict() == {"dropped": [], "reason": [], "signals": []}
    with pytest.raises(warcfilter.UsageError, match="no column 'when'"):
        judge.documents(table, date_column="when")
    with pytest.raises(warcfilter.WarcfilterError, match="unmatched"):
        judge.documents(pa.table({"url": [urls[0], None]}))


def test_coverage(tmp_path, out, store):
    statuses = {"found": 200, "absent": 404, "blocked": 403, "failing": 500, "www.borrowed": 200}
    build(store, *(site_file(f"https://{host}.example/robots.txt", status=code) for host, code in statuses.items()))
    states = ["absent", "blocked", "borrowed", "failing", "found", "uncaptured"]
    pages = write(tmp_path / "a.warc.gz", [r for state in states for r in capture(f"https://{state}.example/")])
    done = run("filter", pages, "-o", out, "--sites", store)
    assert [row["robots_txt"] for row in rows(out)] == states
    assert "3 cleared and 3 unchecked\nUnchecked: 1 blocked, 1 no answer, 1 never asked" in done.stderr
    assert "not checked" not in done.stderr


def test_a_later_crawl_is_added_and_changes_the_settings(tmp_path, out, store):
    for crawl, text, days in (("old", "", -1), ("new", REFUSAL, 300)):
        write(tmp_path / crawl / "same-name.warc.gz", [site_file("https://a.example/robots.txt", text, days=days)])
    pages = write(tmp_path / "a.warc.gz", capture("https://a.example/private"))
    warcfilter.build_sites(tmp_path / "old", store)
    assert warcfilter.scan(pages, out, sites=store).counts.dropped == 0
    summary = warcfilter.build_sites([tmp_path / "old", tmp_path / "new"], store)
    assert (summary.done, summary.skipped) == (1, 1)
    with pytest.raises(warcfilter.UsageError, match="site store"):
        warcfilter.scan(pages, out, sites=store)
    assert warcfilter.scan(pages, out, sites=store, overwrite=True).counts.dropped == 1


def test_each_distinct_body_is_stored_once(store):
    for _ in range(2):
        build(store, *(site_file(f"https://{n}.example/robots.txt", REFUSAL) for n in range(50)))
    counts = "SELECT (SELECT count(*) FROM captures), (SELECT count(*) FROM bodies)"
    assert sqlite3.connect(store / "sites.sqlite").execute(counts).fetchone() == (50, 1)


def test_a_killed_build_is_refused_until_it_is_finished(tmp_path, store):
    for number in range(6):
        records = [site_file(f"https://{number}-{n}.example/robots.txt", f"{REFUSAL}#{n}") for n in range(8000)]
        write(tmp_path / f"in/{number}.warc", records)
    process = subprocess.Popen([*COMMAND, "sites", "build", tmp_path / "in", "-o", store, "-j", "1"])
    while sum(path.stat().st_size for path in store.glob("staging*.sqlite")) < 1_000_000:
        time.sleep(0.005)
    time.sleep(0.1)
    process.kill()
    process.wait()
    with pytest.raises(warcfilter.UsageError, match="unfinished"):
        warcfilter.load_judge(sites=store)
    assert warcfilter.build_sites(tmp_path / "in", store).skipped > 0
    assert warcfilter.load_judge(sites=store).settings.sites.captures == {"/robots.txt": 48000}
    assert sorted(path.suffix for path in store.iterdir()) == [".sqlite", ".table"]


def test_odd_site_files_never_stop_a_build(store):
    rules = "User-agent: *\nDisallow: /\n"
    refusing = {
        "huge": http(rules + "Allow: /x\n" * 7_000_000),
        "late": http("# padding\n" * 60_000 + rules),
        "wide": http(rules.encode("utf-16")),
        "compressed": http(gzip.compress(rules.encode()), ["Content-Encoding: gzip"]),
    }
    silent = [
        http(random.Random(1).randbytes(100_000)),
        http("[" * 100_000),
        http('[{"location": "\\ud800", "tdm-reservation": [1], "tdm-policy": "\\ud800"}, ' + "9" * 5000 + "]"),
        http('[{"location": "/\\ud800", "tdm-reservation": 1, "tdm-policy": "\\ud800"}]'),
        http(b"\x1f\x8b\x08\0junk", ["Content-Encoding: gzip"]),
        http(headers=["Location: http://[bad"], status=301),
        b"",
    ]
    build(
        store,
        *(record("response", f"https://{host}.example/robots.txt", block) for host, block in refusing.items()),
        *(
            record("response", f"https://{n}.example{path}", block)
            for n, block in enumerate(silent)
            for path in ("/robots.txt", "/.well-known/tdmrep.json")
        ),
        record(
            "revisit",
            "https://again.example/robots.txt",
            http(),
            Refers_To_Target_URI="https://late.example/robots.txt",
        ),
    )
    judge = warcfilter.load_judge(sites=store)
    assert all(judge.url(f"https://{host}.example/a").dropped for host in [*refusing, "again"])
    assert not any(judge.url(f"https://{n}.example/a").dropped for n in range(len(silent)))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda store: (store / "sites.sqlite").rename(store / "notes.txt"), "not a site store"),
        (lambda store: (store / "sites.sqlite").write_text("junk" * 100), "not a site store"),
        (lambda store: sqlite3.connect(store / "sites.sqlite").execute("PRAGMA application_id = 7"), "another program"),
        (lambda store: sqlite3.connect(store / "sites.sqlite").execute("PRAGMA user_version = 99"), "newer warcfilter"),
    ],
)
def test_a_wrong_store(harm, message, store):
    build(store, site_file("https://a.example/robots.txt"))
    harm(store)
    with pytest.raises(warcfilter.UsageError, match=message):
        warcfilter.load_judge(sites=store)
    if store.exists():
        with pytest.raises(warcfilter.UsageError, match=message):
            build(store, site_file("https://a.example/robots.txt"))


def test_site_urls_are_listed_once(tmp_path, out):
    urls = [
        "https://a.example/1",
        "https://u:p@A.example:443/2",
        "http://a.example:81/",
        "dns:a.example",
        "http://a b/",
    ]
    warcfilter.scan(write(tmp_path / "a.warc.gz", [r for url in urls for r in capture(url)]), out)
    paths = [f"/.well-known/{name}" for name in ("ai.txt", "tdmrep.json", "trust.txt")]
    paths += ["/ai.txt", "/learners.txt", "/robots.txt", "/trust.txt"]
    expected = [origin + path for origin in ("http://a.example:81", "https://a.example") for path in paths]
    assert sorted(warcfilter.site_urls(out)) == expected


@pytest.mark.skipif(not shutil.which("wget"), reason="needs wget")
def test_wget_fetches_what_sites_urls_lists(tmp_path, out, store):
    (tmp_path / "www/ai.txt").mkdir(parents=True)  # The server redirects to /ai.txt/.
    (tmp_path / "www/ai.txt/index.html").write_text("User-agent: *\nDisallow: *.png\n")
    (tmp_path / "www/robots.txt").write_text(REFUSAL)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "www")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        pages = write(
            tmp_path / "a.warc.gz", [r for path in ("/", "/private", "/a.png") for r in capture(origin + path)]
        )
        run("scan", pages, "-o", out)
        (tmp_path / "urls.txt").write_bytes(run("sites", "urls", out).stdout)
        wget = "wget -q -i urls.txt --warc-file=fetched -O /dev/null --tries=2 --timeout=20 --no-proxy"
        subprocess.run(wget.split(), cwd=tmp_path, check=False)  # It exits with 8 after any 404.
        server.shutdown()
    run("sites", "build", tmp_path / "fetched.warc.gz", "-o", store)
    assert [verdict.reason for _, verdict in warcfilter.captures(pages, sites=store)] == [None, "robots-txt", "ai-txt"]


def test_real_tdmrep_and_ai_txt_files(data, store):
    paths = sorted((data / "site-files").iterdir())
    urls = [f"https://{path.name[0]}.example/{'.well-known/' * ('tdm' in path.name)}{path.name[2:]}" for path in paths]
    build(store, *(site_file(url, path.read_bytes()) for url, path in zip(urls, paths, strict=True)))
    statement = [warcfilter.judge(f"https://{n}.example/page", sites=store).deciding for n in range(1, 7)]
    assert [s.signal for s in statement] == ["tdmrep", "tdmrep", "ai-txt", "tdmrep", "ai-txt", "ai-txt"]
    assert [s.basis for s in statement].index("malformed") == 3


def test_a_revisit_of_a_site_file_repeats_the_capture_that_it_names(store):
    url = "https://a.example/robots.txt"
    revisit = record("revisit", url, http(), days=-10, Refers_To_Date="2026-04-18T12:00:00Z")
    build(store, site_file(url, REFUSAL, days=-30), site_file(url, days=-20), revisit)
    assert warcfilter.judge("https://a.example/private", sites=store, fetch_time=FETCHED).deciding.basis == "stated"


def test_a_revisit_keeps_what_it_inherited_when_judged_again(tmp_path, out, store):
    build(store, site_file("https://a.example/robots.txt", REFUSAL))
    revisit = record("revisit", "https://b.example/", http(), Refers_To="<urn:uuid:1>")
    warc = write(tmp_path / "a.warc", [*capture("https://a.example/private", id="<urn:uuid:1>"), revisit])
    warcfilter.scan(warc, out, sites=store)
    assert warcfilter.query(out, sites=store).read_all()["dropped"].to_pylist() == [True, True]


def test_a_build_says_what_the_store_holds(store):
    assert "no robots.txt" in build(store, *capture("https://a.example/")).notes[0]
    assert "1 of /robots.txt" in build(store, site_file("https://a.example/robots.txt")).notes[0]


@pytest.mark.parametrize("url", ["a.example/private", " <https://a.example/private> ", "//A.example/private"])
def test_a_judge_takes_urls_and_times_as_programs_hold_them(url, store):
    build(store, site_file("https://a.example/robots.txt", REFUSAL))
    judge = warcfilter.load_judge(sites=store)
    assert judge.url(url).dropped
    assert judge.response(url, fetch_time="2026-05-18T12:00:00Z").dropped
    with pytest.raises(warcfilter.UsageError, match="not a time"):
        judge.response(url, fetch_time="yesterday")


def test_site_urls_that_a_store_lacks(tmp_path, out, store):
    warcfilter.scan(write(tmp_path / "a.warc.gz", capture("https://a.example/")), out)
    files = {"robots.txt": ("License: /l.xml", 200), "ai.txt": ("", 404), "learners.txt": ("", 503)}
    build(store, *(site_file(f"https://a.example/{name}", *reply) for name, reply in files.items()))
    listed = run("sites", "urls", out, "--sites", store).stdout.decode().split()
    assert {url.rpartition("/")[2] for url in listed if "well-known" not in url} == {
        "learners.txt",
        "trust.txt",
        "l.xml",
    }


def test_a_revisit_that_names_its_original_by_id_or_digest(store):
    url = "https://a.example/robots.txt"
    build(store, record("response", url, http(REFUSAL), id="<urn:uuid:1>", days=-9, Payload_Digest="sha1:SAME"))
    build(
        store,
        site_file(url, status=404, days=-5),
        record("revisit", url, http(), days=-1, Refers_To="<urn:uuid:1>"),
        record("revisit", "https://b.example/robots.txt", http(), Payload_Digest="sha1:SAME"),
        record("revisit", "https://c.example/robots.txt", http(), Refers_To="<urn:uuid:2>"),
    )
    verdicts = [warcfilter.judge(f"https://{host}.example/private", sites=store) for host in "abc"]
    assert [(each.dropped, each.robots_txt) for each in verdicts] == [
        (True, "found"),
        (True, "found"),
        (False, "failing"),
    ]


def test_a_file_over_the_limit_keeps_its_first_rules(store):
    entries = [{"location": f"/{n}/", "tdm-reservation": 1} for n in range(60_000)]
    build(
        store,
        site_file("https://a.example/.well-known/tdmrep.json", json.dumps(entries)),
        site_file(
            "https://b.example/robots.txt", "User-agent: *\n" + "".join(f"Disallow: /{n}/\n" for n in range(200_000))
        ),
        site_file("https://c.example/robots.txt", "<html>" + " " * (3 << 20)),
    )
    judge = warcfilter.load_judge(sites=store)
    for host, signal in (("a", "tdmrep"), ("b", "robots-txt")):
        assert judge.url(f"https://{host}.example/0/").reason == signal
        assert judge.url(f"https://{host}.example/199999/").signals == ["unread-terms"]
    assert judge.url("https://c.example/").signals == []


class Tables:
    """Adds tables without dates to a store, each on a later day."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.store, self.day = folder, folder / "sites", FETCHED
        monkeypatch.setattr("warcfilter.gathering.site_tables.now", lambda: self.day.timestamp())

    def add(self, name, *texts):
        rows = [{"url": f"https://{n}.example/robots.txt", "text": text} for n, text in enumerate(texts)]
        self.day += timedelta(days=1)
        warcfilter.build_sites(jsonl(self.folder / name, *rows), self.store)
        judge = warcfilter.load_judge(sites=self.store)
        return judge.url("https://0.example/private").dropped, judge.settings.sites.digest


def test_a_file_without_a_date_is_dated_once(tmp_path, monkeypatch):
    tables, consent = Tables(tmp_path, monkeypatch), "User-agent: *\nAllow: /"
    tables.add("january.jsonl", consent)
    dropped, digest = tables.add("june.jsonl", REFUSAL)
    assert dropped
    assert tables.add("january.jsonl", consent) == (True, digest)
    assert tables.add("moved/january.jsonl", consent)[0]
    for name in ("january.jsonl", "moved/january.jsonl"):
        dropped, longer = tables.add(name, consent, name)
        assert (dropped, longer != digest) == (True, True)


def test_a_table_that_is_written_anew_can_go_back_to_an_earlier_file(tmp_path, monkeypatch):
    tables = Tables(tmp_path, monkeypatch)
    results = [tables.add("today.jsonl", text) for text in (REFUSAL, "# Nothing.", REFUSAL)]
    assert ([dropped for dropped, _ in results], len(set(results))) == ([True, False, True], 3)


def test_a_new_table_that_is_like_an_old_one_brings_its_refusals_back(tmp_path, monkeypatch):
    tables = Tables(tmp_path, monkeypatch)
    results = [tables.add(f"{n}.jsonl", text) for n, text in enumerate((REFUSAL, "# Nothing.", REFUSAL))]
    assert [dropped for dropped, _ in results] == [True, False, True]
    assert tables.add("moved/1.jsonl", "# Nothing.")[0]


def test_the_digest_goes_by_what_the_store_holds(tmp_path):
    files = [site_file(f"https://{host}.example/robots.txt", REFUSAL) for host in "ab"]
    warcfilter.build_sites([write(tmp_path / f"{n}.warc.gz", [file]) for n, file in enumerate(files)], tmp_path / "1")
    warcfilter.build_sites(write(tmp_path / "both.warc", files[::-1]), tmp_path / "2")
    warcfilter.build_sites(
        write(tmp_path / "later.warc", [f.replace(b"05-17", b"05-18") for f in files]), tmp_path / "3"
    )
    one, same, later = (warcfilter.load_judge(sites=tmp_path / name).settings.sites.digest for name in "123")
    assert one == same != later
