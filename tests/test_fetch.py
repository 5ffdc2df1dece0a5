"""`sites fetch`, against servers of our own on loopback. No test here asks a real resolver."""

import errno
import gzip
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

import warcfilter
from tests.builders import COMMAND, chunked, jsonl, read_back, response, run, tree, write
from tests.servers import free_port, wait_for
from warcfilter.fetch import client, crawl
from warcfilter.fetch.addresses import is_public, literal_address
from warcfilter.signals import SITE_PATHS

REFUSAL = "User-agent: GPTBot\nDisallow: /\n"
LICENCE = (
    '<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license>'
    '<prohibits type="usage">ai-train</prohibits></license></content></rsl>'
)


class Handler(BaseHTTPRequestHandler):
    """A file is its text, a tuple of status, headers and body, or a function that writes the reply."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers), self.client_address))
        reply = self.server.files.get(self.path, (404, {}, "<html>Not here"))
        with suppress(OSError):
            if callable(reply):
                self.close_connection = True
                reply(self)
                return
            status, headers, body = (200, {}, reply) if isinstance(reply, str) else reply
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size, block_on_close = 128, False

    @property
    def paths(self):
        return [path for path, *_ in self.requests]


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    """Names under `.test` lead to loopback, and no other name exists."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    real = socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host.endswith(".test"):
            return real("127.0.0.1", *arguments, **options)
        if re.fullmatch(r"127[.\d]+", host):
            return real(host, *arguments, **options)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(crawl, "_PAUSES", (0, 0.1, 0.1))


@pytest.fixture
def serve():
    def start(files, certificate=None):
        address = f"127.0.0.{len(servers) + 1}"
        servers.append(server := stack.enter_context(Server((address, 0), Handler)))
        server.files, server.requests = files, []
        server.url = f"http{'s' if certificate else ''}://{address}:{server.server_port}"
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        servers = []
        yield start


@pytest.fixture
def fetch(tmp_path):
    def call(*sites, **options):
        (tmp_path / "hosts.txt").write_text("\n".join(getattr(site, "url", site) for site in sites))
        return warcfilter.fetch_sites(tmp_path / "hosts.txt", tmp_path / "sites", **{"allow_private": True} | options)

    call.verdict = lambda url: warcfilter.load_judge(sites=tmp_path / "sites").url(url)
    return call


def redirect(location):
    return 301, {"Location": location}, ""


def endless(piece, pause=0.0):
    def reply(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + REFUSAL.encode())
        while True:
            handler.wfile.write(piece)
            time.sleep(pause)

    return reply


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
    for words in ("4 answered (80.0%", "3 of those refused", "1 blocked us (10.0%", "1 failed", "1 connection refused"):
        assert words in said
    assert [sorted(site.paths) for site in sites[::4]] == [sorted(SITE_PATHS), ["/robots.txt"]]
    assert len({address for *_, address in sites[0].requests}) == 1
    assert sites[0].requests[0][1]["User-Agent"].startswith("warcfilter/") and "a@b.example" in str(sites[0].requests)
    run("apply", data.parent, "--sites", tmp_path / "sites", "-o", tmp_path / "clean")
    kept = [json.loads(line)["url"] for line in (tmp_path / "clean/a.jsonl").read_text().splitlines()]
    assert [url for url in urls if url not in kept] == urls[1:4]
    run("report", tmp_path / "clean", "-o", tmp_path / "report.html")
    assert "3 documents (30.0%)" in " ".join((tmp_path / "report.html").read_text().split())
    [evidence] = (tmp_path / "sites/fetched").iterdir()
    assert Counter(kind for kind, _ in read_back(evidence)) == {"warcinfo": 1, "response": 30, "metadata": 1}
    before = [len(site.requests) for site in sites]
    assert "asked 1\n" in run(*command).stderr and [len(site.requests) for site in sites] == before


def test_the_largest_hosts_go_first_from_any_source(serve, tmp_path):
    site = serve({})
    urls = [
        f"http://{host}.test:{site.server_port}/{n}"
        for host, rows in zip("abc", (1, 3, 2), strict=True)
        for n in range(rows)
    ]
    warcfilter.scan(write(tmp_path / "a.warc", list(map(response, urls))), tmp_path / "index")
    (tmp_path / "urls.txt").write_bytes("\ufeff# Ours\r\n\r\n".encode() + "\r\n".join(urls).encode())
    for source in (tmp_path / "index", tmp_path / "urls.txt", jsonl(tmp_path / "d.jsonl", *({"url": u} for u in urls))):
        site.requests.clear()
        options = {"only": ["robots.txt"], "top": 2}
        summary = warcfilter.fetch_sites(source, f"{source}-sites", allow_private=True, connections=1, **options)
        asked = [f"http://{headers['Host']}{path}" for path, headers, _ in site.requests]
        assert ([url[7] for url in asked], summary.rows["answered"], summary.all_rows) == (["b", "c"], 5, 6)
        assert list(warcfilter.site_urls(source, **options)) == asked


def test_a_bare_host_falls_back_to_http_and_a_bad_line_is_named(serve, fetch):
    site = serve({"/robots.txt": REFUSAL})
    assert fetch(site.url.removeprefix("http://"), timeout=2).sites["refused"] == 1
    with pytest.raises(warcfilter.UsageError, match="line 1: 'My hosts' is not one URL or host"):
        fetch("My hosts", "a.test")


def test_only_what_is_older_is_asked_again(serve, fetch):
    site = serve({"/robots.txt": ""})
    fetch(site, only=["robots.txt"])
    site.files["/robots.txt"] = REFUSAL
    assert fetch(site, only=["robots.txt"], older_than=1).asked == 0
    assert fetch(site, only=["robots.txt"], older_than=0).sites["refused"] == 1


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
        (redirect("/robots.txt"), "failing"),
        (redirect("file:///etc/hostname"), "failing"),
        (redirect("http://[/"), "failing"),
        (lambda handler: time.sleep(3), "failing"),
        (lambda handler: handler.wfile.write(b"Hello\r\n\r\n"), "failing"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(80 << 20))), "failing"),
    ],
    ids=range(9),
)
def test_a_failure_lifts_nothing_and_ends_the_visit(reply, state, serve, fetch):
    old, new = serve({"/robots.txt": REFUSAL}), serve({"/robots.txt": reply})
    fetch(old, only=["robots.txt"])
    old.files["/robots.txt"] = reply
    fetch(old, new, older_than=0, timeout=1)
    assert (fetch.verdict(old.url).dropped, fetch.verdict(new.url).robots_txt, new.paths) == (
        True,
        state,
        ["/robots.txt"],
    )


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


def test_redirects_are_bounded_and_carry_no_cookie_or_credentials(serve, fetch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    target = serve({"/r.txt": REFUSAL})
    site = serve({"/robots.txt": (302, {"Location": "/hop", "Set-Cookie": "a=b"}, "")})
    site.files["/hop"] = redirect(f"{target.url.replace('//', '//me:secret@')}/r.txt")
    maze = serve({"/robots.txt": redirect("/0")} | {f"/{n}": redirect(f"/{n + 1}") for n in range(20)})
    fetch(site.url.replace("//", "//me:secret@"), maze, only=["robots.txt"])
    assert (fetch.verdict(site.url).dropped, len(maze.paths)) == (True, 6)
    assert {name for _, headers, _ in site.requests + target.requests for name in headers} == {
        "Host",
        "User-Agent",
        "Accept",
        "Accept-Encoding",
    }


def test_the_store_keeps_no_page(serve, fetch, tmp_path):
    page = "<html>" + " " * 300 + "SECRET"
    fetch(serve({"/robots.txt": page, "/ai.txt": (404, {}, "SECRET"), "/trust.txt": redirect("/"), "/": page}))
    assert b"SECRET" not in b"".join(map(gzip.decompress, tree(tmp_path / "sites/fetched").values()))


def test_certificates_are_verified(serve, fetch, tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    certificates = [
        authority.issue_cert("127.0.0.1"),
        authority.issue_cert("other.test"),
        trustme.CA().issue_cert("127.0.0.3"),
    ]
    sites = [serve({"/robots.txt": REFUSAL}, certificate) for certificate in certificates]
    assert fetch(*sites).causes == {"bad certificate or TLS": 2}
    assert [bool(site.requests) for site in sites] == [True, False, False]


def test_the_guard_holds_for_names_spellings_and_redirects(serve, fetch, monkeypatch):
    inner = serve({})
    hosts = ["127.0.0.1", "inner.test", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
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


def test_which_addresses_are_public():
    private = (
        "0.0.0.0 10.0.0.1 100.100.100.200 169.254.169.254 172.16.0.1 192.168.0.1 192.0.0.192 224.0.0.1 168.63.129.16"
    )
    private += " :: ::1 fe80::1%1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert list(filter(is_public, private.split())) == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))
    assert [literal_address(host) for host in ("012.1", "a.localhost", "a.example")] == ["10.0.0.1", "127.0.0.1", None]


def test_one_connection_to_a_host_and_a_few_to_an_address(serve, fetch):
    running, peaks, lock = Counter(), Counter(), threading.Lock()

    def slowly(handler):
        for step in (1, -1):
            with lock:
                for key in (handler.headers["Host"].partition(":")[0], "all"):
                    running[key] += step
                    peaks[key] = max(peaks[key], running[key])
            time.sleep(0.05 * (step > 0))
        handler.wfile.write(b"HTTP/1.0 404 No\r\n\r\n")

    site = serve({"/robots.txt": slowly})
    with Server(("127.0.0.1", 0), Handler) as second:
        second.files, second.requests = site.files, site.requests
        threading.Thread(target=second.serve_forever, args=[0.01], daemon=True).start()
        fetch(
            *(f"http://{n}.test:{each.server_port}" for n in range(12) for each in (site, second)), only=["robots.txt"]
        )
        second.shutdown()
    assert (peaks.pop("all"), set(peaks.values()), len(site.requests)) == (client.CONNECTIONS_TO_AN_ADDRESS, {1}, 24)


def test_a_proxy_is_used_and_its_limits_are_told(serve, fetch, monkeypatch, caplog):
    proxy = serve({"http://far.example/robots.txt": REFUSAL})
    monkeypatch.setenv("http_proxy", proxy.url)
    assert fetch("http://far.example", proxy, only=["robots.txt"], allow_private=False).sites["refused"] == 1
    assert (proxy.paths, "A proxy looks up" in caplog.text) == (["http://far.example/robots.txt"], True)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(warcfilter.WarcfilterError, match="proxy cannot be reached"):
        fetch("http://other.example")


@pytest.mark.parametrize("count", [3, 1000])
def test_without_dns_no_site_is_recorded_as_dead(count, fetch, tmp_path):
    with pytest.raises(warcfilter.WarcfilterError, match="on this side"):
        fetch(*(f"{n}.example" for n in range(count)))
    assert tree(tmp_path / "sites") == {}


def test_dead_names_among_live_ones_are_only_failures(serve, fetch):
    sites = [f"http://a.test:{serve({}).server_port}", *(f"{n}.example" for n in range(150))]
    for _ in range(2):
        assert fetch(*sites, only=["robots.txt"]).causes == {"name not found": 150}


def test_without_file_handles_it_stops(serve, fetch, monkeypatch):
    def fail(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    site = serve({})
    monkeypatch.setattr(client.Client, "guarded_socket", fail)
    with pytest.raises(warcfilter.WarcfilterError, match="Too many open files"):
        fetch(site)


def test_an_overwhelmed_resolver_is_asked_again_more_slowly(serve, fetch, monkeypatch):
    site, room, look_up = serve({}), threading.Semaphore(2), socket.getaddrinfo

    def overwhelmed(*arguments, **options):
        if not room.acquire(blocking=False):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        time.sleep(0.005)
        room.release()
        return look_up(*arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", overwhelmed)
    summary = fetch(*(f"http://{n}.test:{site.server_port}" for n in range(200)), only=["robots.txt"])
    assert summary.sites == {"answered": 200}


@pytest.mark.parametrize("way_on", ["resume", "give up"])
def test_after_a_kill(way_on, serve, tmp_path):
    done, busy, last = serve({"/robots.txt": REFUSAL}), serve({"/robots.txt": (429, {}, "")}), serve({})
    last.files["/robots.txt"] = lambda handler: time.sleep(60)
    (tmp_path / "hosts.txt").write_text("\n".join(site.url for site in (done, busy, last)))
    command = [
        "sites",
        "fetch",
        tmp_path / "hosts.txt",
        "-o",
        tmp_path / "sites",
        "--allow-private",
        "--older-than",
        "0",
    ]
    with subprocess.Popen([*COMMAND, *command, "--connections", "1"]) as process:
        wait_for(lambda: last.requests)
        process.send_signal(signal.SIGKILL)
    with open(next(tmp_path.glob("sites/fetched/*.open")), "ab") as file:
        file.write(b"\x1f\x8b\x08 half a record")
    with pytest.raises(warcfilter.UsageError, match="was interrupted"):
        warcfilter.load_judge(sites=tmp_path / "sites")
    last.files["/robots.txt"] = REFUSAL
    run(*(command if way_on == "resume" else ["sites", "build", "-o", tmp_path / "sites", "--give-up"]))
    judge = warcfilter.load_judge(sites=tmp_path / "sites")
    assert (judge.url(done.url).dropped, judge.url(last.url).dropped) == (True, way_on == "resume")
    assert (len(done.paths), len(busy.paths)) == (len(SITE_PATHS), 1)
