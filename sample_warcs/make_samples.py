"""Writes the sample segment: invented pages on `.example` hosts, laid out as Common Crawl does.

With the `test` extra installed, run: python -m sample_warcs.make_samples
"""

import io
import json
import re
import uuid
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from warcio.archiveiterator import ArchiveIterator
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from sample_warcs import media
from sample_warcs.wat import write_wat

HERE = Path(__file__).parent
NAME = "SAMPLE-20260518120000-{:05}.warc.gz"
PAGES_FETCHED, SITE_FILES_FETCHED = "2026-05-18T12:00:00Z", "2026-05-17T09:30:00Z"


class Fetch(NamedTuple):
    url: str
    body: bytes
    headers: tuple[str, ...] = ()
    type: str = "text/html"
    status: str = "200 OK"


def page(url: str, title: str, *headers: str, head: str = "", text: str = "", status: str = "200 OK") -> Fetch:
    markup = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="stylesheet" href="/static/site.css">
{head}
</head>
<body>
<nav><a href="/">Home</a> <a href="/about">About</a> <a href="/archive">Archive</a></nav>
<article>
<h1>{title}</h1>
<p>These notes were written over a wet spring, and corrected in the summer that followed.</p>
{text}
</article>
</body>
</html>
"""
    return Fetch(url, markup.encode(), headers, status=status)


def meta(name: str, content: str) -> str:
    return f'<meta name="{name}" content="{content}">'


NOAI = meta("robots", "noai")
CLEAN_AND_LOOK_ALIKES = [
    page("https://garden.example/beans", "Growing beans on a balcony"),
    page("https://garden.example/compost", "Compost in ten weeks", head=meta("robots", "index, max-snippet:-1")),
    page("https://rail.example/timetables", "Reading old timetables", "TDM-Reservation: 0"),
    page("https://wiki.example/Tide", "Tide", "Content-Usage: train-ai=y"),
    page("https://wiki.example/Missing", "No such page", status="404 Not Found"),
    page("https://howto.example/opt-out", "How to opt out", text=f"<code>{NOAI.replace('<', '&lt;')}</code>"),
    page("https://howto.example/tags", "Posts about noai", head=meta("keywords", "noai, noml")),
    page("https://howto.example/template", "A site template", head=f"<!-- {NOAI} -->"),
    Fetch("https://howto.example/snippet.txt", NOAI.encode(), type="text/plain"),
    page("https://shop.example/basket", "Your basket", head=meta("robots", "noindex, nofollow")),
    page("https://shop.example/sale", "Spring sale", "X-Robots-Tag: noarchive, nosnippet"),
    page("https://shop.example/prices", "Price list", head=meta("robots", "nocache, noimageindex")),
]
REFUSING = [
    page("https://gallery.example/herons", "Herons in ink", head=meta("robots", "noai, noimageai")),
    page("https://gallery.example/owls", "Owls in charcoal", "X-Robots-Tag: noimageai"),
    page("https://poems.example/harbour", "Harbour poems", "X-Robots-Tag: noml"),
    page("https://poems.example/orchard", "Orchard poems", head=meta("googlebot", "noml")),
    page("https://maps.example/coast", "Mapping the coast", "Robots-Tag: *;noai"),
    page("https://recipes.example/rye", "Rye bread", head=meta("bingbot", "ai-training:disallow")),
    page(
        "https://journal.example/articles/17",
        "Lichens as a measure of clean air",
        "TDM-Reservation: 1",
        "TDM-Policy: https://journal.example/tdm-policy.json",
    ),
    page("https://journal.example/articles/18", "Mosses of the north", head=meta("tdm-reservation", "true")),
    page("https://essays.example/walking", "On walking", "Content-Usage: train-ai=n"),
    page("https://forum.example/t/42", "Which lathe?", "Content-Signal: search=yes, ai-train=no"),
    page("https://course.example/lesson-1", "Knots, lesson 1", "X-Learners-Tag: noindex"),
    Fetch("https://broken.example/", bytes(range(256)), ("Content-Encoding: gzip",)),
]


def site_file(url: str, *lines: str) -> Fetch:
    return Fetch(url, "\n".join([*lines, ""]).encode(), type="text/plain")


def robots(host: str, *lines: str) -> Fetch:
    return site_file(f"https://{host}/robots.txt", *lines)


JUDGED_BY_SITE_FILES = [
    page("https://news.example/politics/budget", "The budget, line by line"),
    page("https://news.example/press/contact", "Press contacts"),
    page("http://moved.example/diary", "A beekeeper's year"),
    page("https://club.example/members/minutes", "Minutes of the May meeting"),
    page("https://toys.example/kites", "Box kites"),
    page("https://letters.example/1911", "Letters from 1911"),
    page("https://blog.example/sourdough", "A starter that survives holidays"),
    page("https://reviews.example/kettles", "Six kettles, boiled"),
    page("https://books.example/excerpts/salt", "Salt: the first chapter"),
    page("https://studio.example/portfolio", "Portfolio"),
    page("https://school.example/fractions", "Fractions with paper"),
    page("https://busy.example/", "Back soon"),
]
SITE_FILES = [
    robots("garden.example", "User-agent: *", "Disallow: /admin/"),
    robots("wiki.example", "User-agent: Applebot", "User-agent: ChatGPT-User", "Disallow: /"),
    robots("news.example", "User-agent: GPTBot", "User-agent: Google-Extended", "Disallow: /", "Allow: /press/"),
    Fetch("http://moved.example/robots.txt", b"", ("Location: https://cdn.example/r.txt",), status="301 Moved"),
    site_file("https://cdn.example/r.txt", "User-agent: ClaudeBot", "Disallow: /"),
    robots("club.example", "User-agent: CCBot", "Disallow: /members/"),
    robots("toys.example", "User-agent: Amazonbot", "Disallow: /"),
    robots("letters.example", "# We reserve text and data mining.", "User-agent: __usage_ai-training", "Disallow: /"),
    robots("blog.example", "User-agent: *", "Content-Signal: search=yes, ai-train=no", "Allow: /"),
    robots("reviews.example", "User-agent: *", "Content-Usage: train-ai=n"),
    site_file("https://books.example/.well-known/tdmrep.json", '[{"location": "/excerpts/", "tdm-reservation": 1}]'),
    site_file("https://studio.example/ai.txt", "User-agent: *", "Disallow: *.png", "Disallow: /"),
    site_file("https://school.example/learners.txt", "User-agent: *", "Disallow: /"),
    page("https://rail.example/robots.txt", "No such page", status="404 Not Found"),
    page("https://busy.example/robots.txt", "Try later", status="503 Service Unavailable"),
]


RSL = """<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license>
<permits type="usage">ai-train</permits><payment type="subscription"/>
</license></content></rsl>"""
SITE_FILES += [
    robots("magazine.example", "License: https://magazine.example/licence.xml", "User-agent: *", "Allow: /"),
    site_file("https://magazine.example/licence.xml", RSL),
    robots("school.example", "User-agent: *", "DisallowAITraining: /", "Allow: /"),
    site_file("https://studio.example/.well-known/trust.txt", "datatrainingallowed=no"),
]


def files_and_licences() -> list[Fetch]:
    def mining(value: str) -> bytes:
        return media.xmp(media.PLUS, "DataMining", media.VOCABULARY + value)

    paper = media.pdf(media.xmp(media.TDM, "reservation", "1"), compressed=True)
    return [
        Fetch("https://journal.example/articles/17.pdf", paper, type="application/pdf"),
        Fetch("https://rail.example/1954.pdf", media.pdf(), type="application/pdf"),
        Fetch("https://rail.example/1955.pdf", media.pdf()[:300], type="application/pdf"),
        Fetch("https://books.example/salt.epub", media.book("1"), type="application/epub+zip"),
        Fetch("https://photos.example/dunes.jpg", media.image("jpeg", mining("DMI-PROHIBITED")), type="image/jpeg"),
        Fetch("https://photos.example/cliffs.png", media.image("png", mining("DMI-ALLOWED")), type="image/png"),
        Fetch("https://photos.example/fog.jpg", media.signed("jpeg", {"ai_training": "notAllowed"}), type="image/jpeg"),
        page("https://quarterly.example/spring", "Spring", head=f'<script type="application/rsl+xml">{RSL}</script>'),
        page("https://magazine.example/ferries", "The last ferries"),
        page("https://gazette.example/", "Gazette", 'Link: </terms.xml>; rel="license"; type="application/rsl+xml"'),
    ]


def write(path: Path, fetches: list[Fetch], date: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        writer = WARCWriter(file, gzip=True, warc_version="1.0")

        def add(kind: str, url: str, payload: bytes, http=None, **fields: str) -> str:
            record_id = f"<urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, f'{kind} {url or path.name} {date}')}>"
            headers = {"WARC-Type": kind, "WARC-Date": date, "WARC-Record-ID": record_id}
            headers |= {f"WARC-{name.replace('_', '-')}": value for name, value in fields.items()}
            content_type = "" if http else "application/warc-fields"
            writer.write_record(
                writer.create_warc_record(
                    url, kind, io.BytesIO(payload), len(payload), content_type, headers, http_headers=http
                )
            )
            return record_id

        add("warcinfo", "", b"description: invented sample pages\r\n", Filename=path.name)
        for url, body, lines, content_type, status in fetches:
            _, _, host, target = url.split("/", 3)
            asking = [("User-Agent", "CCBot/2.0"), ("Accept-Encoding", "br,gzip"), ("Host", host)]
            request = add(
                "request", url, b"", StatusAndHeaders(f"GET /{target} HTTP/1.1", asking, is_http_request=True)
            )
            headers = [("Content-Type", content_type), *(tuple(line.split(": ", 1)) for line in lines)]
            http = StatusAndHeaders(status, [*headers, ("Content-Length", str(len(body)))], "HTTP/1.1")
            response = add("response", url, body, http, Concurrent_To=request, Identified_Payload_Type=content_type)
            add("metadata", url, b"fetchTimeMs: 120\r\n", Concurrent_To=response)


def write_text(warc: Path, path: Path) -> None:
    """Extracted text in FineWeb's shape, from which the headers and tags are gone."""
    path.parent.mkdir(exist_ok=True)
    with open(warc, "rb") as file, open(path, "w") as lines:
        for record in ArchiveIterator(file):
            if record.rec_type == "response":
                text = " ".join(re.findall("<(?:h1|p)>(.*)</", record.content_stream().read().decode()))
                row = {"id": record.rec_headers["WARC-Record-ID"], "url": record.rec_headers["WARC-Target-URI"]}
                print(json.dumps({"text": text} | row), file=lines)


def write_fineweb(text: Path, path: Path) -> None:
    """The same documents with FineWeb's columns, counting a word as a token."""
    more = {"dump": "SAMPLE-2026-21", "date": "2026-05-18T12:00:00Z", "language": "en"}
    rows = [
        row | more | {"token_count": len(row["text"].split())} for row in map(json.loads, text.read_text().splitlines())
    ]
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def main(folder: Path = HERE) -> None:
    pages = [fetch for pair in zip(CLEAN_AND_LOOK_ALIKES, REFUSING, strict=True) for fetch in pair]
    write(folder / "warc" / NAME.format(0), pages, PAGES_FETCHED)
    write(folder / "warc" / NAME.format(1), JUDGED_BY_SITE_FILES, PAGES_FETCHED)
    write(folder / "warc" / NAME.format(2), files_and_licences(), PAGES_FETCHED)
    for warc in (folder / "warc").iterdir():
        write_wat(warc, folder / "wat" / warc.name.replace(".warc", ".warc.wat"))
    write_text(folder / "warc" / NAME.format(1), folder / "text/pages.jsonl")
    write_fineweb(folder / "text/pages.jsonl", folder / "fineweb/000_00000.parquet")
    write(folder / "robotstxt" / NAME.format(0), SITE_FILES, SITE_FILES_FETCHED)


if __name__ == "__main__":
    main()
