"""Builds WARC bytes by hand, so that tests can make every defect, and reads results with other tools."""

import base64
import gzip
import hashlib
import io
import itertools
import json
import subprocess
import sys
import tarfile
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import brotli
import pyarrow.parquet as pq
from warcio.archiveiterator import ArchiveIterator

from sample_warcs.wat import write_wat

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_warcs"
COMMAND = [sys.executable, "-m", "warcfilter"]
PRESETS = ["literal", "default", "strict"]
FETCHED = datetime(2026, 5, 18, 12, tzinfo=UTC)
NOAI = '<meta name="robots" content="noai">'
_numbers = itertools.count(1)


def new_id():
    return f"<urn:uuid:{uuid.uuid5(uuid.NAMESPACE_URL, str(next(_numbers)))}>"


def sha1(data):
    return "sha1:" + base64.b32encode(hashlib.sha1(data).digest()).decode()


def record(kind, url, block, *, id=None, days=0, length=None, **fields):
    """Keywords such as `Concurrent_To` become `WARC-Concurrent-To`."""
    lines = {
        "WARC-Type": kind,
        "WARC-Record-ID": id or new_id(),
        "WARC-Date": (FETCHED + timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "WARC-Target-URI": url,
        "Content-Type": fields.pop("type", f"application/http; msgtype={kind}"),
        "Content-Length": len(block) if length is None else length,
    } | {f"WARC-{name.replace('_', '-')}": value for name, value in fields.items()}
    head = "".join(f"{name}: {value}\r\n" for name, value in lines.items() if value is not None)
    return b"WARC/1.0\r\n" + head.encode() + b"\r\n" + block + b"\r\n\r\n"


def http(body=b"", headers=(), status=200, content_type="text/html", line_end="\r\n"):
    lines = [f"HTTP/1.1 {status} X", *([f"Content-Type: {content_type}"] if content_type else []), *headers]
    return line_end.join([*lines, "", ""]).encode() + (body.encode() if isinstance(body, str) else body)


def html(head="", body=""):
    return f"<!doctype html><html><head>{head}</head><body><p>Some text.</p>{body}</body></html>"


def response(url, head="", headers=(), **fields):
    return record("response", url, http(html(head), headers), **fields)


def request(url, **fields):
    return record("request", url, b"GET / HTTP/1.1\r\nUser-Agent: CCBot/2.0\r\n\r\n", **fields)


def metadata(url, **fields):
    return record("metadata", url, b"fetchTimeMs: 1\r\n", type="application/warc-fields", **fields)


def warcinfo():
    return record("warcinfo", None, b"software: tests\r\n", type="application/warc-fields")


def capture(url, head="", headers=(), block=None, id=None):
    """The three records that Common Crawl writes."""
    asked, answered = new_id(), id or new_id()
    return [
        request(url, id=asked),
        record("response", url, block or http(html(head), headers), id=answered, Concurrent_To=asked),
        metadata(url, Concurrent_To=answered),
    ]


def site_file(url, text="", status=200, location=None, days=-1, headers=()):
    block = http(text, [f"Location: {location}"] if location else headers, status, "text/plain")
    return record("response", url, block, days=days)


def gz(records):
    return b"".join(gzip.compress(data, mtime=0) for data in records)


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gz(records) if path.suffix == ".gz" else b"".join(records))
    return path


def chunked(data, size=7):
    chunks = [data[i : i + size] for i in range(0, len(data), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


CODINGS = {
    "gzip": gzip.compress,
    "br": brotli.compress,
    "chunked": chunked,
    "garbled": lambda data: data[:12] + bytes(byte ^ 0x5A for byte in data[12:]),
}


def load_cases(*names):
    """Each case gets a host of its own."""
    lines = [line for name in names for line in (ROOT / "tests/cases" / name).read_text("utf-8").splitlines()]
    cases = [json.loads(line.replace("HOST", f"case{number}.example")) for number, line in enumerate(lines, 1)]
    return [{"url": f"https://case{number}.example/page"} | case for number, case in enumerate(cases, 1)]


def case_block(case):
    style = f"<style>{'p{color:red}' * (case.get('style_bytes', 0) // 12)}</style>"
    body = case.get("payload", html(style + case.get("head", ""), case.get("body", "")))
    body = body.encode(case.get("charset", "utf-8"))
    for coding in case.get("stored_as", ()):
        body = CODINGS[coding](body)
    content_type = case.get("content_type", "text/html")
    return http(body, case.get("headers", ()), case.get("status", 200), content_type, case.get("line_end", "\r\n"))


def is_dropped(case, preset):
    return [*PRESETS, "never"].index(case["dropped_from"]) <= PRESETS.index(preset)


def wrong_cases(cases, found, preset):
    """What was found for each case that did not get its verdict, or the signals that it states."""
    return {
        case["name"]: answer
        for case, row in zip(cases, found, strict=True)
        if (answer := (row["dropped"], row["signals"], row["tdm_policy"]))
        != (is_dropped(case, preset), case.get("signals", row["signals"]), case.get("tdm_policy"))
    }


def rows(out):
    table = pq.read_table(Path(out) / "index")
    return table.sort_by([("warc_filename", "ascending"), ("capture_number", "ascending")]).to_pylist()


def read_back(data):
    """The type and URL of each record, according to warcio."""
    stream = io.BytesIO(data if isinstance(data, bytes) else data.read_bytes())
    return [(r.rec_type, r.rec_headers["WARC-Target-URI"]) for r in ArchiveIterator(stream)]


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in sorted(Path(folder).rglob("*")) if p.is_file()}


def run(*arguments, status=0, **options):
    """Run the real command."""
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=240, **options)
    done.stderr = done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def jsonl(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def tar(path, members, kind=tarfile.PAX_FORMAT):
    """`members` maps each name to its bytes, or to a value that is written as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w", format=kind) as shard:
        for name, content in members.items():
            data, member = (
                content if isinstance(content, bytes) else json.dumps(content).encode(),
                tarfile.TarInfo(name),
            )
            member.size = len(data)
            shard.addfile(member, io.BytesIO(data))
    return path


def untar(path):
    with tarfile.open(path) as shard:
        return {member.name: shard.extractfile(member).read() for member in shard}


def store_of(folder, *files):
    """A site store of these captures. A host alone stands for a robots.txt that refuses GPTBot."""
    import warcfilter

    refusal = "User-agent: GPTBot\nDisallow: /\n"
    records = [site_file(f"https://{file}/robots.txt", refusal) if isinstance(file, str) else file for file in files]
    warcfilter.build_sites(write(folder.with_suffix(".warc"), records), folder)
    return folder


CRAWL = "CC-MAIN-2026-21"


def common_crawl(root, segments=2, files=2):
    """A small crawl in its layout. In segment N, robots.txt refuses the host `N.example` alone."""
    listings = {"warc": [], "robotstxt": [], "wat": []}
    info = record("warcinfo", None, f"isPartOf: {CRAWL}\r\n".encode(), type="application/warc-fields")
    for segment, number in itertools.product(range(segments), range(files)):
        pages = [r for host in range(segments) for r in capture(f"https://{host}.example/{number}")]
        robots = site_file(f"https://{segment if number else 'other'}.example/robots.txt", "User-agent: *\nDisallow: /")
        for part, records in (("warc", pages), ("robotstxt", [robots])):
            listings[part].append(f"crawl-data/{CRAWL}/segments/{segment}/{part}/{segment}-{number}.warc.gz")
            write(root / listings[part][-1], [info, *records])
    for name in listings["warc"]:
        listings["wat"].append(name.replace("/warc/", "/wat/").replace(".warc", ".warc.wat"))
        write_wat(root / name, root / listings["wat"][-1])
    for part, names in listings.items():
        (root / f"crawl-data/{CRAWL}/{part}.paths.gz").write_bytes(gzip.compress("\n".join(names).encode()))
    return listings
