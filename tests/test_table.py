"""Judging a column at a time, with the store's table, must give just what the judge says of each row by itself."""

import random
import sqlite3
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from warcio.archiveiterator import ArchiveIterator

import warcfilter
from tests.builders import FETCHED, PRESETS, record, site_file, store_of
from warcfilter.batches import FindingsColumn, add_up_columns
from warcfilter.batches import Testimony as Said
from warcfilter.datasets.keys import Columns
from warcfilter.datasets.table import Table
from warcfilter.dates import datetime_of, milliseconds
from warcfilter.model import Findings, Statement
from warcfilter.rules.judge import Judge
from warcfilter.sites.history import SiteHistory
from warcfilter.sites.store import SiteStore
from warcfilter.subjects import FEW, Subjects, WrittenUrls
from warcfilter.urls import urls_written_as

PIECES = ["/", "/", "a", "b", "*", "$", ".pdf", "?", "%2F", "%2A", "é", "%c3%a9", "/robots.txt", " ", "/long-folder"]
AGENTS = ["*", "CCBot", "GPTBot", "Googlebot", "Bingbot", "nobody", "other, GPTBot"]
FIELDS = [*["Disallow"] * 6, "Allow", "Allow", "Dissallow", "DisallowAITraining", "Noindex"]
RARE_LINES = ["Content-Signal: ai-train=no", "Content-Usage: /a train-ai=n", "License: /l.xml", "<html>", "Disallow"]
RARE_LINES += ["Disallow: https://1.example/", "# We reserve text and data mining.", 'Disallow: / # "\x01\x00\\']
OTHER_FILES = {
    "/ai.txt": "User-agent: *\nDisallow: *.pdf",
    "/.well-known/tdmrep.json": '[{"location": "/a", "tdm-reservation": 1}]',
    "/elsewhere": "User-agent: *\nDisallow: /b",
}


def text_of(rng, most):
    return "".join(rng.choices(PIECES, k=rng.randint(0, most)))


def robots_txt(rng):
    lines = []
    for _ in range(rng.randint(0, 3)):
        lines += [f"User-agent: {agent}" for agent in rng.sample(AGENTS, rng.choice([0, 1, 1, 1, 2]))]
        lines += [
            f"{rng.choice(FIELDS)}: {rng.choice(['/', '/', ''])}{text_of(rng, 3)}" for _ in range(rng.randint(0, 3))
        ]
        lines += [rng.choice(RARE_LINES)] * (rng.random() < 0.08)
    return rng.choice(["\n"] * 20 + [" "]).join(lines)


def captures_of(rng, host, texts):
    for _ in range(rng.choice([1, 1, 1, 2, 3, 6])):
        origin = rng.choice(["https://"] * 4 + ["http://", "https://www."]) + host
        path, status = (
            rng.choice(["/robots.txt"] * 20 + list(OTHER_FILES)),
            rng.choice([200] * 6 + [301, 301, 403, 404, 503]),
        )
        targets = ["/elsewhere", f"https://www.{host}/robots.txt", f"https://{rng.randrange(50)}.example/robots.txt"]
        text = OTHER_FILES.get(path) or rng.choice([*texts, robots_txt(rng)])
        file = site_file(origin + path, text, status, rng.choice(targets) * (status == 301), rng.randint(-3, 3))
        yield file.replace(b"Date: 2026", b"Date: 9999") if rng.random() < 0.03 else file
    if rng.random() < 0.02:
        yield record("revisit", f"https://{host}/robots.txt", b"", Refers_To_Target_URI="https://1.example/robots.txt")


def assert_same_verdicts(judge, urls, times, images=None):
    """Give the share of the rows that needed the store's history."""
    images = images or [None] * len(urls)
    rows = pa.table(
        {"url": urls, "image_url": pa.array(images, pa.string()), "date": pa.array(times, pa.timestamp("ms"))}
    )
    with patch.object(SiteHistory, "findings", autospec=True, side_effect=SiteHistory.findings) as asked:
        batch = judge.judge_rows(Table.of_arrow(rows), Columns())
        verdicts = list(batch.verdicts)
    for url, image, time, quick, answered in zip(urls, images, times, verdicts, batch.answered.tolist(), strict=True):
        slow = judge.document(None, [[url], [image]], time)
        assert (quick.unheard, datetime_of(answered)) == (slow.unheard, slow.site_answered), (url, image)
        assert set(quick.statements) == set(slow.statements), (url, image, time)
        assert (quick.reason, quick.robots_txt, quick.unmatched) == (slow.reason, slow.robots_txt, slow.unmatched)
        assert quick.deciding in (None, *quick.statements)
    assert 0 < sum(verdict.dropped for verdict in verdicts) < len(urls)
    return asked.call_count / len(urls)


def random_url(rng, hosts):
    start = rng.choice(
        [*["https://"] * 8, "http://", "http://", "https://www.", "http://www.", "", "HTTPS://", "ftp://"]
    )
    return f"{start}{rng.choice(hosts)}{rng.choice([''] * 30 + [':8080', ':443'])}/{text_of(rng, 4)}"


@pytest.mark.parametrize("seed", range(6))
def test_random_sites(seed, tmp_path):
    """Sites share a few files, so that many have the same story."""
    rng, hosts = random.Random(seed), [f"{n}.example" for n in range(600)]
    texts = [robots_txt(rng) for _ in range(3)] + [
        "User-agent: GPTBot\nDisallow: /\nAllow: /a",
        "User-agent: *\nDisallow: /",
    ]
    store = store_of(tmp_path / "sites", *(each for host in hosts[:-50] for each in captures_of(rng, host, texts)))
    (deny := tmp_path / "deny.txt").write_text("1.example\nwww.3.example\nhttps://2.example/a\n")
    urls = [random_url(rng, hosts) for _ in range(10_000)]
    images = [random_url(rng, hosts) if rng.random() < 0.1 else None for _ in urls]
    times = [rng.choice([None, milliseconds(FETCHED) + rng.randint(-8, 8) * 43_200_000]) for _ in urls]
    rules = {"policy": PRESETS[seed % 3], "deny": deny if seed % 2 else None, "agents": ["nobody"] * (seed == 4)}
    assert assert_same_verdicts(warcfilter.load_judge(sites=store, **rules), urls, times, images) < 0.85


@pytest.mark.parametrize("agents", [[], ["Yandex"]])
def test_sites_that_were_captured_often(agents, tmp_path):
    """Most keep their file, some change it, and some fail now and then. Two stores share the captures."""
    rng, captures = random.Random(1), []
    for host in range(300):
        texts = [robots_txt(rng) + rng.choice(["", "", "", "\n# No AI training is allowed: we reserve data mining."])]
        texts += [robots_txt(rng)] * (host % 5 == 0)
        for day in range(rng.randint(1, 6)):
            status = rng.choice([200] * 9 + [503])
            captures.append(site_file(f"https://{host}.example/robots.txt", rng.choice(texts), status, days=day))
    captures += [
        site_file("https://0.example/robots.txt", f"User-agent: *\nDisallow: /\n#{n}", days=-n) for n in range(40)
    ]
    stores = [
        store_of(tmp_path / f"{n}/sites", *some) for n, some in enumerate((captures[::2], captures[1::2], captures))
    ]
    urls = [f"https://{rng.randrange(300)}.example/{text_of(rng, 3)}" for _ in range(5000)]
    times = [rng.choice([None, milliseconds(FETCHED) + rng.randint(-2, 14) * 43_200_000]) for _ in urls]
    judge = warcfilter.load_judge(sites=stores[2], agents=agents)
    assert assert_same_verdicts(judge, urls, times) < 0.7
    assert assert_same_verdicts(Judge(judge.policy, tuple(map(SiteStore, stores[:2]))), urls, times) < 1.2


def test_clean_and_refused_rows_need_no_database(tmp_path):
    rules = "User-agent: *\nDisallow: /admin/\nDisallow: /*?print="
    files = [site_file(f"https://{n}.example/robots.txt", rules, days=day) for n in range(50) for day in (-9, -1)]
    judge = warcfilter.load_judge(sites=store_of(tmp_path / "sites", "50.example", *files))
    urls = [f"{start}{n}.example/news/{n}" for n in range(60) for start in ("https://", "http://www.")]
    assert assert_same_verdicts(judge, urls, [milliseconds(FETCHED)] * len(urls)) == 0


@pytest.mark.parametrize("harm", ["deleted", "emptied", "half zeroed", "another store's"])
def test_a_damaged_table_changes_no_verdict_and_is_made_again(harm, tmp_path, caplog):
    store = store_of(tmp_path / "sites", *(f"{n}.example" for n in range(0, 40, 2)))
    [table], [other] = store.glob("*.table"), store_of(tmp_path / "other", "a.example").glob("*.table")
    sound = table.read_bytes()
    table.unlink()
    harmed = {"emptied": b"", "half zeroed": sound[len(sound) // 2 :].rjust(len(sound), b"\0")}
    if harm != "deleted":
        table.write_bytes(harmed.get(harm, other.read_bytes()))
    verdicts = warcfilter.load_judge(sites=store).documents({"url": [f"https://{n}.example/" for n in range(40)]})
    assert (verdicts["dropped"].to_pylist(), "missing, damaged" in caplog.text) == ([True, False] * 20, True)
    warcfilter.build_sites([], store)
    assert table.read_bytes() == sound


URL_PIECES = [
    "/",
    ".",
    "..",
    "a",
    "Z",
    "-",
    "?",
    "#",
    "%",
    "%2e",
    "%2E",
    "%2F",
    "%41",
    "%7E",
    "%E9",
    ":",
    "@",
    "é",
    "\n",
    "*",
]


@given(st.lists(st.lists(st.sampled_from(URL_PIECES), max_size=5).map("".join), min_size=FEW, max_size=40))
def test_urls_read_as_a_column_are_those_read_one_by_one(endings):
    starts = ["https://a.example/", "http://a.example", "a.example/", "https://", "www.a"]
    texts = [start + ending for ending in endings for start in starts]
    subjects = Subjects.of_written([WrittenUrls(np.arange(len(texts)), pa.array(texts))])
    found = list(zip(subjects.rows.tolist(), subjects.parsed(np.arange(len(subjects))), strict=True))
    assert found == [(row, url) for row, text in enumerate(texts) for url in urls_written_as(text)]


def test_every_escape_reads_as_a_column_as_it_does_alone():
    texts = [f"https://a.example/%{byte:{case}}" for byte in range(256) for case in ("02x", "02X")]
    subjects = Subjects.of_written([WrittenUrls(np.arange(len(texts)), pa.array(texts))])
    assert subjects.urls.to_pylist() == [str(urls_written_as(text)[0]) for text in texts]


def test_real_sites(data, tmp_path):
    rng, urls = random.Random(0), []
    warcfilter.build_sites(source := data / "real-robotstxt.warc.gz", tmp_path / "sites")
    with source.open("rb") as file:
        for response in (each for each in ArchiveIterator(file) if each.rec_type == "response"):
            words = [
                word for word in response.content_stream().read().decode(errors="replace").split() if word[0] in "/*"
            ]
            origin = response.rec_headers["WARC-Target-URI"].rpartition("/")[0]
            paths = [
                "",
                "a/b.html",
                *(word.replace("*", "x").strip("/$") for word in rng.sample(words, min(len(words), 4))),
            ]
            urls += [f"{origin}/{path}" for path in paths]
    assert assert_same_verdicts(warcfilter.load_judge(sites=tmp_path / "sites"), urls, [None] * len(urls)) < 0.9


def test_no_two_combinations_of_findings_are_taken_for_one():
    size = 300
    values = [Findings((Statement(f"signal {n}", "any"),)) for n in range(size)]
    pairs = np.array([(first, second) for first in range(size) for second in range(size)])
    silent = FindingsColumn([Findings()], np.zeros(len(pairs) + size, np.int64))
    rows = np.append(np.repeat(np.arange(len(pairs)), 2), len(pairs) + np.arange(size))
    found = FindingsColumn(values, np.append(pairs.flatten(), np.arange(size)))
    sums = add_up_columns(silent, [Said(rows, found)])
    for numbers, place in zip([*pairs.tolist(), *([n] for n in range(size))], sums.places, strict=True):
        assert set(sums.distinct[place].statements) == {values[n].statements[0] for n in numbers}


@pytest.mark.parametrize("odd_host", ["a.example", "www.www.a.example", "www.www.z.example"])
@pytest.mark.parametrize("pattern", ["/*$", "*$", "*/", "/**$", "*/*", "/"])
def test_one_odd_site_changes_nothing_for_the_others(odd_host, pattern, tmp_path):
    files = [site_file(f"https://{odd_host}/robots.txt", f"User-agent: GPTBot\nDisallow: {pattern}")]
    files += [site_file(f"https://c{n}.example/robots.txt", "User-agent: *\nDisallow: /admin") for n in range(20)]
    files += [site_file("https://www.x.example/robots.txt", "User-agent: GPTBot\nDisallow: /")]
    files += [site_file("https://a.example/robots.txt", "User-agent: CCBot\nDisallow: /", days=-9)]
    hosts = [odd_host, "x.example", "www.x.example", "www.a.example", *(f"c{n}.example" for n in range(20))]
    judge = warcfilter.load_judge(sites=store_of(tmp_path / "sites", *files))
    assert_same_verdicts(judge, [f"https://{host}/1" for host in hosts], [None] * len(hosts))


def test_a_time_that_the_table_cannot_hold_goes_to_the_history(tmp_path):
    """Release 0.3 stored placeholder dates as they were."""
    texts = ["User-agent: GPTBot\nDisallow: /", ""]
    files = [site_file(f"https://{n}.example/robots.txt", texts[day], days=day) for n in range(30) for day in (0, 1)]
    store = store_of(tmp_path / "sites", *files)
    with closing(sqlite3.connect(store / "sites.sqlite")) as database, database:
        database.execute("UPDATE captures SET time = time + 250000000000 WHERE site = '1.example'")
    next(store.glob("*.table")).unlink()
    warcfilter.build_sites([], store)
    times = [milliseconds(FETCHED) + days * 86_400_000 for days in (0, 3)] * 15
    assert_same_verdicts(warcfilter.load_judge(sites=store), [f"https://{n}.example/" for n in range(30)], times)
