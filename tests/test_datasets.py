"""A dataset as a first-class input: its index, its questions, and other people's pipelines."""

import json
import os
import pickle
import subprocess
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from warcio.statusandheaders import StatusAndHeaders

import warcfilter
from tests.builders import COMMAND, FETCHED, NOAI, capture, jsonl, new_id, rows, run, site_file, store_of, tree, write
from tests.servers import http_server, hub_server
from tests.test_apply import both_formats, load, save

REFUSAL = "User-agent: CCBot\nDisallow: /\n"
BEFORE, DURING = "2025-01-01T00:00:00Z", "2026-03-01T00:00:00Z"
FINEWEB = [
    {"text": "a", "id": new_id(), "dump": "D1", "url": url, "date": when, "language": language, "token_count": tokens}
    for url, when, language, tokens in [
        ("https://open.example/", DURING, "en", 1),
        ("https://www.closed.co.uk/a", DURING, "en", 10),
        ("https://news.closed.co.uk/b", DURING, "de", 100),
        ("https://relented.example/", BEFORE, "de", 1000),
        ("https://unknown.example/", DURING, None, 10000),
    ]
]


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """`relented.example` refused from January to April 2026 alone."""
    history = [("", -600), (REFUSAL, -130), ("", -30)]
    return store_of(
        tmp_path_factory.mktemp("store") / "sites",
        site_file("https://open.example/robots.txt", "User-agent: *\nDisallow: /private"),
        site_file("https://www.closed.co.uk/robots.txt", REFUSAL),
        "news.closed.co.uk",
        *(site_file("https://relented.example/robots.txt", text, days=days) for text, days in history),
    )


def verdicts(index, **rules):
    return warcfilter.query(index, **rules).read_all().sort_by("capture_number")["dropped"].to_pylist()


@both_formats
def test_a_scan_is_a_dry_run_of_apply(name, sites, tmp_path):
    source = save(tmp_path / name, FINEWEB)
    assert (
        "Documents: 5 read, 3 kept, 2 dropped (40.0%)"
        in run("scan", source, "--sites", sites, "-o", tmp_path / "a").stderr
    )
    warcfilter.apply(source, tmp_path / "b", sites=sites)
    assert load(tmp_path / "b" / name) == [FINEWEB[n] for n in (0, 3, 4)]
    assert [path for path in tree(tmp_path / "b") if path.endswith((".parquet", ".jsonl"))] == [name]
    scanned, applied = (warcfilter.query(tmp_path / folder).read_all() for folder in "ab")
    assert scanned.equals(applied)
    assert scanned["robots_txt"].to_pylist() == ["found"] * 4 + ["uncaptured"]
    row = scanned.to_pylist()[2]
    assert (row["record_id"], row["warc_filename"], row["capture_number"]) == (FINEWEB[2]["id"], name, 2)
    assert (row["fetch_time"].date(), row["language"], row["dump"]) == (date(2026, 3, 1), "de", "D1")
    explained = run("explain", "news.closed.co.uk/b", "--index", tmp_path / "b").stdout.decode()
    assert "dropped (robots-txt)" in explained
    assert f"{name}, row 3" in explained


@pytest.mark.parametrize("compacted", [False, True])
def test_the_loss_in_tokens(compacted, sites, tmp_path, out):
    source = save(
        tmp_path / "a.parquet", [row | {"score": 0.5 if row["language"] else float("nan")} for row in FINEWEB]
    )
    warcfilter.scan(source, out, sites=sites, keep_columns=["score"])
    if compacted:
        warcfilter.compact(out)
    stats = warcfilter.stats(out, by=["Language"], sums=["token_count", "score"]).to_dict()
    assert (stats["totals"]["dropped_token_count"], stats["totals"]["kept_score"]) == (110, 1.0)
    lost = {
        row["language"]: [row[f"dropped_{name}_token_count"] for name in ("literal", "default")]
        for row in stats["by_value"]
    }
    assert lost == {"en": [10, 10], "de": [0, 100], None: [0, 0]}
    largest = warcfilter.stats(out, by=["domain"]).by_value.to_pylist()[0]
    assert (largest["domain"], largest["captures"], largest["dropped"]) == ("closed.co.uk", 2, 2)
    shown = run("stats", out, "--by", "language", "--sum", "token_count").stdout.decode()
    assert "Documents: 5" in shown
    assert "100 (9.1%)" in shown
    assert "numeric column" in run("stats", out, "--sum", "language", status=2).stderr


@pytest.mark.parametrize(
    ("when", "dropped"),
    [
        (BEFORE, False),
        (DURING, True),
        ("2026-05-01", False),
        (None, True),
        ("last week", True),
        ("0001-01-01T00:00:00Z", True),
        ("9999-12-31", True),
        (1772323200, True),
        *((spelt, False) for spelt in ("4 May 2026", "May 4, 2026", "20260504120000", 20260504, "04.05.2026")),
        ("5/24/2026", False),
        ("46146", False),
        ("Mon, 04 May 2026 12:00:00 GMT", False),
        ("05/06/2026", True),
        ("May 2026", True),
    ],
)
def test_the_date_picks_the_file_in_force(when, dropped, sites, tmp_path, out):
    source = jsonl(tmp_path / "a.jsonl", {"url": "https://relented.example/", "seen": when, "date": BEFORE})
    assert warcfilter.scan(source, out, sites=sites, date_column="seen").counts.dropped == dropped
    assert verdicts(out, sites=sites) == [dropped]
    assert warcfilter.load_judge(sites=sites).document(url="https://relented.example/", date=when).dropped == dropped


def oscar(record_id, url, when):
    return {"warc-refers-to": record_id, "warc-record-id": new_id(), "warc-target-uri": url, "warc-date": when}


DATASETS = {
    "FineWeb": lambda i, u, d: {"id": i, "url": u, "date": d},
    "C4": lambda i, u, d: {"url": u, "timestamp": d.replace("T", " ").replace("-", "/")[:-1]},
    "DCLM": lambda i, u, d: {"url": u, "metadata": {"WARC-Record-ID": i, "WARC-Date": d}},
    "RedPajama": lambda i, u, d: {"meta": json.dumps({"url": u, "date_download": d})},
    "Dolma": lambda i, u, d: {"id": "1", "metadata": {"url": u[8:-1], "warc_url": u, "warc_date": d}},
    "HPLT": lambda i, u, d: {"id": "d41d8cd98f00b204e9800998ecf8427e", "rid": i, "u": u, "ts": d, "lang": ["en", "de"]},
    "OSCAR": lambda i, u, d: {"warc_headers": oscar(i, u, d)},
    "OSCAR on Hugging Face": lambda i, u, d: {"id": 0, "meta": {"warc_headers": oscar(i, u, d)}},
    "Dolma's extractor": lambda i, u, d: {"created": d, "metadata": {"warc_url": u, "warc_date": "2026-06-01"}},
    "Essential-Web": lambda i, u, d: {"id": -3, "metadata": {"url": u, "warc_metadata": {"WARC-Date": d}}},
    "TxT360": lambda i, u, d: {"meta": {"url": u, "timestamp": d}},
    "OSCAR 21.09": lambda i, u, d: {"meta": {"headers": oscar(i, u, d)}},
    "RefinedWeb": lambda i, u, d: {"url": "https://a.example/", "timestamp": d, "image_urls": [[u, "an image"]]},
    "mmc4": lambda i, u, d: {"url": "https://a.example/", "date": d, "image_info": [{"raw_url": u, "sim": 0.3}]},
    "OBELICS": lambda i, u, d: {"images": [None, u], "general_metadata": '{"url": "https://a.example/"}', "date": d},
}


@both_formats
@pytest.mark.parametrize("shape", DATASETS)
def test_known_datasets_need_no_flags(shape, name, sites, tmp_path, out):
    documents = [DATASETS[shape](new_id(), "https://relented.example/", when) for when in (BEFORE, DURING)]
    warcfilter.apply(save(tmp_path / name, documents), out, sites=sites)
    assert load(out / name) == documents[:1]


@both_formats
def test_any_of_a_rows_urls_drops_it(name, sites, tmp_path, out):
    clean, refused = "https://open.example/", "https://news.closed.co.uk/a.jpg"
    documents = [
        {"page": page, "all": more} for page, more in [(clean, [clean]), (clean, [clean, refused]), (refused, [])]
    ]
    source = save(tmp_path / name, documents)
    error = run("apply", source, "--sites", sites, "-o", out, status=1).stderr
    assert "these seem to hold URLs: all, page" in error
    assert "--unmatched" not in error
    run("apply", source, "--sites", sites, "-o", out, "--url-column", "page", "--url-column", "all")
    assert verdicts(out) == verdicts(out, sites=sites) == [False, True, True]
    warcfilter.compact(out)
    assert warcfilter.query(out, domains=["closed.co.uk"]).read_all().num_rows == 2
    assert len(warcfilter.explain(refused, out)) == 2


@both_formats
@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"url": ["https://open.example/", "https://news.closed.co.uk/"]}, []),
        ({"url": "https://open.example/", "images": [{"url": "https://news.closed.co.uk/"}]}, []),
        ({"url": "https://open.example/", "media": [{"src": "https://news.closed.co.uk/"}]}, ["url", "media.src"]),
    ],
)
def test_urls_in_lists(row, columns, name, sites, tmp_path, out):
    assert warcfilter.scan(save(tmp_path / name, [row]), out, sites=sites, url_column=columns).counts.dropped == 1


def test_an_images_refusal_is_not_its_pages(sites, tmp_path, out):
    page, image = "https://open.example/", "https://news.closed.co.uk/a.jpg"
    warcfilter.scan(jsonl(tmp_path / "a.jsonl", {"id": 7, "url": page, "images": [image]}), out, sites=sites)
    warcfilter.export(out, tmp_path / "list.parquet")
    for index in (out, tmp_path / "list.parquet"):
        judge = warcfilter.load_judge(index=index)
        assert [judge.document(7, urls).dropped for urls in (page, image, np.array([page, image]))] == [
            False,
            True,
            True,
        ]
        assert (judge.url(image).dropped, judge.response(image).dropped) == (True, True)
    assert rows(out)[0]["record_id"] == "7"


def test_token_counts_as_they_come(sites, tmp_path, out):
    documents = [{"url": "https://open.example/", "token_count": count} for count in ("1000", 200.0, 30, "n/a")]
    warcfilter.scan(jsonl(tmp_path / "a.jsonl", *documents), out, sites=sites)
    totals = warcfilter.stats(out, sums=["token_count"]).to_dict()["totals"]
    assert (totals["token_count"], totals["captures_without_token_count"]) == (1230, 1)


def test_rows_that_only_the_store_knew(sites, tmp_path, out):
    warcfilter.scan(write(tmp_path / "a.warc", capture("https://other.example/", NOAI)), tmp_path / "index")
    source = save(tmp_path / "a.jsonl", FINEWEB)
    rules = ["--index", tmp_path / "index", "--sites", sites, "--unmatched", "keep"]
    assert "Unchecked: 3 unmatched" in run("apply", source, *rules, "-o", out, "--annotate").stderr
    run("scan", source, *rules, "-o", tmp_path / "dry")
    marks = [row["warcfilter_dropped"] for row in load(out / "a.jsonl")]
    assert marks == [None, True, True, None, None]
    assert verdicts(tmp_path / "dry") == [False, True, True, False, False]


def test_a_downloaded_hugging_face_folder(sites, tmp_path, out):
    (data := tmp_path / "set/data").mkdir(parents=True)
    save(blob := tmp_path / "blob.parquet", FINEWEB)
    (data / "train.parquet").symlink_to(blob)
    for name in ("README.md", ".gitattributes", "dataset_infos.json", ".cache/huggingface/train.parquet.metadata"):
        jsonl(data.parent / name, {"about": "this"})
    assert warcfilter.apply(data.parent, out, sites=sites).counts.dropped == 2


def test_a_remote_scan_reads_only_its_columns(sites, tmp_path, out):
    documents = [row | {"text": os.urandom(5000).hex()} for row in FINEWEB * 200]
    pq.write_table(pa.Table.from_pylist(documents), path := tmp_path / "a.parquet", row_group_size=200)
    with http_server(tmp_path) as server:
        assert warcfilter.scan(f"{server.url}/a.parquet", out, sites=sites).counts.dropped == 400
    ranges = [list(map(int, asked[6:].split("-"))) for _, asked in server.requests]
    assert sum(last - first for first, last in ranges) < path.stat().st_size / 50


def test_the_hugging_face_hub(sites, tmp_path, out):
    (root := tmp_path / "hub/data").mkdir(parents=True)
    save(root / "a.parquet", FINEWEB)
    save(root / "b.jsonl", FINEWEB)
    with hub_server(root.parent) as environment:
        command = ["apply", "hf://datasets/team/set/data", "--sites", sites, "-o"]
        assert "2 done" in run(*command, out, env=environment).stderr
        assert "2 already finished" in run(*command, out, env=environment).stderr
        save(root / "b.jsonl", FINEWEB[::-1])
        assert "1 done, 1 already" in run(*command, out, "--overwrite", env=environment).stderr
        assert "upload that" in run(*command, "hf://datasets/team/clean", env=environment, status=2).stderr
        assert (
            "team/none"
            in run("scan", "hf://datasets/team/none", *command[2:], out / "x", env=environment, status=1).stderr
        )
    assert load(out / "a.parquet") == load(out / "b.jsonl")[::-1] == [FINEWEB[n] for n in (0, 3, 4)]


def test_streaming_answers_before_the_input_ends(sites):
    lines = [json.dumps(row).encode() + b"\n" for row in FINEWEB]
    command = [*COMMAND, "apply", "-", "-o", "-", "--sites", sites]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(lines[0])
        assert process.stdout.readline() == lines[0]
        assert process.communicate(b"".join(lines[1:]), timeout=60)[0] == b"".join(lines[3:])
    assert b"no URL" not in run(*command[len(COMMAND) :], input=lines[0] + b'{"text": "no URL"}', status=1).stdout


def test_a_judge_for_other_pipelines(sites, tmp_path):
    refusing = new_id()
    records = [*capture("https://open.example/"), *capture("https://open.example/", NOAI, id=refusing)]
    warcfilter.scan(write(tmp_path / "a.warc", records), tmp_path / "index")
    judge = pickle.loads(
        pickle.dumps(warcfilter.load_judge(index=tmp_path / "index", sites=sites, cache=tmp_path / "c"))
    )
    assert isinstance(judge, warcfilter.Judge)
    assert not judge.document(rows(tmp_path / "index")[0]["record_id"], "https://open.example/").dropped
    assert judge.document(refusing).reason == judge.document(url="https://open.example/").reason == "noai"
    with pytest.raises(warcfilter.WarcfilterError, match="never checked"):
        judge.document(url="https://unknown.example/")
    assert judge.response("https://a.example/", StatusAndHeaders("200 OK", [("X-Robots-Tag", "noai")])).dropped


def test_the_hosts_whose_robots_txt_to_fetch(sites, tmp_path, out):
    warcfilter.scan(save(tmp_path / "a.jsonl", [*FINEWEB, *FINEWEB[3:], FINEWEB[4]]), out, sites=sites)
    unknown, relented = (f"https://{name}.example/robots.txt" for name in ("unknown", "relented"))
    assert run("sites", "urls", out, "--only", "Robots.txt", "--top", 2).stdout.decode().split() == [unknown, relented]
    assert list(warcfilter.site_urls(out, only=["robots.txt"], sites=sites)) == [unknown]
    age = (FETCHED.now(FETCHED.tzinfo) - FETCHED + timedelta(days=10)).days
    assert list(warcfilter.site_urls(out, only=["robots.txt"], sites=sites, older_than=age)) == [relented, unknown]


@both_formats
def test_a_store_of_a_table_and_another_store(name, sites, tmp_path, out):
    fetched = [
        {"url": "https://open.example/robots.txt", "text": REFUSAL, "fetch_time": "2026-12-01", "status": 200},
        {"url": "https://unknown.example/robots.txt", "text": None, "fetch_time": None, "status": 404},
    ]
    table = save(tmp_path / name, fetched)
    run("sites", "build", sites, table, "-o", out)
    assert "0 done, 2 already finished" in run("sites", "build", sites, table, "-o", out).stderr
    judge = warcfilter.load_judge(sites=out)
    assert [judge.url(row["url"]).dropped for row in FINEWEB] == [True, True, True, False, False]
    assert judge.url("https://unknown.example/").robots_txt == "absent"
    assert str(tmp_path.parent).encode() not in b"".join(tree(out).values())
    wrong = save(tmp_path / f"wrong-{name}", [{"url": fetched[0]["url"], "body": REFUSAL}])
    assert "needs the columns url and text" in run("sites", "build", wrong, "-o", tmp_path / "no", status=1).stderr


def test_questions_under_another_store_on_all_cores(sites, tmp_path, out):
    (data := tmp_path / "data").mkdir()
    for number in range(4):
        save(data / f"{number}.parquet", FINEWEB * 4000)
    warcfilter.scan(data, out, sites=store_of(tmp_path / "other", "unknown.example"))
    totals = json.loads(
        run("stats", out, "--sites", sites, "--forget", "sites", "--sum", "token_count", "--json").stdout
    )["totals"]
    assert (totals["dropped"], totals["dropped_token_count"]) == (32000, 16000 * 110)
    again = warcfilter.query(out, sites=sites, forget=["sites"], columns=["dropped"]).read_all()["dropped"].to_pylist()
    assert again == [False, True, True, False, False] * 16000
