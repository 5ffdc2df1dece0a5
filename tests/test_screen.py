"""The screen lets most URLs pass the matcher, and must never change a verdict."""

import random
from itertools import repeat

import pytest
from warcio.archiveiterator import ArchiveIterator

import warcfilter
from tests.builders import FETCHED, PRESETS, site_file, store_of
from warcfilter.dates import milliseconds
from warcfilter.model import NOTHING_SAID, Batch, Findings
from warcfilter.rules.judge import Judge
from warcfilter.sites.store import SiteStore
from warcfilter.urls import parse_url

PIECES = ["/", "/", "a", "b", "*", "$", ".pdf", "?", "%2F", "%2A", "é", "%c3%a9", "/robots.txt", " "]
AGENTS = ["*", "CCBot", "GPTBot", "Googlebot", "Bingbot", "nobody", "other, GPTBot"]
FIELDS = [*["Disallow"] * 6, "Allow", "Allow", "Dissallow", "DisallowAITraining", "Noindex"]
RARE_LINES = ["Content-Signal: ai-train=no", "Content-Usage: /a train-ai=n", "License: /l.xml", "<html>", "Disallow"]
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


def captures_of(rng, host):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        origin = rng.choice(["https://"] * 4 + ["http://", "https://www."]) + host
        path, status = rng.choice(["/robots.txt"] * 9 + list(OTHER_FILES)), rng.choice([200] * 8 + [301, 403, 404, 503])
        target = rng.choice(["/elsewhere", f"https://{rng.randrange(50)}.example/robots.txt"]) * (status == 301)
        yield site_file(origin + path, OTHER_FILES.get(path) or robots_txt(rng), status, target, rng.randint(-3, 3))


def assert_same_verdicts(judge, urls, times, known=None):
    """Give the share of the URLs that needed the matcher."""
    batch = Batch([None] * len(urls), times=times)
    batch.identify(batch.ids, urls, {})
    batch.findings = known or batch.findings
    expected = list(map(judge.judge, batch.findings, batch.urls, times, strict=False))
    matched, match = [], judge._by_url._look_up
    judge._by_url._look_up = lambda *page: matched.append(page) or match(*page)
    for url, time, quick, slow in zip(urls, times, judge.judge_batch(batch).verdicts, expected, strict=True):
        assert quick == slow, (url, time)
    assert 0 < sum(verdict.dropped for verdict in expected) < len(urls)
    return len(matched) / len(urls)


@pytest.mark.parametrize("seed", range(6))
def test_random_sites(seed, tmp_path):
    rng, hosts = random.Random(seed), [f"{n}.example" for n in range(400)]
    store = store_of(tmp_path / "sites", *(each for host in hosts for each in captures_of(rng, host)))
    (deny := tmp_path / "deny.txt").write_text("1.example\nhttps://2.example/a\n")
    urls = [f"{rng.choice(['https', 'https', 'http'])}://{rng.choice(hosts)}/{text_of(rng, 4)}" for _ in range(20_000)]
    times = [rng.choice([None, milliseconds(FETCHED) + rng.randint(-8, 8) * 43_200_000]) for _ in urls]
    judge = warcfilter.load_judge(sites=store, policy=PRESETS[seed % 3], deny=deny if seed % 2 else None)
    assert assert_same_verdicts(judge, urls, times) < 0.7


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
    stores = [
        store_of(tmp_path / f"{n}/sites", *some) for n, some in enumerate((captures[::2], captures[1::2], captures))
    ]
    urls = [f"https://{rng.randrange(300)}.example/{text_of(rng, 3)}" for _ in range(5000)]
    times = [rng.choice([None, milliseconds(FETCHED) + rng.randint(-2, 14) * 43_200_000]) for _ in urls]
    judge = warcfilter.load_judge(sites=stores[2], agents=agents)
    assert assert_same_verdicts(judge, urls, times) < 0.7
    assert assert_same_verdicts(Judge(judge.policy, SiteStore(stores[:2])), urls, times) < 0.7
    earlier = map(Judge(judge.policy, SiteStore(stores[:1])).judge, repeat(NOTHING_SAID), map(parse_url, urls), times)
    known = [Findings(each.statements, each.robots_txt) for each in earlier]
    for store in stores:
        assert assert_same_verdicts(Judge(judge.policy, SiteStore([store])), urls, times, known) < 0.7


def test_real_sites(data, tmp_path):
    rng, urls = random.Random(0), []
    warcfilter.build_sites(source := data / "real-robotstxt.warc.gz", tmp_path / "sites")
    with source.open("rb") as file:
        for record in (record for record in ArchiveIterator(file) if record.rec_type == "response"):
            words = [
                word for word in record.content_stream().read().decode(errors="replace").split() if word[0] in "/*"
            ]
            origin = record.rec_headers["WARC-Target-URI"].rpartition("/")[0]
            paths = [
                "",
                "a/b.html",
                *(word.replace("*", "x").strip("/$") for word in rng.sample(words, min(len(words), 4))),
            ]
            urls += [f"{origin}/{path}" for path in paths]
    assert assert_same_verdicts(warcfilter.load_judge(sites=tmp_path / "sites"), urls, [None] * len(urls)) < 0.9
