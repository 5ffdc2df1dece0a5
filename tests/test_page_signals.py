import gzip
import random
import time
import zlib
from compression import zstd

import brotli
import pytest

import warcfilter
from tests.builders import (
    NOAI,
    PRESETS,
    SAMPLES,
    capture,
    case_block,
    chunked,
    html,
    http,
    is_dropped,
    load_cases,
    read_back,
    rows,
    write,
    wrong_cases,
)

URL = "https://a.example/"
CASES = load_cases("pages.jsonl", "more-pages.jsonl", "rsl-pages.jsonl", "missed-pages.jsonl", "lookalike-pages.jsonl")


@pytest.mark.parametrize("preset", PRESETS)
def test_cases(preset, tmp_path, out):
    warc = write(tmp_path / "a.warc.gz", [r for case in CASES for r in capture(case["url"], block=case_block(case))])
    warcfilter.filter(warc, out, policy=preset)
    assert wrong_cases(CASES, rows(out), preset) == {}
    kept = [case["url"] for case in CASES if not is_dropped(case, preset) for _ in range(3)]
    assert [url for _, url in read_back(out / "warc/a.warc.gz")] == kept


def test_a_verdict_carries_its_evidence():
    verdict = warcfilter.judge(URL, [("X-Robots-Tag", "nofollow"), ("x-robots-tag", "GPTBot/1.2: noml")])
    assert (verdict.dropped, verdict.reason, verdict.signals) == (True, "noml", ["nofollow", "noml"])
    assert verdict.deciding.agents == ("gptbot",)
    assert verdict.deciding.evidence.text == "GPTBot/1.2: noml"


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


ENCODERS = [
    ("gzip", gzip.compress),
    ("X-GZIP", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:])),
    ("deflate", zlib.compress),
    ("deflate", raw_deflate),
    ("br", brotli.compress),
    ("zstd", zstd.compress),
    ("gzip, br", lambda data: brotli.compress(gzip.compress(data))),
]


@pytest.mark.parametrize(("coding", "encode"), ENCODERS)
def test_codings_whole_cut_and_falsely_claimed(coding, encode):
    page = html(NOAI, random.Random(1).randbytes(200_000).hex()).encode()
    headers = {"Content-Encoding": coding}
    stored = encode(page)
    for body in (stored, stored[:-5000], page):
        assert warcfilter.judge(URL, headers, body).signals == ["noai"]
    assert warcfilter.judge(URL, headers | {"Transfer-Encoding": "chunked"}, chunked(stored, 999)[:-50]).dropped
    assert not warcfilter.judge(URL, headers, encode(html().encode())).dropped
    assert not warcfilter.judge(URL, headers, b"").dropped


@pytest.mark.parametrize("coding", ["gzip", "deflate", "br", "zstd", "compress"])
def test_noise_is_unreadable_only_as_a_page(coding):
    for seed in range(200):
        noise = random.Random(seed).randbytes(3000)
        assert warcfilter.judge(URL, {"Content-Encoding": coding}, noise).reason == "unreadable", seed
    assert not warcfilter.judge(URL, {"Content-Encoding": coding, "Content-Type": "video/mp4"}, noise).dropped


@pytest.mark.parametrize("encode", [gzip.compress, zstd.compress, chunked, lambda data: chunked(gzip.compress(data))])
def test_a_coded_page_without_its_label_is_still_read(encode):
    assert warcfilter.judge(URL, {"Content-Type": "text/html"}, encode(html(NOAI).encode())).reason == "noai"


@pytest.mark.parametrize("start", ["0\r\n", "1\r\n", "ff\n", "é"])
def test_a_page_that_only_looks_coded(start):
    assert warcfilter.judge(URL, {}, start + NOAI + "\x1b$B").reason == "noai"


@pytest.mark.parametrize(("others", "reason"), [(900, "rsl"), (1100, "unreadable")])
def test_a_refusal_after_many_licences(others, reason):
    licence = '<script type="application/rsl+xml"><rsl><content url="{}"><license>{}</license></content></rsl></script>'
    page = "".join(licence.format(f"/{n}.jpg", "") for n in range(others))
    assert warcfilter.judge(URL, {}, page + licence.format("/", "<prohibits>all</prohibits>")).reason == reason


@pytest.mark.parametrize(
    "headers", [{"X-Robots-Tag": ["all", "noai"]}, [(b"X-Robots-Tag", b"noai")], {"Age": 1, "x-robots-tag": "noai"}]
)
def test_headers_as_programs_hold_them(headers):
    assert warcfilter.judge(URL, headers).reason == "noai"


def test_a_capture_can_be_judged_again():
    for found, verdict in warcfilter.captures(SAMPLES / "warc", sites=False):
        assert warcfilter.judge(found.url, found.headers, found.body).dropped == verdict.dropped


@pytest.mark.parametrize("encode", [gzip.compress, zstd.compress, lambda data: brotli.compress(data, quality=1)])
def test_a_bomb_is_unreadable(encode):
    stored = encode(b" " * ((64 << 20) + 1))
    coding = {0x1F: "gzip", 0x28: "zstd"}.get(stored[0], "br")
    assert warcfilter.judge(URL, {"Content-Encoding": coding}, stored).reason == "unreadable"


@pytest.mark.parametrize(
    "block",
    [
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + http(headers=["X-Robots-Tag: noai"]),
        b"HTTP/1.1 200 OK\r\nA: b\nX-Robots-Tag: noai\r\n\r\n",
        b"\r\nHTTP/2 200\r\nX-Robots-Tag : noai",
        b"Content-Type: text/plain\r\nX-Robots-Tag: noai\r\n\r\n",
        http(headers=["Set-Cookie: " + "x" * 200_000, "X-Robots-Tag: noai"]),
        html(NOAI).encode(),
        *(
            line + b"\r\nX-Robots-Tag: noai\r\n\r\n"
            for line in (b"HTTP 200 Document follows", b"ICY 200 OK", b"200 OK")
        ),
    ],
    ids=["interim", "mixed line ends", "no end", "no status line", "long", "HTTP/0.9", "no version", "ICY", "bare"],
)
def test_odd_responses_are_read(block, tmp_path):
    [(_, verdict)] = warcfilter.captures(write(tmp_path / "a.warc", capture(URL, block=block)))
    assert verdict.signals == ["noai"]


HOSTILE = {
    "formatting": lambda n: "<p>" + "".join(f"<b a={i}>" for i in range(n // 20)) + "</p><p>x" * (n // 20),
    "spans and items": lambda n: "<span>" * (n // 10) + "<li>" * (n // 10),
    "nesting": lambda n: "<div>" * (n // 5),
    "foreign nesting": lambda n: "<svg>" + "<g>" * (n // 7) + "</x>" * (n // 7) + "</svg>",
    "noscripts": lambda n: "<noscript>" * (n // 10),
    "metas": lambda n: "".join(f'<meta name="bot{i}" content="noindex">' for i in range(n // 45)),
    "tags in a script": lambda n: '<script type="application/rsl+xml">/rsl' + "<meta noai>" * (n // 11) + "</script>",
    "tags in a comment": lambda n: "<!--" + "<meta noai>" * (n // 11) + "-->",
    "words in one tag": lambda n: '<meta a="-snippet' + "0" * (n // 2) + "&#65;" * (n // 10) + '">',
    "bare metas": lambda n: "<meta>" * (n // 6),
    "scripts": lambda n: "<script></script>" * (n // 17),
    "attributes": lambda n: "<meta " + " ".join(f"a{i}=none" for i in range(n // 13)) + ">",
    "quotes": lambda n: "<meta a=\"<meta b='" * (n // 18) + "'\">'\">",
    "directives": lambda n: '<meta name="robots" content="' + "".join(f"a{i}:none," for i in range(n // 13)) + '">',
    "tags and names": lambda n: "".join(f'<meta name="{i},a,b,c,d,e,f" content=noml,noai>' for i in range(n // 52)),
    "short tags": lambda n: "<meta name=a content=none>" * (n // 26),
    "names": lambda n: '<meta name="' + "bot," * 99 + '" content="' + "noindex," * (n // 8) + '">',
}


@pytest.mark.parametrize("form", HOSTILE)
def test_hostile_pages_get_their_verdict_in_linear_time(form):
    def seconds(size):
        page = HOSTILE[form](size) + NOAI
        start = time.process_time()
        assert warcfilter.judge(URL, {}, page).reason == "noai"
        return time.process_time() - start

    assert seconds(2_000_000) < 40 * seconds(200_000) + 0.2  # Quadratic would be a hundredfold.


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "iso2022_jp", "shift_jis", "utf-8"])
@pytest.mark.parametrize("damage", [b"\xa9", b"\xd8\xd8a\0", b"\x1b$B<"])
def test_damage_after_a_tag_does_not_hide_it(encoding, damage):
    assert warcfilter.judge(URL, {}, f"<p>写真{NOAI}<p>x".encode(encoding) + damage).reason == "noai"


def test_a_url_without_a_scheme_is_matched_by_an_inline_licence():
    terms = '<content url="/é"><license><prohibits>ai-train</prohibits></license></content>'
    assert warcfilter.judge(
        "a.example/é", {}, f'<script type="application/rsl+xml"><rsl>{terms}</rsl></script>'
    ).dropped


def test_a_stray_escape_before_a_tag_does_not_hide_it():
    assert warcfilter.judge(URL, {}, f"<title>é \x1b$B3</title>{NOAI}").reason == "noai"
