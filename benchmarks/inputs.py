"""Builds the benchmarks' inputs, once. Run in a child process, since a process inherits its parent's peak memory."""

import gzip
import io
import itertools
import json
import multiprocessing
import random
import re
import shutil
import uuid
from functools import cache, partial, wraps
from pathlib import Path

_ID = re.compile(rb"<urn:uuid:([^>]+)>")
_ORIGIN = re.compile(rb"(?i)(WARC-Target-URI: *<?)\w+://[^/\r\n]*")
_WARCINFO = b"WARC/1.0\r\nWARC-Type: warcinfo\r\nContent-Length: 27\r\n\r\nisPartOf: CC-MAIN-2026-21\r\n\r\n\r\n"
ROWS_PER_PART = 25_000
PAGES_PER_HOST = 40


def built_once(build):
    """`build` gets a path to fill. The caller gives the path at which the result is kept."""

    @wraps(build)
    def get(path: Path, *arguments) -> Path:
        if not path.exists():
            draft = path.parent / "draft" / path.name
            shutil.rmtree(draft.parent, ignore_errors=True)
            draft.parent.mkdir(parents=True)
            child = multiprocessing.get_context("fork").Process(target=build, args=(draft, *arguments))
            child.start()
            child.join()
            if child.exitcode:
                raise SystemExit(f"could not build {path}")
            draft.rename(path)
        return path

    return get


def origin(number: int) -> str:
    return f"https://www.site{number}.example"


@cache
def groups_of(seed: Path) -> list[list[tuple[bytes, bytes]]]:
    """The head and the rest of each record of each capture."""
    from warcfilter.warc.groups import group_records
    from warcfilter.warc.reader import Reader

    with open(seed, "rb") as file:
        return [
            [(bytes(r.data[r.start : r.block_start]), bytes(r.data[r.block_start : r.end])) for r in group.records]
            for group in group_records(Reader(file.read))
            if group.main
        ]


def _copy(seed: Path, response_line: bytes, copy: int) -> bytes:
    groups, members = groups_of(seed), []
    for number, records in enumerate(groups, copy * len(groups)):
        for head, rest in records:
            head = _ID.sub(lambda m: f"<urn:uuid:{uuid.uuid5(uuid.UUID(int=copy), m[1].decode())}>".encode(), head)
            head = _ORIGIN.sub(rb"\1" + origin(number).encode(), head)
            head = head.replace(b"Type: response\r\n", b"Type: response\r\n" + response_line)
            members.append(gzip.compress(head + rest, 6, mtime=0))
    return b"".join(members)


@built_once
def grown_warc(path: Path, seed: Path, size: float, response_line: bytes = b"") -> None:
    """Copies of a WARC file, with distinct record ids and a distinct host for each capture."""
    with multiprocessing.get_context("fork").Pool() as pool, open(path, "wb") as file:
        file.write(gzip.compress(_WARCINFO, mtime=0))
        for start in itertools.count(0, 4):
            for copy in pool.map(partial(_copy, seed, response_line), range(start, start + 4)):
                file.write(copy)
                if file.tell() >= size:
                    return


@built_once
def news_pages(path: Path, seed: Path) -> None:
    """The smaller pages of a WARC file, 180 kB on average, of which one in eight gets `noarchive` or `noindex`."""
    groups = sorted(groups_of(seed), key=lambda group: sum(len(rest) for _, rest in group))
    sizes = itertools.accumulate(sum(len(rest) for _, rest in group) for group in groups)
    groups = [
        group for count, (group, size) in enumerate(zip(groups, sizes, strict=True), 1) if size <= 180_000 * count
    ]
    random.Random(1).shuffle(groups)
    with open(path, "wb") as file:
        for number, group in enumerate(groups):
            for head, rest in group:
                if number % 8 == 0 and b"Type: response" in head:
                    tag = b'<meta name="robots" content="%s">' % (b"noindex" if number % 16 else b"noarchive")
                    rest = re.sub(rb"(?i)</title>", rb"\g<0>" + tag, rest, count=1)
                    head = re.sub(rb"(?<=Content-Length: )\d+", b"%d" % (len(rest) - 4), head)
                file.write(gzip.compress(head + rest, 6, mtime=0))


@built_once
def repeated(path: Path, wat: Path, seed: Path, grown: Path) -> None:
    """A WAT file, as many times over as its WARC file was grown."""
    path.write_bytes(wat.read_bytes() * round(grown.stat().st_size / seed.stat().st_size))


@built_once
def links(path: Path, target: Path, count: int) -> None:
    path.mkdir()
    for number in range(count):
        (path / f"{number}-{target.name}").symlink_to(target.resolve())


def _robots_warc(seed: Path, folder: Path, crawls: int, hosts: range) -> None:
    from isal import igzip_lib

    from tests.builders import record

    blocks = [rest[:-4] for group in groups_of(seed) for head, rest in group if b"WARC-Type: response" in head]
    with open(folder / f"{hosts.start}.warc.gz", "wb") as file:
        for host in hosts:
            # One host in four gets a body of its own. The others share theirs, as those of a platform do.
            block = blocks[host % len(blocks)] + (b"\nDisallow: /only-%d\n" % host if host % 4 == 0 else b"")
            for crawl in range(crawls):  # They are a month apart, and one host in ten changes its rules once.
                rule = b"\nDisallow: /earlier\n" if host % 10 == 1 and crawl > host % 23 else b""
                data = record("response", f"{origin(host)}/robots.txt", block + rule, days=-1 - 30 * crawl)
                file.write(igzip_lib.compress(data, 1, igzip_lib.COMP_GZIP))


@built_once
def robots_warcs(path: Path, seed: Path, origins: int, crawls: int = 1) -> None:
    """Real robots.txt bodies, for the hosts of `grown_warc` and as many more as are asked for."""
    path.mkdir()
    step = 50_000 if crawls == 1 else 2000
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(partial(_robots_warc, seed, path, crawls), [range(n, n + step) for n in range(0, origins, step)], 1)


def row_keys(number: int) -> tuple[str, str]:
    """The record id and URL of a row of `large_index`."""
    from xxhash import xxh3_128_hexdigest

    h = xxh3_128_hexdigest(b"%d" % number)
    host = int(h[:8], 16) % (1 + number // PAGES_PER_HOST)
    record_id = f"<urn:uuid:{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}>"
    return record_id, f"{origin(host)}/articles/{2000 + number % 27}/a-story-about-{int(h[20:], 16):x}-and-more.html"


def _index_part(folder: Path, template: Path, part: int) -> None:
    import base64

    import pyarrow as pa
    import pyarrow.parquet as pq

    from warcfilter.index.reader import open_index
    from warcfilter.index.receipts import ReceiptName
    from warcfilter.index.schema import SCHEMA, record_id_keys
    from warcfilter.index.writer import PartWriter
    from warcfilter.storage.locations import Source
    from warcfilter.subjects import Subjects, reversed_hosts
    from warcfilter.urls import parse_url

    [found] = open_index(template).layout.receipts()
    receipt, real, rng = found.read(), pq.read_table(template / "index"), random.Random(part)
    table = real.take(pa.array(rng.choices(range(len(real)), k=ROWS_PER_PART)))
    ids, urls = zip(*map(row_keys, range(part * ROWS_PER_PART, (part + 1) * ROWS_PER_PART)), strict=True)
    subjects = Subjects.of_urls(range(len(urls)), list(map(parse_url, urls)))
    digests = base64.b32encode(rng.randbytes(20 * ROWS_PER_PART)).decode()
    receipt.name = f"CC-MAIN-{part:05}.warc.gz"
    columns = {
        "record_id": ids,
        "url": urls,
        "url_host_name": subjects.hosts,
        "url_host_name_reversed": reversed_hosts(subjects.hosts),
        "content_digest": [digests[n : n + 32] for n in range(0, len(digests), 32)],
        "fetch_time": [1779105600_000 + 1000 * rng.randrange(10_000) for _ in ids],
        "warc_filename": [receipt.name] * ROWS_PER_PART,
        "capture_number": range(ROWS_PER_PART),
        "record_id_key": record_id_keys(pa.array(ids)),
        "url_key": subjects.keys,
    }
    for column, values in columns.items():
        field = table.schema.field(column)
        table = table.set_column(table.schema.get_field_index(column), field, pa.array(values, field.type))
    name = ReceiptName.of(Source(receipt.name, ""), found.name.fingerprint, receipt)
    with open(folder / f"{name}.parquet", "wb") as file, PartWriter(file) as writer:
        writer.write(table.cast(SCHEMA))
        writer.finish(receipt)


@built_once
def large_index(path: Path, template: Path, rows: int) -> None:
    """Rows drawn from a real run's index, with their own ids, URLs, digests and times."""
    (path / "index").mkdir(parents=True)
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(partial(_index_part, path / "index", template), range(rows // ROWS_PER_PART), 4)


@built_once
def documents(path: Path, seed: Path, index_rows: int, count: int) -> None:
    """The same FineWeb-style rows as Parquet and JSONL, with text from real pages."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from isal import igzip
    from resiliparse.extract.html2text import extract_plain_text

    text = " ".join(extract_plain_text(rest.decode(errors="replace")) for g in groups_of(seed) for _, rest in g)
    rng = random.Random(1)
    path.mkdir()
    schema = pa.schema({name: pa.string() for name in ("text", "id", "url", "dump")})
    with pq.ParquetWriter(path / "text.parquet", schema) as parquet, open(path / "text.jsonl", "w") as jsonl:
        for _ in range(count // 1000):
            rows = []
            for number in rng.sample(range(index_rows), 1000):
                (record_id, url), start = row_keys(number), rng.randrange(len(text) - 6000)
                rows.append(
                    {"text": text[start : start + rng.randrange(6000)], "id": record_id, "url": url, "dump": "CC"}
                )
            parquet.write_table(pa.Table.from_pylist(rows, schema))
            jsonl.writelines(json.dumps(row) + "\n" for row in rows)
    with open(path / "text.jsonl", "rb") as plain, igzip.open(path / "text.jsonl.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)


@built_once
def odd_shapes(path: Path, seed: Path) -> None:
    """Files unlike the usual one."""
    from compression import zstd

    from PIL import Image

    from sample_warcs import media
    from tests.builders import NOAI, capture, http, site_file

    def write(name, records, compress=lambda data: gzip.compress(data, 6), times=1):
        (path / name).parent.mkdir(exist_ok=True, parents=True)
        (path / name).write_bytes(b"".join(map(compress, records)) * times)

    real = [head + rest for group in groups_of(seed) for head, rest in group]
    pages = [rest.partition(b"\r\n\r\n")[2] for g in groups_of(seed) for head, rest in g if b"Type: response" in head]
    headers, rng = [f"X-Header-{n}: a value of the usual length" for n in range(18)], random.Random(1)

    def captures(bodies, content_type="text/html"):
        blocks = (http(body, headers, content_type=content_type) for body in bodies)
        return (r for n, block in enumerate(blocks) for r in capture(f"{origin(n)}/page", block=block))

    write("tiny-records.warc.gz", captures([b"<p>Moved"] * 20_000), times=10)
    write("5-MiB-pages.warc.gz", captures(b"".join(rng.sample(pages, 60))[: 5 << 20] for _ in range(20)), times=20)
    write(
        "all-opted-out.warc.gz",
        captures(page.replace(b"</head>", NOAI.encode() + b"</head>", 1) for page in pages),
        times=15,
    )
    write("uncompressed.warc", real, bytes, times=15)
    write("zstd.warc.zst", real, zstd.compress, times=15)
    write("whole-file.warc.gz", [b"".join(real)], times=15)
    for number in range(3000):
        write(f"small-files/{number}.warc.gz", captures([pages[number % len(pages)][:20_000]] * 3))
    rules = [f"Disallow: /catalogue/*/{n}-{rng.random()}?sort=\n" for n in range(10_000)]
    write(
        "huge-robots.warc.gz",
        (site_file(f"{origin(n)}/robots.txt", f"User-agent: *\nAllow: /{n}\n" + "".join(rules)) for n in range(500)),
    )
    write("huge-robots-pages.warc.gz", captures(pages[:500]), times=15)

    packet = media.xmp("http://purl.org/dc/elements/1.1/", "creator", "Anonymous")
    files = []
    for kind in ("jpeg", "jpeg", "png", "webp", "pdf", "pdf"):
        picture, file = Image.merge("RGB", [Image.effect_noise((700, 500), 20) for _ in range(3)]), io.BytesIO()
        picture.save(file, kind, **({"xmp": packet} if kind in ("jpeg", "webp") else {}))
        files.append(file.getvalue())
    with media.pikepdf.open(io.BytesIO(files[-1])) as document:
        with document.open_metadata() as metadata:
            metadata["dc:title"] = "A report"
        document.save(file := io.BytesIO(), object_stream_mode=media.pikepdf.ObjectStreamMode.generate)
    write("pdfs-and-images.warc.gz", captures([*files, file.getvalue()], "application/octet-stream"), times=600)


@built_once
def fineweb(path: Path, count: int, origins: int, is_zipf: bool = False) -> None:
    """FineWeb's columns in row groups of 1,000, and the URL column alone. Hosts are even, or follow Zipf's law."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(1)
    draws = rng.random(count)
    ranks = (np.exp(draws * np.log(origins)) - 1 if is_zipf else draws * origins).astype(int)
    hosts, folders = rng.permutation(origins)[ranks].tolist(), rng.integers(0, 100, count).tolist()
    names = ["news", "blog", "2021/05", "articles", "product"] * 19 + ["search", "tag", "wp-admin", "user", "category"]
    keys = [row_keys(n) for n in range(count)]
    urls = [
        f"{origin(host)}/{names[n]}/{url.rpartition('/')[2]}"
        for host, n, (_, url) in zip(hosts, folders, keys, strict=True)
    ]
    dates = np.datetime_as_string(
        np.datetime64("2024-05-01", "s") + rng.integers(0, 730 * 86400, count), timezone="UTC"
    )
    columns = {
        "text": [key * 8 for key, _ in keys],
        "id": [key for key, _ in keys],
        "dump": ["CC-MAIN-2024-22"] * count,
        "url": urls,
        "date": dates.tolist(),
        "file_path": [f"s3://commoncrawl/crawl-data/{n // 20_000}.warc.gz" for n in range(count)],
        "language": ["en"] * count,
        "language_score": rng.random(count),
        "token_count": rng.integers(50, 2000, count),
    }
    path.mkdir()
    pq.write_table(pa.table(columns), path / "fineweb.parquet", row_group_size=1000)
    pq.write_table(pa.table({"url": urls}), path / "urls.parquet", row_group_size=1000)


@built_once
def fineweb_shapes(path: Path, source: Path, pages: Path, origins: int) -> None:
    """The rows of a `fineweb` file with an image each, without schemes, with long texts, and as JSONL and TSV."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq
    from resiliparse.extract.html2text import extract_plain_text

    table, rng = pq.read_table(source), random.Random(2)
    markup = (rest.decode(errors="replace") for group in groups_of(pages) for _, rest in group)
    prose = " ".join(" ".join(map(extract_plain_text, markup)).replace("\0", "").split())

    def texts(count, length):
        return [prose[start : start + length] for start in rng.choices(range(len(prose) - length), k=count)]

    path.mkdir()
    images = [f"{origin(rng.randrange(origins))}/images/{rng.getrandbits(48):x}.jpg" for _ in range(len(table))]
    pq.write_table(table.append_column("image_url", pa.array(images)), path / "images.parquet", row_group_size=1000)
    bare = pc.utf8_slice_codeunits(table["url"], len("https://"))
    pq.write_table(table.drop("url").append_column("url", bare), path / "no-schemes.parquet", row_group_size=1000)
    with (
        pq.ParquetWriter(path / "texts.parquet", table.schema) as parquet,
        open(path / "rows.jsonl", "w") as jsonl,
        open(path / "captions.tsv", "w") as tsv,
    ):
        for rows in table.to_batches(1000):
            parquet.write_batch(rows.set_column(0, "text", pa.array(texts(len(rows), 3000))))
            jsonl.writelines(json.dumps(row) + "\n" for row in rows.to_pylist())
            tsv.writelines(map("{}\t{}\n".format, texts(len(rows), 60), rows["url"].to_pylist(), strict=True))
    (path / "deny.txt").write_text("\n".join(origin(n).removeprefix("https://www.") for n in range(0, origins, 40)))


@built_once
def fineweb_with_copies(path: Path, source: Path) -> None:
    """The rows of a `fineweb` file, of which as many as in LAION lie behind an image proxy."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.read_table(source)
    urls = table["url"].to_pylist()
    urls[::37] = (f"https://i0.wp.com/{url.removeprefix('https://')}?resize=300%2C200&ssl=1" for url in urls[::37])
    pq.write_table(table.drop("url").append_column("url", pa.array(urls)), path, row_group_size=1000)


@built_once
def picture_sets(path: Path, count: int, origins: int) -> None:
    """Distinct JPEG files of 256 pixels a side, in the Parquet of img2dataset and of Hugging Face."""
    import io

    import pyarrow as pa
    import pyarrow.parquet as pq
    from PIL import Image

    rng = random.Random(3)
    pictures = []
    for _ in range(count):
        Image.frombytes("RGB", (64, 64), rng.randbytes(64 * 64 * 3)).resize((256, 256)).save(
            file := io.BytesIO(), "JPEG"
        )
        pictures.append(file.getvalue())
    urls = [f"{origin(rng.randrange(origins))}/images/{number}.jpg" for number in range(count)]
    path.mkdir()
    columns = {
        "img2dataset": {"jpg": pictures},
        "hugging-face": {"image": [{"bytes": each, "path": "a"} for each in pictures]},
    }
    for name, column in columns.items():
        pq.write_table(pa.table({"url": urls, **column}), path / f"{name}.parquet", row_group_size=100)
