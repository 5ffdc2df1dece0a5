"""Rows are dropped, cleared or unchecked, and `verify` tells the truth about a release month after month."""

import json
import shlex
import time
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import warcfilter
from tests.builders import FETCHED, capture, jsonl, new_id, rows, run, site_file, store_of, write
from tests.web import CONSENT, REFUSAL, TDMREP, NameServer, Site
from warcfilter.fetch import crawl, network

HOSTS = ["refusing", "open", "blocking", "failing", "unknown", "old"]
URLS = [f"https://{host}.example/" for host in HOSTS]
DAYS = (time.time() - FETCHED.timestamp()) / 86400 + 30
"""A limit that only the old site's answer is beyond."""


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return store_of(
        tmp_path_factory.mktemp("outcomes") / "sites",
        site_file("https://refusing.example/robots.txt", REFUSAL),
        site_file("https://open.example/robots.txt", CONSENT),
        site_file("https://blocking.example/robots.txt", status=403),
        site_file("https://failing.example/robots.txt", status=503),
        site_file("https://old.example/robots.txt", CONSENT, days=-400),
    )


@pytest.fixture
def data(tmp_path):
    return jsonl(tmp_path / "a.jsonl", *({"url": url} for url in URLS))


def test_every_interface_tells_the_outcome_and_its_cause(sites, data, tmp_path, out):
    outcomes = ["dropped", "cleared", "unchecked", "unchecked", "unchecked", "unchecked"]
    causes = [None, None, "blocked", "no answer", "never asked", "too old"]
    rules = {"sites": sites, "max_age": DAYS}
    judge = warcfilter.load_judge(**rules)
    warcfilter.apply(data, out, annotate=True, **rules)
    warcfilter.filter(write(tmp_path / "a.warc", [r for url in URLS for r in capture(url)]), tmp_path / "w", **rules)
    annotated = [json.loads(line) for line in (out / "a.jsonl").read_text().splitlines()]
    names = ["outcome", "unchecked_cause", "site_answered"]
    for table in (
        judge.documents(pa.table({"url": URLS})).to_pylist(),
        [{name: getattr(judge.url(url), name) for name in names} for url in URLS],
        [{name: getattr(judge.response(url), name) for name in names} for url in URLS],
        [{name: row[f"warcfilter_{name}"] for name in names} for row in annotated],
        warcfilter.query(out).read_all().to_pylist(),
        rows(tmp_path / "w"),
    ):
        assert [row["outcome"] for row in table] == outcomes
        assert [row["unchecked_cause"] for row in table] == causes
        assert [bool(row["site_answered"]) for row in table] == [True, True, False, False, False, True]
    totals = warcfilter.stats(out).to_dict()["totals"]
    assert (totals["dropped"], totals["cleared"], totals["unchecked"]) == (1, 1, 4)
    assert run("query", out, "--outcome", "cleared", "--columns", "url").stdout.decode().split() == ["url", URLS[1]]
    assert "unchecked (blocked)" in run("explain", URLS[2], "--index", out).stdout.decode()


@pytest.mark.parametrize(("choice", "kept"), [("keep", 5), ("drop", 2), ("fail", None)])
def test_the_choice_for_unchecked_rows(choice, kept, sites, data, tmp_path, out):
    pages = write(tmp_path / "a.warc", [record for url in URLS for record in capture(url)])
    for command, source in (("apply", data), ("scan", data), ("filter", pages)):
        call = [command, source, "--sites", sites, "--unchecked", choice, "-o", out / command, "--json"]
        summary = json.loads(run(*call, status=0 if kept else 1).stdout)
        assert summary["counts"]["kept"] == (kept or 0)
    judge = warcfilter.load_judge(sites=sites, unchecked=choice)
    captures = warcfilter.captures(pages, sites=sites, unchecked=choice)
    for dropped in (
        lambda: judge.documents(pa.table({"url": URLS}))["dropped"].to_pylist(),
        lambda: [judge.document(url=url).dropped for url in URLS],
        lambda: [judge.url(url).dropped for url in URLS],
        lambda: [verdict.dropped for _, verdict in captures],
    ):
        if kept:
            assert dropped().count(False) == kept
        else:
            with pytest.raises(warcfilter.WarcfilterError, match=r"blocking.example/ is unchecked \(blocked\)"):
                dropped()


def test_the_choice_in_datatrove(sites):
    steps = pytest.importorskip("warcfilter.datatrove", exc_type=ImportError)
    documents = [steps.Document("text", str(n), metadata={"url": url}) for n, url in enumerate(URLS)]
    kept = steps.OptOutFilter(sites=sites, unchecked="drop", max_age=DAYS).run(documents)
    assert [document.id for document in kept] == ["1"]


def test_a_file_that_was_wanted_and_not_read_and_a_site_that_relents(tmp_path, out):
    store = store_of(
        tmp_path / "sites",
        site_file("https://a.example/robots.txt", CONSENT),
        site_file(f"https://a.example{TDMREP}", status=503),
        site_file("https://b.example/robots.txt", REFUSAL),
        site_file("https://b.example/robots.txt", CONSENT, days=20),
    )
    assert warcfilter.load_judge(sites=store).url("https://a.example/").signals == ["unread-terms"]
    warcfilter.scan(write(tmp_path / "a.warc", capture("https://b.example/")), out, sites=store)
    assert "no longer refuses" in run("explain", "https://b.example/", "--index", out, "--sites", store).stdout.decode()


def test_a_takedown_says_what_it_found_and_fails_where_it_could_find_nothing(sites, tmp_path):
    ids = [new_id() for _ in URLS]
    whole = jsonl(tmp_path / "a.jsonl", *({"id": id, "url": url} for id, url in zip(ids, URLS, strict=True)))
    warcfilter.apply(whole, tmp_path / "v1", sites=sites)
    warcfilter.export(tmp_path / "v1", takedown := tmp_path / "takedown.parquet")
    said = run("apply", whole, "--index", takedown, "-o", tmp_path / "copy").stderr
    assert "Found 1 of the list's 1 rows." in said
    assert "nchecked" not in said
    for number, id in enumerate([f"{ids[0]}/0", f"{ids[0][1:-1]}_1", "7", ids]):
        part = jsonl(tmp_path / f"{number}.jsonl", {"id": id})
        said = run("apply", part, "--index", takedown, "-o", tmp_path / f"copy{number}", status=1).stderr
        assert "no id or URL" in said
        assert "Found" not in said


def test_shards_of_a_check_add_up(sites, tmp_path):
    for number, url in enumerate(URLS):
        jsonl(tmp_path / f"download/{number}.jsonl", {"url": url})
    check = ["verify", tmp_path / "download", "--sites", sites, "--json", "--unchecked", "fail", "--shard"]
    first, second = json.loads(run(*check, "0/2", status=1).stdout), json.loads(run(*check, "1/2", status=3).stdout)
    assert (first["status"], second["status"]) == ("refused", "unchecked")
    assert first["counts"]["captures"] + second["counts"]["captures"] == len(URLS)


class Calendar:
    """Lets months pass for this process, which then has to do all the work itself."""

    def __init__(self, traveller):
        self.traveller = traveller
        self.days_ago = 250
        traveller.move_to(time.time() - 86400 * self.days_ago)

    def advance(self, days=30):
        self.days_ago -= days
        self.traveller.shift(86400 * days)
        return datetime.now(UTC).date()


def test_the_months_of_a_release(tmp_path, monkeypatch, time_machine):
    monkeypatch.setattr(network, "_PAUSES", (0, 0.1, 0.1))
    monkeypatch.setattr(crawl, "_SECONDS_BETWEEN_ROUNDS", 0.01)
    monkeypatch.chdir(tmp_path)
    calendar = Calendar(time_machine)
    with NameServer() as names, Site("127.0.0.1", {"/robots.txt": CONSENT}) as web:

        def dump(name, hosts):
            date = datetime.now(UTC).isoformat()
            jsonl(tmp_path / name, *({"url": f"{web.named(host)}/page", "date": date} for host in hosts))

        def fetch(dataset):
            options = {"allow_private": True, "resolver": names.address, "only": ["robots.txt"], "jobs": 1}
            return warcfilter.fetch_sites(dataset, "sites", **options)

        def answer(host, reply):
            web.files[f"{host}.at1.test", "/robots.txt"] = reply

        def check(release, status, *options):
            """The command runs by the real clock, so its seven days begin that much earlier."""
            rules = ["--sites", "sites", "--max-age", calendar.days_ago + 7, *options]
            result = json.loads(run("verify", release, *rules, "--json", status=status).stdout)
            assert result["status"] == {0: "clean", 1: "refused", 3: "unchecked"}[status]
            return result

        dump("raw/a.jsonl", [f"s{n}" for n in range(60)])
        fetch("raw")
        warcfilter.apply("raw", "v1", sites="sites", jobs=1)
        assert check("v1", 0)["counts"]["cleared"] == 60

        calendar.advance()  # Nobody runs the fetch.
        assert check("v1", 3)["next_command"].startswith("warcfilter sites fetch v1 -o sites")

        calendar.advance()  # One site dies, and one blocks us.
        names.without_address |= {"s0.at1.test", "www.s0.at1.test"}
        answer("s1", (403, {}, "Go away"))
        fetch("v1")
        assert check("v1", 0)["counts"]["causes"] == {"blocked": 1, "no answer": 1}
        check("v1", 3, "--unchecked", "fail")

        calendar.advance()  # A site opts out while our resolver is down.
        answer("s2", REFUSAL)
        names.is_down = True
        with pytest.raises(warcfilter.WarcfilterError):
            fetch("v1")
        assert check("v1", 3)["counts"]["causes"] == {"too old": 60}

        first_seen = calendar.advance()
        names.is_down = False
        fetch("v1")
        check("v1", 1)

        calendar.advance()  # Nobody has acted on that.
        fetch("v1")
        result = check("v1", 1)
        hosts = [(each["host"], each["first_refused"]) for each in result["refusing_hosts"]]
        assert hosts == [("s2.at1.test", first_seen.isoformat())]
        run(*shlex.split(result["next_command"])[1:])
        assert check("v1-next", 0)["counts"]["captures"] == 59

        calendar.advance()  # That site relents, and a new dump arrives with a new site, which refuses.
        answer("s2", CONSENT)
        answer("new", REFUSAL)
        fetch("v1-next")
        check("v1-next", 0)
        dump("dump/b.jsonl", ["s2", "s3", "new"])
        assert (
            "warcfilter sites fetch dump -o sites"
            in run("apply", "dump", "--sites", "sites", "-o", "v2", status=1).stderr
        )
        check("dump", 3)
        fetch("dump")
        check("dump", 1)
        calendar.advance(1)
        dump("dump/b.jsonl", ["s2", "s3", "new"])
        assert warcfilter.apply("dump", "v2", sites="sites", jobs=1, overwrite=True).counts.kept == 2
        assert check("v2", 0)["counts"]["cleared"] == 2
