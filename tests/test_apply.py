import gzip
import json
import random
from compression import zstd
from datetime import datetime
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import warcfilter
from tests.builders import NOAI, capture, gz, read_back, record, run, site_file, tree, warcinfo, write
from warcfilter.storage import sorted_keys

PAGES = [
    ("https://a.example/", ""),
    ("https://b.example/é", NOAI),
    ("https://twice.example/", ""),
    ("https://twice.example/", NOAI),
]
IDS = [f"aaaaaaaa-0000-4000-8000-00000000000{n}" for n in range(4)]
URLS = [url for url, _ in PAGES]
BY_ID, BY_URL = [0, 2], [0]
SHAPES = {
    "FineWeb": (lambda i, u: {"id": f"<urn:uuid:{i}>", "url": u}, BY_ID),
    "C4": (lambda i, u: {"url": u.replace(".example", ".EXAMPLE:443").replace("é", "%c3%a9") + "#top"}, BY_URL),
    "Dolma": (lambda i, u: {"id": "d41d8cd9", "metadata": {"url": u}}, BY_URL),
    "RedPajama": (lambda i, u: {"meta": json.dumps({"url": u})}, BY_URL),
    "datatrove": (lambda i, u: {"id": f"urn:uuid:{i.upper()}", "metadata": {"url": u}}, BY_ID),
    "NeMo Curator": (lambda i, u: {"id": 7, "warc_id": i, "url": None}, BY_ID),
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index")
    records = [r for (url, head), i in zip(PAGES, IDS, strict=True) for r in capture(url, head, id=f"<urn:uuid:{i}>")]
    warcfilter.scan(write(folder / "a.warc.gz", records), folder)
    return folder


def documents(shape="FineWeb"):
    return [{"text": f"text {n}"} | SHAPES[shape][0](*keys) for n, keys in enumerate(zip(IDS, URLS, strict=True))]


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def load(path):
    return (
        pq.read_table(path).to_pylist()
        if path.suffix == ".parquet"
        else list(map(json.loads, path.read_text().splitlines()))
    )


both_formats = pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])


@both_formats
@pytest.mark.parametrize("shape", SHAPES)
def test_usual_columns(shape, name, index, tmp_path, out):
    summary = warcfilter.apply(save(tmp_path / name, documents(shape)), out, index=index)
    assert load(out / name) == [documents(shape)[n] for n in SHAPES[shape][1]]
    assert summary.counts.reasons == {"noai": 4 - len(SHAPES[shape][1])}


@both_formats
def test_named_and_missing_columns(name, index, tmp_path, out):
    path = save(tmp_path / name, [{"a": {"b": {"c": i}}, "text": ""} for i in IDS])
    for options in ({}, {"url_column": "link"}):
        with pytest.raises(warcfilter.FilesFailedError, match=rf"{name}: (line 1|it) has no .*columns are a\.b.*text"):
            warcfilter.apply(path, out, index=index, **options)
    assert tree(out) == {}
    assert warcfilter.apply(path, out, index=index, id_column="a.b.c").counts.kept == 2


@pytest.mark.parametrize(
    ("compress", "inflate"), [(bytes, bytes), (gzip.compress, gzip.decompress), (zstd.compress, zstd.decompress)]
)
def test_kept_lines_are_unchanged(compress, inflate, index, tmp_path, out):
    lines = [
        b'\xef\xbb\xbf{ "url" : " https:\\/\\/a.example\\/ ", "x": 1.50 }\r\n',
        b'{"url": "https://b.example/\\u00e9", "x": NaN}\r\n',
        b"\r\n",
        b'{"text": "\\ud800 \xe2\x80\xa8 ' + b"x" * 3_000_000 + b'", "url": "https://a.example/"}',
    ]
    (tmp_path / "a.json").write_bytes(compress(b"".join(lines)))
    warcfilter.apply(tmp_path / "a.json", out, index=index)
    assert inflate((out / "a.json").read_bytes()) == b"".join(lines[:1] + lines[2:])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.jsonl", b'{"url": "https://a.example/"}\n{"url": \n', "line 2 is not JSON"),
        ("a.jsonl", b"[1]\n", "line 1 is not a JSON object"),
        ("a.jsonl", b"[" * 100_000, "line 1 is not JSON"),
        ("a.jsonl", '{"url": 1}'.encode("utf-16"), "UTF-8"),
        ("a.jsonl.gz", gzip.compress(b'{"url": "https://a.example/"}\n')[:-2], "cut short"),
        ("a.jsonl.zst", zstd.compress(b'{"url": "https://a.example/"}\n')[:-2], "cut short"),
        ("a.jsonl.gz", b"", "empty"),
        ("a.parquet", b"PAR1 and nothing else", "Parquet"),
        ("a.parquet", b"<html>", "error page"),
    ],
    ids=range(9),
)
def test_bad_files(name, data, cause, index, tmp_path, out):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(warcfilter.FilesFailedError, match=f"{name}: .*{cause}"):
        warcfilter.apply(tmp_path / name, out, index=index)
    assert tree(out) == {}


def test_parquet_keeps_its_schema_and_compression(index, tmp_path, out):
    columns = {"url": pa.array(URLS * 50, pa.large_string()).dictionary_encode(), "n": pa.array(range(200), pa.uint8())}
    table = pa.table(columns, metadata={"made by": "tests"})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=3, compression="gzip")
    warcfilter.apply(tmp_path / "a.parquet", out, index=index)
    assert pq.read_schema(out / "a.parquet").equals(pq.read_schema(tmp_path / "a.parquet"), check_metadata=True)
    assert [row["n"] for row in load(out / "a.parquet")] == list(range(0, 200, 4))
    assert pq.read_metadata(out / "a.parquet").row_group(0).column(0).compression == "GZIP"


@both_formats
def test_unmatched_rows(name, index, tmp_path):
    path = save(tmp_path / name, [*documents(), {"url": "https://new.example/"}, {"url": None}])
    done = run("apply", path, "--index", index, "-o", tmp_path / "fail", status=1)
    assert "2 of 6 rows" in done.stderr
    assert "https://new.example/" in done.stderr
    for choice, kept in (("keep", 4), ("drop", 2)):
        assert warcfilter.apply(path, tmp_path / choice, index=index, unmatched=choice).counts.unmatched == 2
        assert len(load(tmp_path / choice / name)) == kept


@both_formats
def test_annotating(name, index, tmp_path):
    rows = [*documents()[:2], {"text": "", "id": "", "url": "https://new.example/"}]
    path = save(tmp_path / name, rows)
    added = [
        (False, None, [], "unchecked", "no site files", None),
        (True, "noai", ["noai"], "dropped", None, None),
        (None, None, None, "unchecked", "unmatched", None),
    ]
    names = ["dropped", "reason", "signals", "outcome", "unchecked_cause", "site_answered"]
    keys = [f"warcfilter_{name}" for name in names]
    warcfilter.apply(path, tmp_path / "once", index=index, annotate=True, unmatched="keep")
    assert load(tmp_path / "once" / name) == [
        row | dict(zip(keys, more, strict=True)) for row, more in zip(rows, added, strict=True)
    ]
    with pytest.raises(warcfilter.FilesFailedError, match="annotated already"):
        warcfilter.apply(tmp_path / "once", tmp_path / "twice", index=index, annotate=True, unmatched="keep")


@both_formats
def test_odd_urls(name, index, tmp_path):
    warcfilter.build_sites(write(tmp_path / "r.warc", [site_file("https://a.example/robots.txt")]), tmp_path / "sites")
    (tmp_path / "deny.txt").write_text("d.example")
    rows = [
        {"id": IDS[1], "url": None},
        *({"id": None, "url": url} for url in ("<https://d.example/>", "//d.example/x")),
    ]
    rules = {"sites": tmp_path / "sites", "deny": tmp_path / "deny.txt", "unmatched": "keep"}
    assert warcfilter.apply(save(tmp_path / name, rows), tmp_path / "a", index=index, **rules).counts.dropped == 3
    assert warcfilter.apply(save(tmp_path / name, [{"id": URLS[1]}]), tmp_path / "b", index=index).counts.dropped == 1


def test_unusual_parquet_types(index, tmp_path, out):
    times = pa.array([datetime(9999, 12, 31)] * 4, pa.timestamp("us"))
    columns = {
        "id": pa.array([UUID(i).bytes for i in IDS], pa.uuid()),
        "text": pa.array("abcd", pa.string_view()),
        "time": times,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    warcfilter.apply(tmp_path / "a.parquet", out, index=index)
    before, after = (
        pq.read_table(folder / "a.parquet", coerce_int96_timestamp_unit="us") for folder in (tmp_path, out)
    )
    assert (after.schema, after.to_pylist()) == (before.schema, before.to_pylist()[::2])


def test_filtered_files_are_left_to_filter(tmp_path, out):
    warc = write(tmp_path / "a.warc", [record("metadata", "urn:log", bytes(300_000)), *capture(URLS[0], NOAI)])
    warcfilter.filter(warc, out)
    assert warcfilter.apply(warc, tmp_path / "again", index=out).counts.dropped == 1
    with pytest.raises(warcfilter.UsageError, match="belongs to `filter`"):
        warcfilter.apply(warc, out / "warc", index=out)
    with pytest.raises(warcfilter.UsageError, match="holds filtered files"):
        warcfilter.scan(warc, out, policy="strict", overwrite=True)


def test_by_url_alone(tmp_path, out):
    robots = [site_file("https://a.example/robots.txt", "User-agent: GPTBot\nDisallow: /", days=400)]
    warcfilter.build_sites(write(tmp_path / "r.warc.gz", robots), tmp_path / "sites")
    (tmp_path / "deny.txt").write_text("twice.example")
    summary = warcfilter.apply(
        save(tmp_path / "a.jsonl", documents()), out, sites=tmp_path / "sites", deny=tmp_path / "deny.txt"
    )
    assert (summary.counts.reasons, load(out / "a.jsonl")) == ({"robots-txt": 1, "deny-list": 2}, documents()[1:2])


def test_resuming_and_never_overwriting_an_input(index, tmp_path, out):
    (tmp_path / "in").mkdir()
    for name in ("a.jsonl", "b.parquet"):
        save(tmp_path / "in" / name, documents())
    run("apply", tmp_path / "in", "--index", index, "-o", out, "-j", 2)
    assert warcfilter.apply(tmp_path / "in", out, index=index).skipped == 2
    assert sorted(path.name for path in out.iterdir()) == ["a.jsonl", "b.parquet"]
    with pytest.raises(warcfilter.UsageError, match="--overwrite"):
        warcfilter.apply(tmp_path / "in", out, index=index, policy="strict")
    with pytest.raises(warcfilter.UsageError, match="is an input"):
        warcfilter.apply(tmp_path / "in", tmp_path / "in", index=index, overwrite=True)


def test_wet_and_wat_follow_each_capture_of_a_url(index, tmp_path, out):
    def wat(url, kind, original, concurrent=""):
        envelope = {"WARC-Header-Metadata": {"WARC-Type": kind, "WARC-Concurrent-To": concurrent}}
        return record("metadata", url, json.dumps({"Container": {}, "Envelope": envelope}).encode(), Refers_To=original)

    ids = [f"<urn:uuid:{i}>" for i in IDS]
    files = {
        "a.wet.gz": [[record("conversion", url, b"text", Refers_To=i)] for i, url in zip(ids, URLS, strict=True)],
        "a.wat.gz": [
            [wat(url, "request", f"{i}q"), wat(url, "response", i, f"{i}q"), wat(url, "metadata", f"{i}m", i)]
            for i, url in zip(ids, URLS, strict=True)
        ],
    }
    info = warcinfo()
    for name, pages in files.items():
        warcfilter.apply(write(tmp_path / name, [info, *(r for page in pages for r in page)]), out, index=index)
        assert (out / name).read_bytes() == gz([info, *pages[0], *pages[2]])


def test_only_the_scanned_warc_is_taken(tmp_path, out):
    records = capture(URLS[0]) + capture(URLS[1], NOAI)
    warc = write(tmp_path / "a.warc", records)
    warcfilter.scan(warc, tmp_path / "index")
    renamed = write(tmp_path / "renamed.warc", records)
    warc.write_bytes(warc.read_bytes().replace(b"Some", b"Same"))
    longer = write(tmp_path / "longer.warc", records * 2)
    with pytest.raises(
        warcfilter.FilesFailedError, match=r"a\.warc: it is not a file that.*longer\.warc: the index holds no"
    ):
        warcfilter.apply([warc, renamed, longer], out, index=tmp_path / "index")
    assert [path.name for path in out.glob("*.warc")] == ["renamed.warc"]
    assert (out / "renamed.warc").read_bytes() == b"".join(records[:3])


def test_sorted_keys_over_many_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(sorted_keys, "_CHUNK_ROWS", 100)
    rng = random.Random(1)
    keys = np.array([-(2**63), 2**63 - 1, *(rng.randrange(-(2**63), 2**63) for _ in range(998))])
    writer = sorted_keys.SortedKeysWriter(tmp_path, np.dtype("i8"))
    for start in range(0, 1000, 30):
        writer.add(keys[start : start + 30], np.arange(1000)[start : start + 30])
    writer.add(keys[1:2], np.array([1]))
    writer.finish()
    stored, records = (sorted_keys.map_array(tmp_path / name, np.dtype("i8")) for name in ("keys", "records"))
    positions, starts, counts = sorted_keys.search_keys(stored, keys)
    assert list(positions) == list(records[starts]) == list(range(1000))
    assert list(counts) == [1, 2, *[1] * 998]
    assert not len(sorted_keys.search_keys(stored, keys ^ 1).positions)


@pytest.mark.parametrize(
    ("crawl", "suffix", "denied"),
    [("2014-35", "", "0pointer.de/photos/?gallery=Australia"), ("2024-22", ".gz", "wikipedia.org")],
)
def test_real_warc_wet_and_wat_stay_in_step(crawl, suffix, denied, data, tmp_path, out):
    paths = [data / f"common-crawl/{crawl}.warc{kind}{suffix}" for kind in ("", ".wet", ".wat")]
    (tmp_path / "deny.txt").write_text(denied)
    warcfilter.scan(paths[0], tmp_path / "index")
    warcfilter.apply(paths, tmp_path / "all", index=tmp_path / "index")
    warcfilter.apply(paths, out, index=tmp_path / "index", deny=tmp_path / "deny.txt")
    for path in paths:
        before = read_back(path)
        assert (tmp_path / "all" / path.name).read_bytes() == path.read_bytes()
        assert (
            read_back(out / path.name) == [(kind, url) for kind, url in before if denied not in (url or "")] != before
        )


@pytest.mark.parametrize(("shape", "count"), [("FineWeb", 0), ("Dolma", 4)])
def test_matches_by_url_are_counted(shape, count, index, tmp_path, out):
    summary = warcfilter.apply(save(tmp_path / "a.jsonl", documents(shape)), out, index=index)
    assert summary.counts.matched_by_url == count


def test_an_output_of_apply_is_verified_by_its_receipts(index, tmp_path, out):
    inputs = [save(tmp_path / name, documents()) for name in ("a.jsonl", "b.parquet")]
    warcfilter.apply(inputs, out, index=index)
    assert warcfilter.verify(out, inputs).counts.dropped == 4
    assert warcfilter.verify(out, policy="strict").counts.captures == 4
    save(out / "a.jsonl", documents())
    save(out / "c.jsonl", documents())
    with pytest.raises(warcfilter.FilesFailedError, match=r"a\.jsonl: its size or checksum.*c\.jsonl: it has no"):
        warcfilter.verify(out)


def test_what_the_scans_rules_no_longer_cover_is_said(tmp_path, out):
    for name, hosts in (("all", "ab"), ("few", "a")):
        files = [site_file(f"https://{host}.example/robots.txt") for host in hosts]
        warcfilter.build_sites(write(tmp_path / f"{name}.warc", files), tmp_path / name)
    (tmp_path / "deny.txt").write_text("b.example")
    warcfilter.scan(
        write(tmp_path / "a.warc", capture(URLS[0])), out, sites=tmp_path / "all", deny=tmp_path / "deny.txt"
    )
    rows = save(tmp_path / "a.jsonl", documents())
    [note] = warcfilter.apply(rows, tmp_path / "d", index=out, sites=tmp_path / "few", unmatched="keep").notes
    assert "give --deny" in note
