"""Every file, row and URL of a dataset is judged or named."""

import bz2
import csv
import gzip
import json
import lzma
import os
import tarfile
from compression import zstd
from datetime import datetime
from urllib.parse import urlsplit

import duckdb
import fsspec
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import warcfilter
from sample_warcs import media
from tests.builders import NOAI, capture, jsonl, run, store_of, tar, tree, untar, write
from tests.servers import http_server
from tests.test_apply import both_formats, load, save
from tests.test_media import PROHIBITED

OK, NO = "https://ok.example/1", "https://no.example/1"
ROWS = [{"url": OK}, {"url": NO}]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("store") / "sites", "no.example")


@pytest.fixture
def clean(sites, out):
    return lambda inputs, **options: warcfilter.apply(inputs, out, sites=sites, jobs=1, **options)


TABLES = {
    "CC3M": (f"a cat\t{OK}\n", f"a dog\t{NO}\n", f"a, b\t{OK}"),
    "CC12M": (f"{OK}\ta cat\n", f"{NO}\ta dog\n", ""),
    "stray quotes": (f'"a cat\t{OK}\n', f'a dog"\t{NO}\n', f'"a" b\t{OK}\n'),
    "URLs alone": (f"{OK}\n", f"{NO}?a=1,2\n", f"{OK}\n"),
    "a spreadsheet": (f'\ufeffMy images;;\r\n\r\nText;URL;Date\r\n"a;\r\n""b""";{OK};\r\n', f"c;{NO}\r\n", ";;\r\n"),
    "a separator line": (f"sep=|\nurl|text\n{OK}|a\n", f"{NO}|b\n", ""),
    "quoted tabs": (f'url\ttext\n{OK}\t"a\nb"\n', f'"{NO}"\t"a\tb\n\nc"\n', ""),
    "carriage returns": (f"url,text\r{OK},a\r", f"{NO},b\r", f"{OK},c\r"),
    "a further column": (f"url, image_url\n{OK}, \n", f'{OK}, "{NO}"\n', ""),
}


@pytest.mark.parametrize("name", ["a.csv", "part-00000"])
@pytest.mark.parametrize("kind", TABLES)
def test_kept_rows_of_a_table_are_the_original_bytes(kind, name, clean, tmp_path, out):
    before, refused, after = TABLES[kind]
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_bytes((before + refused + after).encode())
    assert clean(tmp_path / "in").counts.dropped == 1
    assert (out / name).read_bytes() == (before + after).encode()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"text,url\na,b,{NO}\n".encode(), "line 2 has 3 cells"),
        (f'text,url\n"a,{OK}\nb,{NO}\n'.encode(), "start in line 2 do not close"),
        (f"url\n{NO}\n".encode("utf-16"), "UTF-8"),
        (f"text,link\na,{NO}\n".encode(), "these seem to hold URLs: link"),
    ],
)
def test_a_table_that_cannot_be_read_is_named(text, cause, clean, tmp_path):
    (tmp_path / "a.csv").write_bytes(text)
    with pytest.raises(warcfilter.FilesFailedError, match=cause):
        clean(tmp_path / "a.csv")


@pytest.mark.parametrize("module", [lzma, bz2])
def test_xz_and_bzip2(module, clean, sites, tmp_path, out):
    first, second = (module.compress(json.dumps(row).encode() + b"\n") for row in ROWS[::-1])
    (tmp_path / "a.jsonl.x").write_bytes(first + second)
    clean(tmp_path / "a.jsonl.x")
    assert json.loads(module.decompress((out / "a.jsonl.x").read_bytes())) == ROWS[0]
    for damaged in (first + second[:-3], first + second[:12] + bytes(9) + second[21:], first + b"junk"):
        (tmp_path / "b").write_bytes(damaged)
        with pytest.raises(warcfilter.FilesFailedError, match=r"cut short|corrupt|junk"):
            clean(tmp_path / "b")


def img2dataset(folder, name="00000.tar", kind=tarfile.PAX_FORMAT):
    refusing = media.image("jpeg", PROHIBITED)
    samples = {"0" * 120: (OK, b"\xff\xd8\xff"), "1": (NO, b"\xff\xd8\xff"), "2": (OK, refusing), "3": (OK, b"")}
    members = {}
    for key, (url, image) in samples.items():
        members |= {f"{key}.jpg": image, f"{key}.json": {"url": url, "key": key}, f"{key}.txt": b"a caption"}
    tar(folder / name, members, kind)
    rows = [{"key": key, "url": url} for key, (url, _) in samples.items()]
    save(folder / "00000.parquet", [*rows, {"key": "failed", "url": NO}][::-1])
    (folder / "00000_stats.json").write_text('{\n "count": 4\n}')
    return members


@pytest.mark.parametrize(("name", "kind"), [("00000.tar", tarfile.PAX_FORMAT), ("00000.tar.gz", tarfile.GNU_FORMAT)])
def test_a_shard_and_its_list_lose_the_same_samples(name, kind, clean, tmp_path, out):
    members = img2dataset(tmp_path / "in", name, kind)
    summaries = [clean(tmp_path / "in", shard=(n, 2)) for n in range(2)]
    assert [summary.done for summary in summaries] == [2, 0]
    assert (summaries[0].counts.reasons, "00000_stats.json" in str(summaries[0].notes)) == (
        {"robots-txt": 3, "iptc": 2},
        True,
    )
    assert list(untar(out / name)) == [member for member in members if member[0] in "03"]
    assert [row["key"][0] for row in load(out / "00000.parquet")] == ["3", "0"]
    assert (clean(tmp_path / "in").skipped, warcfilter.verify(out, tmp_path / "in").done) == (2, 2)


def test_a_clean_shard_comes_out_identical_and_a_cut_one_fails_anywhere(clean, tmp_path, out):
    data = tar(tmp_path / "a.tar", {"0.json": ROWS[0], "0.jpg": bytes(600), "1.json": ROWS[0]}).read_bytes()
    clean(tmp_path / "a.tar")
    assert (out / "a.tar").read_bytes() == data
    for damaged in (*(data[:end] for end in range(256, 3600, 256)), data[:1030] + b"X" + data[1031:], data + data):
        (tmp_path / "b.tar").write_bytes(damaged)
        with pytest.raises(warcfilter.FilesFailedError, match=r"b\.tar: at offset"):
            clean(tmp_path / "b.tar")
    with pytest.raises(warcfilter.FilesFailedError, match="not together"):
        clean(tar(tmp_path / "c.tar", {"0.jpg": b"", "1.json": ROWS[0], "0.json": ROWS[1]}))


@pytest.mark.parametrize("follower", ["attributes/quality/0.jsonl", "quality_signals/0.signals.json"])
def test_files_that_match_line_for_line_stay_so(follower, clean, sites, tmp_path, out):
    def documents(*rows):
        jsonl(tmp_path / "in/documents/0.jsonl", *rows)

    documents(*ROWS)
    jsonl(tmp_path / "in" / follower, {"score": 0}, {"score": 1})
    assert (clean(tmp_path / "in").counts.captures, (out / follower).read_text()) == (2, '{"score": 0}\n')
    documents(*ROWS[::-1])
    assert (clean(tmp_path / "in", overwrite=True).done, (out / follower).read_text()) == (2, '{"score": 1}\n')
    documents(ROWS[0])
    with pytest.raises(warcfilter.FilesFailedError, match="line 2 does not match"):
        clean(tmp_path / "in", overwrite=True)
    with pytest.raises(warcfilter.FilesFailedError, match="not among the inputs"):
        warcfilter.apply(tmp_path / "in" / follower, tmp_path / "alone", sites=sites)


def test_each_file_of_a_folder_is_cleaned_or_named(clean, tmp_path, out):
    folder, table = tmp_path / "in", pa.Table.from_pylist(ROWS)
    jsonl(folder / "part-00000", *ROWS)
    jsonl(folder / "_temporary/0/part-00001", *ROWS)
    pq.write_table(table, folder / "20260101_bucket-00001")
    pyarrow.feather.write_feather(table, folder / "a.arrow")
    (folder / "array.json").write_text(json.dumps(ROWS, indent=1))
    others = {"results.csv": "run,score\na,1\n", "notes.txt": f"See\n{NO}\nfor more.\n", "a.jpg": "", "_SUCCESS": ""}
    for name, text in others.items():
        (folder / name).write_text(text)
    with pytest.raises(warcfilter.FilesFailedError, match=r"Arrow file; convert.*JSON array; convert") as caught:
        clean(folder)
    assert (sorted(name for name in tree(out) if name[0] != "."), caught.value.summary.counts.dropped) == (
        ["20260101_bucket-00001", "part-00000"],
        2,
    )
    assert all(name in str(caught.value.summary.notes) for name in [*others, "_temporary"])
    assert run("verify", out, status=1).stdout.decode().split() == ["a.arrow", "array.json"]
    for name in ("a.arrow", "array.json"):
        (folder / name).unlink()
    clean(folder)
    assert "results.csv" in run("verify", out).stderr
    jsonl(out / "smuggled", *ROWS)
    assert "smuggled: it has no receipt" in run("verify", out, status=1).stderr


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_with_a_log_is_refused(log, kind, clean, tmp_path):
    jsonl(tmp_path / "in" / log, {})
    save(tmp_path / "in/a.parquet", ROWS)
    with pytest.raises(warcfilter.UsageError, match=f"{kind} table"):
        clean(tmp_path / "in")


SHAPES = [
    lambda url: {"url": [url]},
    lambda url: [[url, "alt.png"]],
    lambda url: json.dumps([{"src": url}]),
    lambda url: str([url]),
    lambda url: [url.removeprefix("https:")],
    lambda url: [url.upper(), None],
    lambda url: f"{OK} {url}",
    lambda url: [{"original": url, "at": datetime(2026, 1, 1).isoformat()}],
]


@both_formats
@pytest.mark.parametrize("shape", SHAPES, ids=range(len(SHAPES)))
def test_urls_in_a_value_of_any_shape(shape, name, clean, sites, tmp_path, out):
    rows = [{"url": OK, "images": shape(url)} for url in (OK, NO)]
    assert (clean(save(tmp_path / name, rows)).columns["URL"][0], load(out / name)) == ("url", rows[:1])
    assert warcfilter.load_judge(sites=sites).document(url=[OK, shape(NO)]).dropped


@pytest.mark.parametrize("value", [42, "see the appendix", [OK, OK, True], {"width": 3}, "[broken"])
def test_what_cannot_be_read_in_a_url_column_is_not_clean(value, clean, tmp_path):
    rows = [{"url": OK, "images": ["1.jpg", "data:image/png;base64,AA"]}, {"url": OK, "image_urls": value}]
    with pytest.raises(warcfilter.FilesFailedError, match=r"1 of 2 rows.*cannot read image_urls"):
        clean(jsonl(tmp_path / "a.jsonl", *rows))


def test_columns_that_start_late_or_stand_in_the_path(clean, tmp_path, out):
    early = [{"text": "book", "score": first, "late": None} for first in (None, 0) for _ in range(35_000)]
    late = {"meta": {"url": NO}, "score": 0.5, "late": 2, "token_count": 7, "Date": "04/03/2026"}
    options = {"url_column": "meta.url", "keep_columns": ["score", "late", "year"], "unmatched": "keep"}
    summary = clean(jsonl(tmp_path / "in/language=de/year=2026/a.jsonl", *early, late).parents[2], **options)
    assert (summary.columns["URL"], summary.counts.unread_dates, summary.unread_date) == (
        ["meta.url"],
        1,
        "'04/03/2026'",
    )
    [row] = warcfilter.stats(out, by=["language", "year"], sums=["score", "late", "token_count"]).by_value.to_pylist()
    wanted = ("language", "year", "captures", "dropped_score", "dropped_late", "dropped_token_count")
    assert [row[name] for name in wanted] == ["de", 2026, 70_001, 0.5, 2, 7]


@pytest.mark.parametrize(
    "row",
    [
        {"text": "", "status": None},
        {"text": ""},
        {"text": "", "status_code": 503},
        {"text": "", "status": "Error: timed out"},
        {"text": "", "status": 200, "error": "cut"},
    ],
)
@pytest.mark.parametrize("name", ["t.jsonl", "t.csv"])
def test_a_failed_fetch_is_no_empty_file(name, row, sites, tmp_path, out):
    rows = [{"url": "https://no.example/robots.txt", **row}]
    jsonl(tmp_path / "t.jsonl", *rows)
    pl.DataFrame(rows).write_csv(tmp_path / "t.csv")
    warcfilter.build_sites([sites, tmp_path / name], out)
    assert warcfilter.load_judge(sites=out).url(NO).dropped


def test_what_wrote_a_parquet_file_can_read_its_copy(clean, tmp_path, out):
    spark = {"type": "struct", "fields": [{"name": "url", "type": "string", "nullable": True, "metadata": {}}]}
    table = pa.Table.from_pylist(
        ROWS, metadata={(key := b"org.apache.spark.sql.parquet.row.metadata"): json.dumps(spark)}
    )
    pq.write_table(table, tmp_path / "spark.parquet", write_page_index=True)
    odd = {
        "url": [OK, NO],
        "date": pa.array([20000, -719163], pa.date32()),
        "images": [[{"url": OK, "at": pa.scalar(1, pa.timestamp("ns"))}]] * 2,
    }
    pl.from_arrow(pa.table(odd)).write_parquet(tmp_path / "polars.parquet")
    clean(list(tmp_path.glob("*.parquet")), annotate=True)
    stored = pq.read_metadata(out / "spark.parquet")
    assert [
        field["name"] for field in json.loads(stored.metadata[key])["fields"]
    ] == stored.schema.to_arrow_schema().names
    assert stored.row_group(0).column(0).has_offset_index
    assert pl.read_parquet(out / "polars.parquet")["warcfilter_dropped"].to_list() == [False, True]
    assert duckdb.sql(f"SELECT count(*) FROM '{out}/polars.parquet'").fetchall() == [(2,)]


@pytest.mark.parametrize("command", [warcfilter.apply, warcfilter.scan])
def test_a_remote_parquet_file_takes_few_requests(command, sites, tmp_path, out):
    rows = [row | {"text": os.urandom(200).hex()} for row in ROWS * 2000]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=20)
    with http_server(tmp_path) as server:
        assert command(f"{server.url}/a.parquet", out, sites=sites).counts.dropped == 2000
    assert len(server.requests) < 8


def test_a_remote_name_with_brackets_is_taken_as_it_is(clean, out):
    for name in ("a[1].jsonl", "a1.jsonl"):
        fsspec.filesystem("memory").pipe_file(f"/brackets/{name}", json.dumps(ROWS[0]).encode())
    clean("memory://brackets/a[1].jsonl")
    assert [path.name for path in out.glob("*.jsonl")] == ["a[1].jsonl"]


def test_cc_news_by_its_name(tmp_path, out):
    write(tmp_path / (name := "crawl-data/CC-NEWS/2025/01/CC-NEWS-1.warc.gz"), capture(OK, NOAI))
    (tmp_path / name).with_name("warc.paths.gz").write_bytes(gzip.compress(name.encode()))
    assert warcfilter.filter([], out, crawl="CC-NEWS-2025-01", base=tmp_path).counts.dropped == 1


def urls_by_other_tools(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path)["URL"].to_list()
    if path.suffix == ".tsv":
        return [line.split("\t")[1] for line in path.read_text().splitlines()]
    lines = (gzip.decompress if path.suffix == ".gz" else zstd.decompress)(path.read_bytes()).splitlines()
    return [row.get("u") or row["metadata"]["url"] for row in map(json.loads, lines)]


def test_real_datasets(data, tmp_path, out):
    (tmp_path / "deny.txt").write_text("com")
    assert warcfilter.apply(data / "datasets", out, deny=tmp_path / "deny.txt", unmatched="keep").counts.unmatched == 1
    for path in (data / "datasets").iterdir():
        urls = urls_by_other_tools(path)
        kept = [url for url in urls if not (urlsplit(url).hostname or "").rstrip(".").endswith(".com")]
        kept = [url for url in kept if "weserv.nl/?url=img.staticbg.com/" not in url]
        assert urls_by_other_tools(out / path.name) == kept != urls


def test_a_real_table_of_site_files(data, tmp_path, out):
    with open(path := data / "site-files/news-robots-wayback.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert warcfilter.build_sites(path, out).counts.captures == len(rows)
    judge, answered = warcfilter.load_judge(sites=out), {row["url"] for row in rows if row["status"] == "success"}
    assert {row["url"] for row in rows if judge.url(row["url"]).robots_txt == "found"} == answered


@pytest.mark.parametrize("between", ["\n", "\r", "\t", ",\r\n", " "])
def test_every_url_in_a_cell_of_several_lines_counts(tmp_path, clean, between):
    assert clean(jsonl(tmp_path / "a.jsonl", {"url": OK + between + NO}, {"url": OK})).counts.dropped == 1


def test_categories_of_polars_are_judged(sites):
    kinds = dict.fromkeys(("url", "id", "date"), pl.Categorical)
    frame = pl.DataFrame({"url": [OK, NO], "id": ["a", None], "date": ["2026-01-01", None]}, kinds)
    assert warcfilter.load_judge(sites=sites).documents(frame)["dropped"].to_pylist() == [False, True]


def test_both_of_two_url_columns_of_one_name_count(tmp_path, clean, out):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text(f"url,url\n{OK},{NO}\n,{OK}\n{OK},{OK}\n")
    members = {"a.json": {"url": OK}, "a.img.json": {"url": NO}, "b.json": {"url": OK}, "b.url": NO.encode()}
    members |= {"c.json": {"meta": {"url": OK}}, "c.img.json": {"meta": {"url": NO}}}
    tar(tmp_path / "in/b.tar", members | {"d.img.json": {"url": None}, "d.json": {"url": OK}})
    assert clean(tmp_path / "in").counts.dropped == 4
    assert (NO in (out / "a.csv").read_text(), list(untar(out / "b.tar"))) == (False, ["d.img.json", "d.json"])


@pytest.mark.parametrize("first", ["no.example/1.jpg", "ftp://no.example/1.jpg", "data:image/png;base64,AAAA"])
def test_a_first_row_with_an_odd_url_is_no_header(tmp_path, clean, out, first):
    (tmp_path / "a.tsv").write_text(f"a cat\t{first}\na dog\t{NO}\na cow\t{OK}\n")
    assert clean(tmp_path / "a.tsv", unmatched="drop").counts.captures == 3
    assert "dog" not in (out / "a.tsv").read_text()
