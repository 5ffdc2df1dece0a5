"""A release still loads, holds all that nobody refused, and holds nothing that was not judged."""

import csv
import io
import json
import math
import os
import random
import shutil
from pathlib import Path

import datasets
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import warcfilter
from tests.builders import jsonl, run, site_file, store_of, tar, tree, untar
from tests.test_apply import save

NO, OK = "https://no.example/a", "https://ok.example/a"
XMP = (
    b'http://ns.adobe.com/xap/1.0/\0<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:plus="http://ns.useplus.org/ldf/xmp/1.0/" '
    b'plus:DataMining="http://ns.useplus.org/ldf/vocab/DMI-PROHIBITED"/></rdf:RDF></x:xmpmeta>'
)
REFUSING = b"\xff\xd8\xff\xe1" + (len(XMP) + 2).to_bytes(2) + XMP + b"\xff\xd9"
SILENT = b"\xff\xd8\xff\xd9"
RULES = {"deny": "deny.txt"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    Path("deny.txt").write_text("no.example")
    Path("set").mkdir()


def cleaned(name, content, **options):
    Path(name).write_bytes(content.encode())
    warcfilter.apply(name, "clean", overwrite=True, **RULES, **options)
    return Path("clean", name).read_bytes().decode()


def sample(key, url):
    return {f"{key}.txt": b"words", f"{key}.json": json.dumps({"url": url}).encode()}


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("jpg", lambda picture: picture),
        ("any_name", lambda picture: picture and {"bytes": picture, "path": "a.jpg"}),
        ("images", lambda picture: [None, {"bytes": picture, "path": None}]),
    ],
)
def test_pictures_in_a_column(name, shape):
    pictures = [SILENT, None, REFUSING] * 300
    table = pa.table({"url": [OK] * len(pictures), name: list(map(shape, pictures))})
    pq.write_table(table, "a.parquet", row_group_size=500)
    expected = [picture == REFUSING for picture in pictures]
    assert warcfilter.apply("a.parquet", "clean", **RULES).counts.reasons == {"iptc": 300}
    assert pq.read_table("clean/a.parquet") == table.filter([not is_dropped for is_dropped in expected])
    warcfilter.scan("a.parquet", "trial", **RULES)
    assert warcfilter.query("trial").read_all()["dropped"].to_pylist() == expected
    for given in (table, pl.from_arrow(table), table.to_pandas(), table.to_pydict()):
        assert warcfilter.load_judge(**RULES).documents(given)["dropped"].to_pylist() == expected


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("key", ["images", "annotations"])
def test_one_object_with_all_the_rows_is_refused(key, indent):
    Path("set/a.json").write_text(json.dumps({"info": {}, key: [{"url": NO}, {"url": OK}]}, indent=indent))
    jsonl(Path("set/b.json"), {"text": "One page", "images": [{"url": OK}, {"url": OK}]})
    jsonl(Path("set/c.json"), {"url": OK, "messages": [{"role": "user"}, {"role": "model"}]})
    said = run("apply", "set", "--deny", "deny.txt", "-o", "clean", status=1).stderr
    assert "a.json: it is one JSON object" in said
    assert list(tree("clean")) == ["b.json", "c.json"]


@pytest.mark.parametrize("ending", ["csv", "tar"])
def test_an_emptied_first_shard_is_left_out(ending):
    for number, url in enumerate([NO, OK]):
        if ending == "tar":
            tar(Path(f"set/{number}.tar"), sample("a", url))
        else:
            Path(f"set/{number}.csv").write_text(f"url,text\n{url},words\n")
    warcfilter.apply("set", "clean", deny=os.devnull)
    for overwrite in (True, False):
        summary = warcfilter.apply("set", "clean", overwrite=overwrite, **RULES)
        assert (summary.done, f"no row left: 0.{ending}" in " ".join(summary.notes)) == (2 * overwrite, True)
    assert len(datasets.load_dataset("clean", split="train", cache_dir="cache")) == 1
    assert warcfilter.verify("clean", "set").done == 2
    warcfilter.apply("clean", "v2", **RULES)
    warcfilter.report("v2", "v2/README.md")
    assert "1 document (50.0%) was removed" in Path("v2/README.md").read_text()
    shutil.copy(f"set/0.{ending}", "clean")
    run("verify", "clean", status=1)
    run("report", "clean", "-o", "r.html", status=2)
    run("apply", "set", "--deny", "deny.txt", "-o", "clean", status=2)


def test_an_emptied_split_or_config_is_taken_out_of_the_card():
    Path("set/README.md").write_text(
        "---\nconfigs:\n- config_name: web\n  data_files:\n  - {split: train, path: [a.parquet, b.parquet]}\n"
        "  - {split: test, path: 'c*'}\n- {config_name: other, data_files: d.parquet}\n---\n# Ours\n"
    )
    for name, url in zip("abcd", [NO, OK, NO, NO], strict=True):
        save(Path(f"set/{name}.parquet"), [{"url": url}])
    for shard in (0, 1):
        warcfilter.apply("set", "clean", shard=(shard, 2), **RULES)
    assert datasets.get_dataset_config_names("clean") == ["web"]
    assert datasets.load_dataset("clean", "web", cache_dir="cache").num_rows == {"train": 1}


@pytest.mark.parametrize("orient", ["columns", "split"])
def test_a_frame_as_one_object_is_refused(orient):
    pa.table({"url": [NO, OK], "text": ["a", "b"]}).to_pandas().to_json("set/a.json", orient=orient)
    jsonl(Path("set/b.jsonl"), {"url": OK})
    assert "a.json: it is one JSON object" in run("apply", "set", "--deny", "deny.txt", "-o", "clean", status=1).stderr


def test_a_rows_picture_is_not_copied_for_the_card():
    Path("set/metadata.csv").write_text(f"file_name,url\na.jpg,{NO}\n")
    Path("set/a.jpg").write_bytes(SILENT)
    Path("set/README.md").write_text("![An example](a.jpg)")
    warcfilter.apply("set", "clean", **RULES)
    assert sorted(tree("clean")) == ["README.md", "metadata.csv"]


def test_small_shards_are_data_and_sidecars_are_not():
    Path("set/part-0.csv").write_text("link,text\n" + f'{OK},"{"A line.\n" * 30}"\n' * 5)
    Path("set/part-1.csv").write_text(f"link,text\n{OK},words\n")
    Path("set/part-2.csv").write_text("link,text\n")
    Path("set/sizes.json").write_text('{"00000.tar": 2}')
    Path("set/meta.json").write_text('{"shards": 2}')
    warcfilter.apply("set", "clean", url_column="link", **RULES)
    assert sorted(tree("clean")) == ["part-0.csv", "part-1.csv"]


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("style", [{}, {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_ALL}])
def test_any_text_in_a_quoted_cell(separator, style):
    def written(rows):
        file = io.StringIO()
        csv.writer(file, delimiter=separator, lineterminator="\n", **style).writerows([["url", "text"], *rows])
        return file.getvalue()

    choose = random.Random(1)
    pieces = ["word", " ", '"', ",", "\t", "\n", '12"']
    rows = [[choose.choice([NO, OK]), "".join(choose.choices(pieces, k=choose.randint(1, 5)))] for _ in range(2000)]
    assert cleaned("a.csv", written(rows)) == written(row for row in rows if row[0] == OK)


@pytest.mark.parametrize("url", [NO, "//no.example/a", "no.example", f"<{NO}>"])
def test_two_captions_with_a_quotation_mark_hide_no_row(url):
    first = f'url\tcaption\n{OK}\t"Big sale\n'
    assert cleaned("a.tsv", f'{first}{url}\tscreen 15"\n') == first


def test_a_frame_whose_first_rows_have_no_picture():
    for first, picture in ((math.nan, REFUSING), ([], [REFUSING]), ([None], [REFUSING])):
        frame = pa.table({"url": [OK, OK]}).to_pandas().assign(jpg=[first, picture])
        assert warcfilter.load_judge(**RULES).documents(frame)["dropped"].to_pylist() == [False, True]


def test_rows_above_a_supposed_header_are_judged():
    assert cleaned("a.tsv", f"{NO}\tA dog\n\tImages\n{OK}\tA cow\n", unmatched="drop") == f"{OK}\tA cow\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", f'url,text\n{OK},"cut in the mid', "do not close"),
        ("a.tsv", f'url\ttext\n{OK}\t"cut in the mid', "do not close"),
        ("a.csv", f"//no.example/a\nurl,text\n{OK},words\n", "line 1 has a URL"),
        ("a.tar.bz2", "BZh", "cut short"),
        ("a.csv", f"{NO}\nurl,text\n{OK},words\n", "line 1 has a URL"),
    ],
)
def test_what_cannot_be_judged_is_not_copied(name, content, cause):
    with pytest.raises(warcfilter.FilesFailedError, match=cause):
        cleaned(name, content, unmatched="keep")


def test_members_of_a_tar_that_are_no_plain_samples():
    notes = {"LICENSE": b"Free", "README.md": b"# Ours", "__meta__": b"{}", "__index__/a.json": b"{}"}
    tar(
        Path("a.tar"),
        notes | sample(".1", NO) | sample("2", OK) | {"bare": json.dumps({"url": NO}).encode()} | sample("NOTICE", NO),
    )
    assert warcfilter.apply("a.tar", "clean", **RULES).counts.captures == 4
    assert list(untar(Path("clean/a.tar"))) == [*notes, "2.txt", "2.json"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_nested_image_column(name):
    save(Path(name), [{"metadata": {"url": OK, "image_URL": url}} for url in (NO, OK)])
    assert warcfilter.apply(name, "clean", **RULES).counts.dropped == 1


def test_a_folder_whose_name_is_not_utf_8():
    os.mkdir(name := os.fsdecode(b"caf\xe9"))
    jsonl(Path(name, "a.jsonl"), {"url": NO}, {"url": OK})
    assert warcfilter.apply(name, "clean", **RULES).counts.kept == 1


@pytest.mark.parametrize(
    ("text", "is_dropped"),
    [
        ('<html><body><pre style="color: #fff">User-agent: GPTBot\nDisallow: /</pre></body></html>', True),
        ("<p><b>User-agent:</b> GPTBot<br />Disallow:&nbsp;/<BR></p>", True),
        ("User-agent: GPTBot\nDisallow: /<!-- not cached -->\n", True),
        ("User-agent: GPTBot\nDisallow: /<code>/\nDisallow: /<id>\n", False),
        ("User-agent: GPTBot\n# <br>Disallow: /\nAllow: /b\n", False),
    ],
)
def test_rules_among_html_tags(text, is_dropped, tmp_path):
    sites = store_of(tmp_path / "sites", site_file("https://no.example/robots.txt", text))
    assert warcfilter.load_judge(sites=sites).url(NO).dropped == is_dropped


def test_rsl_terms_in_a_feed(tmp_path):
    terms = '<rsl:content url="/a"><rsl:license><rsl:prohibits>ai-train</rsl:prohibits></rsl:license></rsl:content>'
    feed = f'<rss xmlns:rsl="https://rslstandard.org/rsl"><channel><item>{terms}</item></channel></rss>'
    robots = site_file("https://no.example/robots.txt", "License: https://no.example/feed.xml")
    judge = warcfilter.load_judge(
        sites=store_of(tmp_path / "sites", robots, site_file("https://no.example/feed.xml", feed))
    )
    assert (judge.url(NO).reason, judge.url("https://no.example/b").signals) == ("rsl", [])


def test_many_jobs_change_nothing():
    for number, url in enumerate([NO, OK]):
        tar(Path(f"set/{number}.tar"), sample("a", url))
        save(Path(f"set/{number}.parquet"), [{"key": "a", "url": url}])
    for jobs in (1, 11):
        warcfilter.apply("set", f"clean{jobs}", jobs=jobs, **RULES)
    assert tree("clean1") == tree("clean11")
    assert sorted(tree("clean11")) == ["1.parquet", "1.tar"]
