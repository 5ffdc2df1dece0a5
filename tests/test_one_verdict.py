"""A page gets one verdict, whatever its format, whichever interface is asked, and however the rules are named."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datatrove.data import Document

import warcfilter
from tests.builders import (
    FETCHED,
    NOAI,
    PRESETS,
    capture,
    case_block,
    jsonl,
    load_cases,
    new_id,
    read_back,
    record,
    response,
    rows,
    run,
    site_file,
    store_of,
    tar,
    untar,
    warcinfo,
    write,
)
from warcfilter.datatrove import OptOutFilter

A, B = "https://a.example/", "https://b.example/"
CASES = load_cases(
    "sites.jsonl", "more-sites.jsonl", "rsl-sites.jsonl", "notices.jsonl", "pages.jsonl", "rsl-pages.jsonl"
)
SITE_CASES = [case for case in CASES if "files" in case]


@pytest.mark.parametrize("seed", range(6))
def test_one_random_crawl_through_every_interface_and_format(seed, tmp_path):
    rng = random.Random(seed)
    pages = {
        new_id(): (case["url"], case_block(rng.choice([case, *CASES[-9:], rng.choice(CASES)])))
        for case in rng.sample(SITE_CASES, 60)
    }
    warc = write(
        tmp_path / "a.warc.gz", [r for key, (url, block) in pages.items() for r in capture(url, block=block, id=key)]
    )
    (tmp_path / "deny.txt").write_text("\n".join(f"case{rng.randrange(90)}.example" for _ in range(5)))
    sites = store_of(tmp_path / "sites", *(site_file(**file) for case in SITE_CASES for file in case["files"]))
    rules = {"policy": PRESETS[seed % 3], "sites": sites, "deny": tmp_path / "deny.txt"}
    warcfilter.filter(warc, tmp_path / "filtered", **rules)
    expected = [row["reason"] for row in rows(tmp_path / "filtered")]
    kept = [url for (url, _), reason in zip(pages.values(), expected, strict=True) if not reason]
    assert 0 < len(kept) < 50

    found, judge = list(warcfilter.captures(warc, **rules)), warcfilter.load_judge(**rules)
    assert [verdict.reason for _, verdict in found] == expected
    assert [judge.response(c.url, c.headers, c.body, c.fetch_time).reason for c, _ in found] == expected
    warcfilter.scan(warc, tmp_path / "scanned", **rules)
    warcfilter.scan(warc, tmp_path / "bare")
    assert [row["reason"] for row in rows(tmp_path / "scanned")] == expected

    date = FETCHED.isoformat()
    shapes = {
        "ids": [{"id": key} for key in pages],
        "urls": [{"url": url, "date": date} for url, _ in pages.values()],
        "both": [{"id": key, "metadata": {"url": url}} for key, (url, _) in pages.items()],
    }
    for name, documents in shapes.items():
        pq.write_table(
            pa.Table.from_pylist(documents), jsonl(tmp_path / f"in/{name}.jsonl", *documents).with_suffix(".parquet")
        )
    write(
        tmp_path / "in/a.wet",
        [warcinfo(), *(record("conversion", url, b"", Refers_To=key) for key, (url, _) in pages.items())],
    )
    table = [[key, url, date] for key, (url, _) in pages.items()]
    for name, separator in (("a.csv", ","), ("a.tsv", "\t")):
        with open(tmp_path / "in" / name, "w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows([["id", "url", "date"], *table])
    tar(tmp_path / "in/a.tar", {f"{n}.json": row for n, row in enumerate(shapes["both"])})
    for n, (index, given) in enumerate([("scanned", {}), ("scanned", rules), ("bare", rules)]):
        index, out = tmp_path / index, tmp_path / f"out-{n}"
        assert warcfilter.query(index, **given).read_all()["reason"].to_pylist() == expected
        assert [warcfilter.explain(url, index, **given)["reason"][0].as_py() for url, _ in pages.values()] == expected
        warcfilter.apply([tmp_path / "in", warc], out, index=index, jobs=1, **given)
        assert (out / warc.name).read_bytes() == (tmp_path / "filtered/warc" / warc.name).read_bytes()
        assert [url for kind, url in read_back(out / "a.wet")][1:] == [url.replace(" ", "%20") for url in kept]
        for name, separator in (("a.csv", ","), ("a.tsv", "\t")):
            assert [row[1] for row in csv.reader((out / name).read_text().splitlines(), delimiter=separator)][
                1:
            ] == kept
        assert [json.loads(row)["metadata"]["url"] for row in untar(out / "a.tar").values()] == kept
        step = OptOutFilter(index, cache=tmp_path / "cache", **given)
        for name, documents in shapes.items():
            left = [document for document, reason in zip(documents, expected, strict=True) if not reason]
            assert list(map(json.loads, (out / f"{name}.jsonl").read_text().splitlines())) == left
            assert pq.read_table(out / f"{name}.parquet").to_pylist() == left
            batch = [Document("", row.get("id", ""), metadata=row.get("metadata", row)) for row in documents]
            assert [None if answer is True else answer[1] for answer in step.filter_batch(batch)] == expected


def dropped(tmp_path, *documents, **options):
    """The same rows as JSONL and as Parquet."""
    path, out = jsonl(tmp_path / "d.jsonl", *documents), tmp_path / f"out-{new_id()[10:-1]}"
    pq.write_table(pa.Table.from_pylist(list(documents)), tmp_path / "d.parquet")
    warcfilter.apply([path, tmp_path / "d.parquet"], out, annotate=True, jobs=1, **options)
    marks = pq.read_table(out / "d.parquet")["warcfilter_dropped"].to_pylist()
    assert [json.loads(line)["warcfilter_dropped"] for line in (out / "d.jsonl").read_text().splitlines()] == marks
    return marks


def test_a_url_without_a_scheme_is_read_as_both(tmp_path, out):
    files = [
        site_file("http://a.example/robots.txt", "User-agent: *\nDisallow: /"),
        site_file(f"{A}robots.txt", status=404),
    ]
    assert dropped(tmp_path, {"url": "a.example/1"}, {"url": A}, sites=store_of(tmp_path / "s", *files)) == [
        True,
        False,
    ]
    pages = [response("http://b.example/", NOAI), response(B), response("http://c.example/")]
    warcfilter.scan(write(tmp_path / "a.warc", pages), out)
    assert dropped(tmp_path, {"url": "b.example"}, {"url": "c.example"}, index=out) == [True, False]


def test_a_row_matched_by_id_is_judged_by_its_captures_url_and_its_own(tmp_path, out):
    sites = store_of(tmp_path / "s", site_file(f"{A}robots.txt", "User-agent: *\nDisallow: /News"))
    ids = [new_id(), new_id()]
    warcfilter.scan(write(tmp_path / "a.warc", [response(f"{A}News", id=ids[0]), response(A, id=ids[1])]), out)
    documents = [{"id": ids[0], "url": f"{A}news"}, {"id": ids[1], "url": f"{A}News"}, {"id": ids[1], "url": None}]
    assert dropped(tmp_path, *documents, index=out, sites=sites) == [True, True, False]


@pytest.mark.parametrize("order", [1, -1])
def test_any_refusal_in_any_index_counts(order, tmp_path):
    warc = write(tmp_path / "a.warc", [response(A, id=(key := new_id())), response(B)])
    (tmp_path / "deny.txt").write_text("b.example")
    warcfilter.scan(warc, tmp_path / "one")
    warcfilter.scan(write(tmp_path / "later.warc", [response(A, NOAI)]), tmp_path / "two")
    warcfilter.scan(warc, tmp_path / "three", deny=tmp_path / "deny.txt")
    indexes = [tmp_path / name for name in ("one", "two", "three")][::order]
    assert dropped(tmp_path, {"id": key, "url": A}, {"id": None, "url": B}, index=indexes) == [True, True]
    assert warcfilter.apply(warc, tmp_path / "again", index=indexes).counts.reasons == {"deny-list": 1, "noai": 1}


def test_no_repeated_option_loses_a_value(tmp_path, out):
    data = jsonl(tmp_path / "d.jsonl", {"url": A}, {"url": B})
    for host in "ab":
        (tmp_path / host).write_text(f"{host}.example")
    assert "2 dropped" in run("apply", data, "-o", out, "--deny", tmp_path / "a", "--deny", tmp_path / "b").stderr
    for flag in ("--sites", "--policy", "-o", "--id-column"):
        assert "given" in run("apply", data, "-o", out, flag, "a", flag, "b", status=2).stderr
    assert "rule each other out" in run("query", out, "--kept", "--dropped", status=2).stderr


@pytest.mark.parametrize(
    "shape",
    [
        lambda url: {"id": "0f3a", "metadata": {"url": "a.example/post", "warc_url": url}},
        lambda url: {"id": "9c1d", "u": url},
        lambda url: {"warc_headers": {"warc-target-uri": url}},
        lambda url: {"meta": {"warc_headers": {"warc-target-uri": url}}},
    ],
    ids=["Dolma", "HPLT", "OSCAR", "OSCAR on Hugging Face"],
)
def test_the_true_url_is_found(shape, tmp_path):
    sites = store_of(tmp_path / "s", site_file("https://www.a.example/robots.txt", "User-agent: *\nDisallow: /post/"))
    assert dropped(tmp_path, shape("https://www.a.example/post/"), shape(B), sites=sites) == [True, False]


def test_an_odd_row_fails_no_file_that_unmatched_settles(tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", [response(A)]), tmp_path / "index")
    odd = [{}, {"text": "x"}, {"url": A + "\ud83d"}, {"url": 7, "id": [1]}, {"url": "http://["}, None]
    jsonl(tmp_path / "in/d.jsonl", *odd, {"url": A})
    (tmp_path / "in/dataset_info.json").write_text('{\n "features": {}\n}')
    pq.write_table(
        pa.table({"url": pa.array([b"https://\xff", A.encode()]).view(pa.string())}), tmp_path / "in/d.parquet"
    )
    counts = warcfilter.apply(tmp_path / "in", out, index=tmp_path / "index", unmatched="drop").counts
    assert (counts.kept, counts.reasons) == (2, {"unmatched": 7})


def test_parquet_values_and_codecs_stay(tmp_path, out):
    rules, path = {"sites": store_of(tmp_path / "s", "b.example")}, tmp_path / "a.parquet"
    table = pa.table({"url": [A], "time": pa.array([10**18 + 123], pa.timestamp("ns")), "tags": [["B" * 50]]})
    codecs = {"url": "GZIP", "time": "ZSTD", "tags.list.item": "NONE"}
    odd = {"use_deprecated_int96_timestamps": True, "use_compliant_nested_type": False, "write_statistics": False}
    pq.write_table(table, path, compression=codecs, write_page_checksum=True, **odd)
    warcfilter.apply(path, out, **rules)
    group = pq.read_metadata(out / path.name).row_group(0)
    assert [group.column(n).compression for n in range(3)] == ["GZIP", "ZSTD", "UNCOMPRESSED"]
    assert (pq.read_table(out / path.name).equals(table), group.column(1).physical_type) == (True, "INT96")
    path.write_bytes(path.read_bytes().replace(b"B" * 50, b"B" * 49 + b"X"))
    with pytest.raises(warcfilter.FilesFailedError, match="checksum"):
        warcfilter.apply(path, tmp_path / "other", **rules)


@pytest.mark.parametrize("character", ["\x7f", "\x9b", "\u202e", "\u2066"])
def test_no_format_lets_a_steering_character_through(character, tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", [response(f"{A}{character}x")]), out)
    for form in ("table", "jsonl", "csv"):
        assert character not in run("query", out, "--format", form).stdout.decode()
