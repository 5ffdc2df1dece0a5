"""`sites fetch`, against servers of our own on loopback. No test here asks a real resolver."""

import gzip
import json
import os
import random
import resource
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
import trustme

import warcfilter
from tests.builders import COMMAND, chunked, jsonl, read_back, response, run, tree, write
from tests.servers import free_port, http_server, wait_for
from tests.web import CONSENT, REFUSAL, RESERVATION, TDMREP, NameServer, Site, endless, raw, redirect, silent
from warcfilter.fetch import client, crawl, network, queues
from warcfilter.fetch.addresses import is_public, literal_address, may_be_public
from warcfilter.signals import SITE_PATHS

LICENCE = (
    '<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license>'
    '<prohibits type="usage">ai-train</prohibits></license></content></rsl>'
)
ROBOTS = {"only": ["robots.txt"]}


@pytest.fixture(autouse=True)
def names(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(network, "_PAUSES", (0, 0.1, 0.1))
    monkeypatch.setattr(crawl, "_SECONDS_BETWEEN_ROUNDS", 0.01)
    with NameServer() as server:
        yield server


@pytest.fixture
def serve():
    def start(files, certificate=None):
        servers.append(stack.enter_context(Site(f"127.0.0.{len(servers) + 1}", files, certificate)))
        return servers[-1]

    with ExitStack() as stack:
        servers = []
        yield start


@pytest.fixture
def fetch(tmp_path, names):
    """Gives the summary, whether or not the run has failed."""

    def listed(sites):
        (tmp_path / "hosts.txt").write_text("\n".join(getattr(site, "url", site) for site in sites))
        return tmp_path / "hosts.txt"

    def call(*sites, store="sites", **options):
        options = {"allow_private": True, "resolver": names.address} | options
        try:
            return warcfilter.fetch_sites(listed(sites), tmp_path / store, **options)
        except warcfilter.FetchFailedError as error:
            return error.summary

    def command(*sites, store="sites"):
        return ["sites", "fetch", listed(sites), "-o", tmp_path / store, "--allow-private", "--resolver", names.address]

    call.command = command
    call.verdict = lambda url, **rules: warcfilter.load_judge(sites=tmp_path / "sites", **rules).url(url)
    return call


def next_second():
    """A store cannot order the captures of one second."""
    time.sleep(1.01 - time.time() % 1)


def test_from_a_dataset_to_its_report(serve, tmp_path):
    sites = [
        serve({"/robots.txt": "User-agent: *\nAllow: /"}),
        serve({"/robots.txt": REFUSAL}),
        serve({"/.well-known/tdmrep.json": '[{"location": "/", "tdm-reservation": 1}]'}),
        serve({"/robots.txt": "License: /terms.xml", "/terms.xml": LICENCE}),
        serve({"/robots.txt": (403, {}, "Go away")}),
    ]
    urls = [f"{site.url}/page" for site in sites] + [f"{sites[0].url}/{n}" for n in range(4)]
    data = jsonl(tmp_path / "data/a.jsonl", *({"url": url} for url in [*urls, f"http://127.0.0.9:{free_port()}/"]))
    command = ["sites", "fetch", data.parent, "-o", tmp_path / "sites", "--allow-private", "--contact", "a@b.example"]
    said = " ".join(run(*command).stderr.split())
    for words in ("4 answered (80.0%", "3 refuse training", "1 blocked us (10.0%", "1 failed", "1 connection refused"):
        assert words in said
    assert [sorted(site.paths) for site in sites[::4]] == [sorted(SITE_PATHS), [TDMREP, "/robots.txt"]]
    assert len({address for *_, address in sites[0].requests}) == 1
    assert sites[0].requests[0][1]["User-Agent"].startswith("warcfilter/") and "a@b.example" in str(sites[0].requests)
    run("apply", data.parent, "--sites", tmp_path / "sites", "-o", tmp_path / "clean")
    kept = [json.loads(line)["url"] for line in (tmp_path / "clean/a.jsonl").read_text().splitlines()]
    assert [url for url in urls if url not in kept] == urls[1:4]
    run("report", tmp_path / "clean", "-o", tmp_path / "report.html")
    assert "3 documents (30.0%)" in " ".join((tmp_path / "report.html").read_text().split())
    [evidence] = (tmp_path / "sites/fetched").iterdir()
    assert Counter(kind for kind, _ in read_back(evidence)) == {"warcinfo": 1, "response": 31, "metadata": 1}
    before = [len(site.requests) for site in sites]
    again = json.loads(run(*command, "--json").stdout)
    assert (again["asked"], again["files"]["robots.txt"]) == (2, {"blocked": 1, "connection refused": 1})
    assert (again["sites"], again["error"]) == ({"answered": 4, "blocked": 1, "failed": 1, "refused": 3}, "")
    assert [len(site.requests) for site in sites[:4]] == before[:4]


def test_the_largest_hosts_go_first_from_any_source(serve, names, tmp_path):
    site = serve({})
    urls = [f"{site.named(host)}/{n}" for host, rows in zip("abc", (1, 3, 2), strict=True) for n in range(rows)]
    warcfilter.scan(write(tmp_path / "a.warc", list(map(response, urls))), tmp_path / "index")
    (tmp_path / "urls.txt").write_bytes("\ufeff# Ours\r\n\r\n".encode() + "\r\n".join(urls).encode())
    for source in (tmp_path / "index", tmp_path / "urls.txt", jsonl(tmp_path / "d.jsonl", *({"url": u} for u in urls))):
        site.requests.clear()
        options = {"only": ["robots.txt"], "top": 2}
        summary = warcfilter.fetch_sites(
            source, f"{source}-sites", allow_private=True, connections=1, resolver=names.address, **options
        )
        asked = [f"http://{headers['Host']}{path}" for path, headers, _ in site.requests]
        assert ([url[7] for url in asked], summary.rows["answered"], summary.all_rows) == (["b", "c"], 5, 6)
        assert list(warcfilter.site_urls(source, **options)) == asked


def test_a_bare_host_falls_back_to_http_and_a_bad_line_is_named(serve, fetch):
    site = serve({"/robots.txt": REFUSAL})
    assert fetch(site.url.removeprefix("http://"), timeout=2).sites["refused"] == 1
    with pytest.raises(warcfilter.UsageError, match="line 1: 'My hosts' is not one URL or host"):
        fetch("My hosts", "a.test")


@pytest.mark.parametrize(("days", "asked"), [(0.5, 0), (2, 1)])
def test_by_default_a_day_old_answer_is_refreshed(days, asked, serve, fetch, tmp_path):
    site = serve({"/robots.txt": REFUSAL})
    row = {"url": f"{site.url}/robots.txt", "text": CONSENT, "fetch_time": int(time.time() - days * 86400)}
    warcfilter.build_sites(jsonl(tmp_path / "old.jsonl", row), tmp_path / "sites")
    assert fetch(site, older_than=7, **ROBOTS).asked == 0
    assert (fetch(site, **ROBOTS).asked, fetch.verdict(site.url).dropped) == (asked, bool(asked))
    assert fetch(site, older_than=0, **ROBOTS).sites["refused"] == 1


@pytest.mark.parametrize(
    "reply", [(403, {}, ""), (500, {}, ""), (200, {"Content-Length": 99, "Connection": "close"}, "#")]
)
def test_what_is_unanswered_is_asked_again_after_what_was_never_asked(reply, serve, fetch):
    site = serve({"/robots.txt": reply})
    fetch(site.named("a"), timeout=1, **ROBOTS)
    site.files["/robots.txt"], site.requests[:] = REFUSAL, []
    assert fetch(site.named("a"), site.named("b"), connections=1, **ROBOTS).sites == {"answered": 2, "refused": 2}
    assert [headers["Host"][0] for _, headers, _ in site.requests] == ["b", "a"]


@pytest.mark.parametrize(("dead", "fails"), [(1, False), (2, True)])
def test_a_refresh_fails_if_over_one_in_twenty_fall_silent(dead, fails, serve, fetch, names):
    site = serve({"/robots.txt": CONSENT})
    sites = [site.named(f"s{n}") for n in range(20)]
    fetch(*sites, **ROBOTS)
    site.files |= {(f"s{n}.at1.test", "/robots.txt"): (500, {}, "") for n in range(dead)}
    next_second()
    said = run(*fetch.command(*sites), "--only", "robots.txt", "--older-than", 0, "--json", status=int(fails))
    summary = json.loads(said.stdout)
    assert (summary["lost"], summary["sites"]) == (dead, {"answered": 20 - dead, "failed": dead, "older": dead})
    assert (f"{dead} server error" in said.stderr, "one in twenty" in said.stderr) == (True, fails)


def test_a_refresh_in_which_nobody_answers_fails_until_somebody_does(serve, fetch):
    site = serve({"/robots.txt": REFUSAL})
    fetch(site, **ROBOTS)
    site.files["/robots.txt"] = silent
    for _ in range(2):
        summary = fetch(site, older_than=0, timeout=0.2, **ROBOTS)
        assert (summary.sites, "on this side" in summary.error) == ({"failed": 1, "older": 1}, True)
    assert fetch.verdict(site.url).dropped


@pytest.mark.parametrize("agent", ["*", "WarcFilter"])
def test_no_path_is_fetched_that_robots_txt_closes_to_us(agent, serve, fetch):
    other = serve({"/robots.txt": f"User-agent: {agent}\nDisallow: /"})
    rules = f"User-agent: {agent}\nDisallow: /.well-known\nDisallow: /closed\nLicense: {other.url}/l.xml"
    site = serve({"/robots.txt": rules, "/ai.txt": redirect("/closed"), "/trust.txt": redirect(f"{other.url}/t")})
    fetch(site)
    assert (sorted(site.paths), other.paths) == (
        ["/ai.txt", "/learners.txt", "/robots.txt", "/trust.txt"],
        ["/robots.txt"],
    )


@pytest.mark.parametrize(
    ("reply", "state"),
    [
        ((429, {}, ""), "failing"),
        ((503, {"Retry-After": 0}, ""), "failing"),
        ((200, {}, "<html><title>Just a moment...</title>"), "blocked"),
        ((200, {}, '<html><script id="anubis_challenge">'), "blocked"),
        ((503, {"cf-mitigated": "challenge"}, ""), "blocked"),
        ((403, {"cf-mitigated": "challenge"}, ""), "blocked"),
        (redirect("/robots.txt"), "failing"),
        (redirect("file:///etc/hostname"), "failing"),
        (redirect("http://[/"), "failing"),
        (silent, "failing"),
        (lambda handler: handler.wfile.write(b"Hello\r\n\r\n"), "failing"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(80 << 20))), "failing"),
    ],
    ids=range(12),
)
def test_a_failure_lifts_nothing_and_ends_the_visit(reply, state, serve, fetch):
    old, new = serve({"/robots.txt": REFUSAL}), serve({"/robots.txt": reply})
    fetch(old, only=["robots.txt"])
    old.files["/robots.txt"] = reply
    next_second()
    fetch(old, new, serve({}).named("well"), older_than=0, timeout=0.5)
    assert (fetch.verdict(old.url).dropped, fetch.verdict(new.url).robots_txt) == (True, state)
    assert set(new.paths) == {"/robots.txt"}


@pytest.mark.parametrize(
    "reply",
    [
        endless(b"# More\n" * 10_000),
        endless(b"#", pause=0.1),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(REFUSAL.encode())),
        lambda handler: handler.wfile.write(
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + chunked(REFUSAL.encode())
        ),
    ],
    ids=["endless", "slow", "compressed", "chunked"],
)
def test_odd_replies_are_bounded_and_read(reply, serve, fetch):
    site = serve({"/robots.txt": reply})
    fetch(site, timeout=1)
    assert fetch.verdict(site.url).reason == "robots-txt"


def test_redirects_are_bounded_and_carry_no_credentials_or_cookies_of_others(serve, fetch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    target = serve({"/r.txt": REFUSAL})
    site = serve({"/robots.txt": (302, {"Location": "/hop", "Set-Cookie": "a=b"}, "")})
    site.files["/hop"] = redirect(f"{target.url.replace('//', '//me:secret@')}/r.txt")
    maze = serve({"/robots.txt": redirect("/0")} | {f"/{n}": redirect(f"/{n + 1}") for n in range(20)})
    fetch(site.url.replace("//", "//me:secret@"), maze, only=["robots.txt"])
    assert (fetch.verdict(site.url).dropped, len(maze.paths)) == (True, 6)
    assert {name for _, headers, _ in site.requests[:1] + target.requests for name in headers} == {
        "Host",
        "User-Agent",
        "Accept",
        "Accept-Encoding",
    }


def test_the_store_keeps_no_page(serve, fetch, tmp_path):
    page = "<html>" + " " * 300 + "SECRET"
    fetch(serve({"/robots.txt": page, "/ai.txt": (404, {}, "SECRET"), "/trust.txt": redirect("/"), "/": page}))
    assert b"SECRET" not in b"".join(map(gzip.decompress, tree(tmp_path / "sites/fetched").values()))


@pytest.mark.parametrize(
    "head",
    [
        b"HTTP/1.1 200 OK\r\nContent-Length: 31\r\nContent-Length: 31\r\n",
        b"HTTP/1.1 200 OK\r\nCache Control: none\r\nX-Frame-Options : DENY\r\n: x\r\n",
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nP3P: a\r\n b\r\n",
        b"HTTP/1.0 200\nContent-Encoding: UTF-8\n",
    ],
    ids=range(4),
)
def test_sloppy_heads_are_read(head, serve, fetch):
    site = serve({"/robots.txt": raw(head + b"\r\n" + REFUSAL.encode())})
    assert fetch(site, **ROBOTS).sites == {"answered": 1, "refused": 1}


def test_a_site_gets_its_own_cookies_back_during_its_visit(serve, fetch):
    def gate(handler):
        return REFUSAL if handler.headers["Cookie"] == "seen=1" else redirect("/gate")

    site = serve({"/robots.txt": gate, "/gate": (302, {"Location": "/robots.txt", "Set-Cookie": "seen=1"}, "")})
    assert fetch(site.named("a"), site.named("b"), **ROBOTS).sites["refused"] == 2
    assert sum("Cookie" in headers for _, headers, _ in site.requests) == 2


@pytest.mark.parametrize("closes_it", [False, True])
def test_after_a_403_only_tdmrep_json_is_asked_for_unless_it_was_closed(closes_it, serve, fetch):
    site = serve({"/robots.txt": "User-agent: *\nDisallow: /." if closes_it else CONSENT, TDMREP: RESERVATION})
    fetch(site, **ROBOTS)
    site.files["/robots.txt"], site.requests[:] = (403, {}, "<html><title>Access denied</title>"), []
    next_second()
    fetch(site, older_than=0)
    assert (site.paths[1:], fetch.verdict(site.url).dropped) == ([] if closes_it else [TDMREP], not closes_it)


@pytest.mark.parametrize("script", ["/cdn-cgi/challenge-platform/scripts/jsd/main.js", "/_Incapsula_Resource?ns=1"])
def test_a_beacon_is_no_challenge(script, serve, fetch):
    site = serve({"/robots.txt": f"<!doctype html><title>Shop</title><script src='{script}'>", TDMREP: RESERVATION})
    assert (fetch(site).sites["blocked"], fetch.verdict(site.url).reason) == (0, "tdmrep")


def test_rules_under_a_404_are_malformed_and_lift_nothing(serve, fetch):
    new, old = serve({"/robots.txt": (404, {}, REFUSAL)}), serve({"/robots.txt": "User-agent: CCBot\nDisallow: /"})
    fetch(old, **ROBOTS)
    old.files["/robots.txt"] = (404, {}, CONSENT)
    next_second()
    assert fetch(new, old, older_than=0, **ROBOTS).files["robots.txt"] == {"found under a 404": 2}
    assert (fetch.verdict(new.url).deciding.basis, fetch.verdict(old.url).dropped) == ("malformed", True)


def test_a_robots_txt_at_every_path_is_no_other_file(serve, fetch):
    rules = "User-agent: AhrefsBot\nDisallow: /\n"
    echo, led_back = (
        serve(dict.fromkeys(SITE_PATHS, rules)),
        serve({"/robots.txt": rules, "/ai.txt": redirect("/robots.txt")}),
    )
    real = serve({"/robots.txt": CONSENT, "/ai.txt": rules})
    fetch(echo, led_back, real)
    assert [fetch.verdict(site.url).reason for site in (echo, led_back, real)] == [None, None, "ai-txt"]


def test_a_twin_speaks_for_an_origin_that_gives_no_answer(serve, fetch, names):
    site = serve({"/robots.txt": CONSENT})
    moved, plain = site.named("moved"), site.url.replace("http:", "https:")
    fetch(moved)
    names.without_address.add("moved.at1.test")
    site.files |= {("www.moved.at1.test", TDMREP): RESERVATION, ("www.moved.at1.test", "/robots.txt"): REFUSAL}
    site.files["127.0.0.1", "/robots.txt"] = REFUSAL
    next_second()
    assert fetch(moved, plain, older_than=0, timeout=1).sites == {"answered": 2, "refused": 2}
    assert (fetch.verdict(moved).signals, fetch.verdict(plain).robots_txt) == (["robots-txt", "tdmrep"], "borrowed")
    assert fetch(moved, plain).asked == 0


def test_a_bad_certificate_adds_refusals_and_lifts_and_clears_nothing(serve, fetch, tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    good = serve({"/robots.txt": REFUSAL, "/open": CONSENT}, authority.issue_cert("127.0.0.1"))
    misnamed = serve({"/robots.txt": REFUSAL}, authority.issue_cert("other.test"))
    replies = [CONSENT, (404, {}, ""), redirect(f"{good.url}/open")]
    forged = [serve({"/robots.txt": reply}, trustme.CA().issue_cert("a.test")) for reply in replies]
    assert fetch(good, misnamed, *forged, **ROBOTS).files["robots.txt"] == {"found": 1, "bad certificate": 4}
    assert [fetch.verdict(site.url).deciding.evidence.unverified for site in (good, misnamed)] == [False, True]
    assert b"without a valid certificate" in run("explain", misnamed.url, "--sites", tmp_path / "sites").stdout
    assert {fetch.verdict(site.url).robots_txt for site in forged} == {"failing"}
    earlier = ({"url": f"{site.url}/robots.txt", "text": REFUSAL, "date": "2026-01-01"} for site in forged)
    warcfilter.build_sites(jsonl(tmp_path / "earlier.jsonl", *earlier), tmp_path / "sites")
    assert all(fetch.verdict(site.url).dropped for site in forged)


def test_the_guard_holds_for_names_spellings_and_redirects(serve, fetch, monkeypatch):
    inner = serve({})
    hosts = ["127.0.0.1", "inner.at1.test", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
    urls = [f"http://{host}:{inner.server_port}" for host in hosts]
    assert fetch(*urls, allow_private=False).causes == {"not a public address": len(hosts)}
    outer = serve(
        {
            "/robots.txt": "",
            **{path: redirect(f"{url}/x") for path, url in zip(list(SITE_PATHS)[2:], urls, strict=False)},
        }
    )
    monkeypatch.setattr(client, "is_public", lambda address: address == "127.0.0.2")
    fetch(outer, allow_private=False)
    assert (len(outer.requests), inner.requests) == (len(SITE_PATHS), [])


def test_the_socket_is_guarded_too(serve, fetch, monkeypatch):
    async def unchecked(*_):
        return ["127.0.0.1"]

    monkeypatch.setattr(client.Client, "addresses_of", unchecked)
    site = serve({})
    assert (fetch(site, allow_private=False).causes, site.requests) == ({"not a public address": 1}, [])


def test_ports_that_browsers_refuse_get_no_socket(serve, fetch, monkeypatch):
    site = serve({})
    assert {22, 25, 6667} < client.BAD_PORTS
    monkeypatch.setattr(client, "BAD_PORTS", {site.server_port})
    assert (fetch(site).causes, site.requests) == ({"not a web port": 1}, [])


def test_which_names_may_be_public():
    private = ["intranet", "com", "printer.local", "metadata.google.internal", "a.lan", "a.home.arpa", "a.test"]
    assert list(filter(may_be_public, private)) == []
    assert all(map(may_be_public, ["example.org", "a.blogspot.com", "a.co.uk", "xn--e1afmkfd.xn--p1ai"]))


def test_which_addresses_are_public():
    private = (
        "0.0.0.0 10.0.0.1 100.100.100.200 169.254.169.254 172.16.0.1 192.168.0.1 192.0.0.192 224.0.0.1 168.63.129.16"
    )
    private += " :: ::1 fe80::1%1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert list(filter(is_public, private.split())) == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))
    assert [literal_address(host) for host in ("012.1", "a.localhost", "a.example")] == ["10.0.0.1", "127.0.0.1", None]


class Load:
    """Answers slowly, and notes how many requests were under way at once, to each host and in all."""

    def __init__(self, seconds):
        self.seconds, self.running, self.peaks, self.lock = seconds, Counter(), Counter(), threading.Lock()

    def __call__(self, handler):
        for step in (1, -1):
            with self.lock:
                for key in (handler.host, "all"):
                    self.running[key] += step
                    self.peaks[key] = max(self.peaks[key], self.running[key])
            time.sleep(self.seconds * (step > 0))
        return REFUSAL


@pytest.mark.parametrize(("is_quick", "least", "most"), [(True, 9, 32), (False, 4, 4)])
def test_an_address_earns_connections_by_answering_quickly(is_quick, least, most, serve, fetch, monkeypatch):
    monkeypatch.setattr(queues, "_QUICK_REPLY", 60 * is_quick)
    site = serve({"/robots.txt": (load := Load(0.1))})
    fetch(*(site.named(f"s{n}") for n in range(250 if is_quick else 20)), **ROBOTS)
    assert least <= load.peaks.pop("all") <= most


def test_a_host_gets_one_connection(serve, fetch):
    site = serve({"/robots.txt": (load := Load(0.1))})
    with Site("127.0.0.1", site.files) as second:
        assert fetch(site.named("a"), second.named("a"), **ROBOTS).sites["refused"] == 2
    assert load.peaks["all"] == 1


@pytest.mark.parametrize("crowd", [2000, 5])
def test_a_site_that_waits_for_its_address_holds_up_no_other(crowd, serve, fetch, monkeypatch):
    def after_the_other(_handler):
        wait_for(lambda: other.requests)
        return REFUSAL

    monkeypatch.setattr(queues, "_CROWD", crowd)
    monkeypatch.setattr(crawl, "_MOST_WAITING", 40 + crowd)
    platform, other = serve({"/robots.txt": after_the_other}), serve({"/robots.txt": REFUSAL})
    summary = fetch(*(platform.named(f"a{n}") for n in range(100)), other.named("z"), connections=6, **ROBOTS)
    assert (summary.sites["refused"], summary.asked, len(platform.requests)) == (101, 101, 100)


@pytest.mark.parametrize(("headers", "requests"), [({"Retry-After": 1}, 2), ({}, 2), ({"Retry-After": 3600}, 1)])
def test_a_throttled_site_gets_another_turn_unless_it_asks_for_a_long_pause(headers, requests, serve, fetch):
    def once_busy(_handler):
        times.append(time.monotonic())
        return REFUSAL if times[1:] else (429, headers, "")

    times, site = [], serve({"/robots.txt": once_busy})
    assert (fetch(site, **ROBOTS).sites["refused"], len(times)) == (requests - 1, requests)
    assert times[-1] - times[0] >= (headers.get("Retry-After") == 1)


@pytest.mark.parametrize("reply", [silent, (429, {}, "")], ids=["silent", "busy"])
def test_an_address_that_keeps_failing_is_given_up(reply, serve, fetch, monkeypatch):
    monkeypatch.setattr(queues, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(queues, "_LONGEST_GAP", 0.01)
    platform = serve({"/robots.txt": reply})
    summary = fetch(serve({}).named("well"), *(platform.named(f"s{n}") for n in range(100)), timeout=0.3, **ROBOTS)
    assert (summary.sites, summary.error) == ({"answered": 1, "failed": 100}, "")
    assert len(platform.requests) < 30


def test_a_proxy_is_used_and_its_limits_are_told(serve, fetch, monkeypatch, caplog):
    proxy = serve({"http://far.example.org/robots.txt": REFUSAL})
    monkeypatch.setenv("http_proxy", proxy.url)
    summary = fetch("http://far.example.org", "http://db.internal", proxy, allow_private=False, **ROBOTS)
    assert (summary.sites["refused"], summary.causes) == (1, {"not a public address": 2})
    assert (proxy.paths, "A proxy looks up" in caplog.text) == (["http://far.example.org/robots.txt"], True)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    assert "proxy cannot be reached" in fetch("http://other.example.org").error


@pytest.mark.parametrize("is_down", [True, False])
def test_without_dns_no_site_is_recorded_as_dead(is_down, fetch, names, tmp_path):
    names.is_down = is_down
    assert "on this side" in fetch(*(f"{n}.example" for n in range(50))).error
    assert tree(tmp_path / "sites") == {}


@pytest.mark.parametrize("most_doubted", [10_000, 20])
def test_dead_names_before_live_ones_are_only_failures(most_doubted, serve, fetch, monkeypatch):
    monkeypatch.setattr(network, "_MOST_DOUBTED", most_doubted)
    monkeypatch.setattr(network, "_SECONDS_BETWEEN_CHECKS", 0.01)
    site = serve({})
    for _ in range(2):
        summary = fetch(*(f"{n}.example" for n in range(300)), site.named("z"), **ROBOTS)
        assert (summary.causes, summary.error) == ({"name not found": 300}, "")
    assert len(site.requests) == 1


@pytest.mark.parametrize("seconds", [2, 60])
def test_an_outage_is_never_recorded(seconds, serve, fetch, names, tmp_path, monkeypatch):
    def then_down(_handler):
        if len(site.requests) == 10:
            names.is_down = True
            recovery.start()
        return REFUSAL

    monkeypatch.setattr(network, "_PAUSES", (0, 1, 1, 1))
    recovery = threading.Timer(seconds, setattr, [names, "is_down", False])
    site = serve({"/robots.txt": then_down})
    sites = [site.named(f"s{n}") for n in range(30)]
    summary = fetch(*sites, connections=2, **ROBOTS)
    recovery.cancel()
    assert (bool(summary.error), summary.sites["answered"] == 30) == (seconds == 60, seconds == 2)
    assert b"fetch-error" not in b"".join(map(gzip.decompress, map(Path.read_bytes, tmp_path.glob("sites/*/*.gz"))))
    names.is_down = False
    assert fetch(*sites, **ROBOTS).sites == {"answered": 30, "refused": 30}


def test_without_file_handles_it_stops(serve, fetch, monkeypatch):
    def fail(*_):
        raise OSError(24, "Too many open files")

    site = serve({})
    monkeypatch.setattr(client, "socket", Mock(wraps=socket, socket=fail))
    assert "Too many open files" in fetch(site).error


def test_a_full_disk_loses_nothing(serve, fetch, tmp_path):
    site = serve({"/robots.txt": lambda _: REFUSAL + f"# {os.urandom(20_000).hex()}"})
    command = [*fetch.command(*(site.named(f"s{n}") for n in range(20))), "--only", "robots.txt"]
    said = run(*command, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert "cannot write to" in said.stderr
    assert json.loads(run(*command, "--json").stdout)["sites"] == {"answered": 20, "refused": 20}


@pytest.mark.parametrize("way", [{"jobs": 3}, {"shards": 3}])
def test_processes_and_shards_ask_each_site_once(way, serve, fetch):
    site = serve({"/robots.txt": REFUSAL})
    sites = [*(site.named(f"s{n}") for n in range(30)), "gone.example"]
    shards = way.get("shards", 1)
    summaries = [fetch(*sites, jobs=way.get("jobs"), shard=(n, shards), **ROBOTS) for n in range(shards)]
    assert sum((summary.sites for summary in summaries), Counter()) == {"answered": 30, "refused": 30, "failed": 1}
    assert (len(site.requests), fetch(*sites, **ROBOTS).asked) == (30, 1)


def test_shards_run_side_by_side(serve, fetch):
    site = serve({"/robots.txt": Load(0.05)})
    command = fetch.command(*(site.named(f"s{n}") for n in range(40)))
    shards = [subprocess.Popen([*COMMAND, *command, "--shard", f"{n}/3"]) for n in range(3)]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    assert all(fetch.verdict(site.named(f"s{n}")).dropped for n in range(40))


@pytest.mark.parametrize(
    ("way_on", "stop"), [("resume", signal.SIGKILL), ("resume", signal.SIGTERM), ("give up", signal.SIGKILL)]
)
def test_after_an_interruption(way_on, stop, serve, fetch, tmp_path):
    done, last = serve({"/robots.txt": REFUSAL}), serve({"/robots.txt": redirect("/r"), "/r": silent})
    command = fetch.command(done, last)
    with subprocess.Popen([*COMMAND, *command, "--connections", "1"], stderr=subprocess.PIPE) as process:
        wait_for(lambda: "/r" in last.paths)
        process.send_signal(stop)
        assert b"Traceback" not in process.stderr.read()
    for path in tmp_path.glob("sites/fetched/*.open"):
        path.write_bytes(path.read_bytes() + b"\x1f\x8b\x08 half a record")
    with pytest.raises(warcfilter.UsageError, match="was interrupted"):
        warcfilter.load_judge(sites=tmp_path / "sites")
    last.files["/r"] = REFUSAL
    run(*(command if way_on == "resume" else ["sites", "build", "-o", tmp_path / "sites", "--give-up"]))
    assert (fetch.verdict(done.url).dropped, fetch.verdict(last.url).dropped) == (True, way_on == "resume")
    assert len(done.paths) == len(SITE_PATHS)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WARCFILTER_FETCH_SEEDS", 2))))
def test_kills_outages_and_refreshes_end_with_the_store_of_an_undisturbed_run(seed, serve, fetch, names, tmp_path):
    """Two stores follow the same sites as those change. They differ only in their dates, and in repeated captures."""
    rng, servers = random.Random(seed), [serve({}) for _ in range(3)]
    sites = {f"s{n}.at{1 + n % 3}.test": servers[n % 3] for n in range(40)}
    origins = [server.named(host.partition(".")[0]) for host, server in sites.items()] + ["http://gone.example"]
    command = [*COMMAND, *fetch.command(*origins), "--connections", "4", "--timeout", "4"]

    def requests():
        return sum(len(server.requests) for server in servers)

    def held(store):
        history = warcfilter.load_judge(sites=tmp_path / store).stores[0]
        answers = {origin + path: history.last_answer(origin + path) for origin in origins for path in SITE_PATHS}
        return {url: answer and (answer.url, answer.outcome, answer.body) for url, answer in answers.items()}

    for month in range(2):
        for host, server in sites.items():
            texts = [REFUSAL, CONSENT, (404, {}, ""), redirect(f"/moved{month}"), *[(403, {}, "")] * (not month)]
            server.files[host, "/robots.txt"] = rng.choice(texts)
            server.files[host, f"/moved{month}"] = REFUSAL + f"# {month}"
            server.files[host, TDMREP] = rng.choice([RESERVATION, (404, {}, ""), "<html>Home"])
        next_second()
        changed = time.time()
        assert not fetch(*origins, store="undisturbed", older_than=0).error

        for _ in range(3):
            stop_at = requests() + rng.randrange(1, 90)
            days = (time.time() - changed) / 86400
            with subprocess.Popen([*command, "--older-than", str(days)], stderr=subprocess.PIPE) as process:
                while process.poll() is None and requests() < stop_at:
                    time.sleep(0.002)
                names.is_down = rng.random() < 0.5
                with suppress(subprocess.TimeoutExpired):
                    process.wait(rng.choice([0.3, 2]) * names.is_down)
                process.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM]))
                assert b"Traceback" not in process.stderr.read()
            names.is_down = False
        assert not fetch(*origins, older_than=(time.time() - changed) / 86400).error
        assert held("sites") == held("undisturbed")
        failures = b"".join(gzip.decompress(path.read_bytes()) for path in tmp_path.glob("sites/fetched/*.gz"))
        assert b"name server failed" not in failures


def test_origins_of_one_host_do_not_deadlock(serve, fetch):
    first = serve({})
    with Site("127.0.0.1", {"/robots.txt": REFUSAL}) as second:
        first.files["/robots.txt"] = lambda _: time.sleep(0.2) or redirect(f"{second.named('a')}/robots.txt")
        others = [serve({}).url, first.named("a"), second.named("a")]
        assert fetch(*others, connections=2).sites["refused"] == 2


@pytest.mark.parametrize("reply", [(500, {}, ""), (503, {}, "")])
def test_a_file_that_always_fails_hides_no_other(reply, serve, fetch):
    site = serve({TDMREP: reply, "/ai.txt": "User-agent: *\nDisallow: /"})
    for _ in range(2):
        fetch(site)
    assert fetch.verdict(site.url).reason == "ai-txt"


def test_the_sites_behind_a_silent_address_get_their_turn_in_the_next_run(serve, fetch):
    platform = serve({"/robots.txt": silent, ("z.at1.test", "/robots.txt"): REFUSAL})
    sites = [serve({}).named("well"), *(platform.named(f"a{n}") for n in range(9)), platform.named("z")]
    for _ in range(2):
        fetch(*sites, timeout=0.2, connections=1, **ROBOTS)
    assert fetch.verdict(platform.named("z")).dropped


def test_terms_on_a_host_that_forbids_its_robots_txt_are_fetched(serve, fetch):
    bucket = serve({"/robots.txt": (403, {}, ""), "/t.json": RESERVATION, "/l.xml": LICENCE})
    sites = [serve({TDMREP: redirect(f"{bucket.url}/t.json")}), serve({"/robots.txt": f"License: {bucket.url}/l.xml"})]
    assert fetch(*sites).sites["refused"] == 2


def test_a_twin_does_not_excuse_an_origin_that_replied_with_an_error(serve, fetch):
    site = serve({"/robots.txt": CONSENT, ("a.at1.test", "/robots.txt"): (500, {}, "")})
    fetch(site.named("a"), site.named("www.a"), **ROBOTS)
    site.files["a.at1.test", "/robots.txt"] = REFUSAL
    assert fetch(site.named("a"), site.named("www.a"), **ROBOTS).sites["refused"] == 1


def test_rules_that_move_from_robots_txt_to_ai_txt_count(serve, fetch):
    rules = "User-agent: AhrefsBot\nDisallow: /"
    site = serve({"/robots.txt": rules})
    fetch(site)
    site.files |= {"/robots.txt": CONSENT, "/ai.txt": rules}
    next_second()
    fetch(site, older_than=0)
    assert fetch.verdict(site.url).reason == "ai-txt"


def test_an_error_page_opens_no_path_that_was_closed(serve, fetch):
    site = serve({"/robots.txt": "User-agent: warcfilter\nDisallow: /"})
    fetch(site)
    site.files["/robots.txt"] = "<html>Back soon"
    next_second()
    fetch(site, older_than=0)
    assert set(site.paths) == {"/robots.txt"}


def test_a_long_error_page_is_an_answer_and_is_not_kept(serve, fetch, tmp_path):
    article = "Words of an article. " * 50 + "SECRET"
    site = serve(dict.fromkeys(SITE_PATHS, " " * 300 + f"<html>{article}") | {"/ai.txt": redirect("/a"), "/a": article})
    fetch(site)
    assert (fetch(site).files, fetch.verdict(site.url).signals) == ({"robots.txt": {"not such a file": 1}}, [])
    assert b"SECRET" not in b"".join(map(gzip.decompress, tree(tmp_path / "sites/fetched").values()))


def test_a_store_on_a_web_server_is_refused_while_it_is_unfinished(serve, fetch, tmp_path):
    fetch(site := serve({"/robots.txt": REFUSAL}))
    with http_server(tmp_path) as server:
        assert warcfilter.load_judge(sites=f"{server.url}/sites").url(site.url).dropped
        (tmp_path / "sites/fetched/started").touch()
        with pytest.raises(warcfilter.UsageError, match="during a fetch"):
            warcfilter.load_judge(sites=f"{server.url}/sites")
