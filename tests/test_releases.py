"""A cleaned folder is a release that can be published, defended and corrected."""

import csv
import hashlib
import json
import shutil

import datasets
import polars as pl
import pyarrow.parquet as pq
import pytest

import warcfilter
from tests.builders import ROOT, SAMPLES, jsonl, run, store_of, tree
from tests.test_apply import save
from tests.test_changes import text_of

CARD = """---
language:
- no
configs:
- config_name: web
  data_files:
  - split: train
    path: data/CC-MAIN-2024-10/*
- config_name: removed
  data_files: removed/*
dataset_info:
- config_name: web
  features:
  - {name: url, dtype: string}
  - {name: token_count, dtype: int64}
  splits:
  - {name: train, num_bytes: 1, num_examples: 6}
  download_size: 1
---
# Ours

![A chart](assets/chart.png)
"""
HOSTS = ["old", "fine", "old", "fine", "new", "fine"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("data/CC-MAIN-2024-10", "removed", "assets"):
        (tmp_path / "set" / name).mkdir(parents=True)
    rows = [{"url": f"https://{host}.example/{n}", "token_count": n} for n, host in enumerate(HOSTS)]
    save(tmp_path / "set/data/CC-MAIN-2024-10/0.parquet", rows)
    save(tmp_path / "set/removed/0.parquet", [{"url": "https://spam.example/", "token_count": 1}])
    files = {"README.md": CARD, "LICENSE": "Free", ".gitattributes": "*.parquet filter=lfs"}
    for name, text in (files | {"assets/chart.png": "A chart", "assets/photo.png": "A photo"}).items():
        (tmp_path / "set" / name).write_text(text)
    store_of(tmp_path / "spring", "old.example")
    store_of(tmp_path / "autumn", "new.example")
    return tmp_path


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def loaded(name, monkeypatch):
    """The hosts of the config `web`, on which `datasets` and Polars must agree."""
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    urls = list(datasets.load_dataset(name, "web", split="train", cache_dir=f"{name}-cache")["url"])
    assert urls == pl.read_parquet(f"{name}/data")["url"].to_list()
    assert len(datasets.load_dataset(name, "removed", split="train", cache_dir=f"{name}-cache")) == 1
    return [url.split("/")[2].removesuffix(".example") for url in urls]


def test_from_a_release_through_a_takedown_to_a_reply_about_both(folder, monkeypatch):
    assert loaded("set", monkeypatch) == HOSTS
    said = run("apply", "set", "--sites", "spring", "-o", "v1.0").stderr
    assert ("Policy: default" in said, "assets/photo.png" in said) == (True, True)
    assert tree("v1.0").keys() == tree("set").keys() - {"assets/photo.png"}
    assert not any(b"old.example" in data or str(folder).encode() in data for data in tree("v1.0").values())
    assert (
        "- no\n" in (card := (folder / "v1.0/README.md").read_text()),
        card.endswith(CARD.rpartition("---")[2]),
    ) == (True, True)
    assert loaded("v1.0", monkeypatch) == ["fine", "fine", "new", "fine"]

    run("compact", "v1.0")
    run("export", "v1.0", "--sites", "autumn", "--changed", "-o", "takedown.parquet")
    [row] = pq.read_table("takedown.parquet").to_pylist()
    assert pq.read_table(f"v1.0/{row['warc_filename']}")["url"][row["released_row"]].as_py() == row["url"]
    assert None not in row.values() and "new.example" in row["url"]

    shutil.copytree("v1.0", "download")  # Another user has the data and the list, but none of the evidence.
    assert "download.warcfilter" in run("stats", "download", status=2).stderr
    assert "download.warcfilter" in run("verify", "download", "set", status=2).stderr
    assert "Policy: default" in run("apply", "download", "--index", "takedown.parquet", "-o", "theirs").stderr
    assert loaded("theirs", monkeypatch) == ["fine"] * 3
    assert warcfilter.query("theirs", dropped=False).read_all()["unmatched"].to_pylist() == [True] * 4

    run("apply", "v1.0", "--sites", "autumn", "-o", "v1.1")
    assert (loaded("v1.1", monkeypatch), warcfilter.verify("v1.1", "v1.0").done) == (["fine"] * 3, 2)
    both = ["v1.0", "v1.1"]
    old, new, fine = (text_of(both, folder / "r.html", domains=[f"{host}.example"]) for host in ("old", "new", "fine"))
    assert ("2 were removed, and 0 kept" in old, "removednot in it" in old, str(folder) in old) == (True, True, False)
    assert ("1 was removed, and 0 kept" in new, "keptremoved" in new, "0 were removed, and 3 kept" in fine) == (
        True,
    ) * 3
    explained = warcfilter.explain("new.example/4", both).to_pylist()
    assert [(row["indexes"], row["dropped"]) for row in explained] == [(["v1.0"], False), (["v1.1"], True)]


def test_an_edited_card_stays_and_a_lost_one_is_missed(folder):
    warcfilter.apply("set", "clean", sites="spring")
    (folder / "clean/README.md").write_text("Edited")
    (folder / "set/LICENSE").write_text("Freer")
    warcfilter.apply("set", "clean", sites="autumn", overwrite=True)
    assert [(folder / "clean" / name).read_text() for name in ("README.md", "LICENSE")] == ["Edited", "Freer"]
    (folder / "clean/LICENSE").unlink()
    assert "LICENSE: it was copied, but is missing" in run("verify", "clean.warcfilter", status=1).stderr


def test_an_annotated_release_loads_with_its_new_columns(folder, monkeypatch):
    warcfilter.apply("set", "marked", sites="spring", annotate=True)
    assert loaded("marked", monkeypatch) == HOSTS


def test_a_folder_of_0_3_moves_its_evidence_out_when_it_is_written_to(folder):
    clean = shutil.copytree(ROOT / "tests/stored/release-0.3.0/clean", folder / "clean")
    warcfilter.apply(SAMPLES / "fineweb", clean, sites="spring", overwrite=True)
    assert (list(tree(clean)), warcfilter.verify(clean).done) == (["000_00000.parquet"], 1)


def test_the_first_screen_is_true_and_whole(folder):
    warcfilter.apply("set", "clean", sites="spring")
    top = text_of("clean", folder / "r.html").partition("The largest domains")[0]
    warcfilter.report("clean", folder / "section.md")
    files = ["data/CC-MAIN-2024-10/0.parquet", "removed/0.parquet"]
    listing = "".join(f"{sha256((folder / 'clean' / name).read_bytes())}  {name}\n" for name in files)
    for text in (top, (folder / "section.md").read_text()):
        for words in (
            "2 documents (28.6%) were removed",
            "5 (71.4%) are unchecked",
            "tdmrep.json (TDM Reservation Protocol)",
            sha256(listing.encode()),
        ):
            assert words in text
        assert "of Common Crawl's" not in text and "<span" not in text
    changes = text_of("clean", folder / "r.html", sites="autumn", changed=True)
    assert (
        "which is 20.0% of the 5 documents that were kept" in changes
        and "100.0%" not in changes.partition("What changed")[0]
    )


def test_the_top_tenth_of_domains(folder):
    rows = [{"url": f"https://{sub}.d{n}.example/", "token_count": n} for n in range(21) for sub in ("a", "b")]
    warcfilter.apply(
        jsonl(folder / "d.jsonl", *rows, {"url": "https://old.example/", "token_count": 99}), "clean", sites="spring"
    )
    command = ["stats", "clean", "--by", "domain", "--sum", "token_count", "--kept", "--top", "10%"]
    assert list(csv.reader(run(*command, "--format", "csv").stdout.decode().splitlines())) == [
        ["domain", "documents", "token_count"],
        *([f"d{n}.example", "2", str(2 * n)] for n in (20, 19, 18)),
    ]
    assert run(*command).stdout.startswith(b"domain ") and run(*command[:4]).stdout.startswith(b"domain ")
    asked = run("query", "clean", "--sql", "SELECT count(DISTINCT domain) AS n FROM documents", "--format", "jsonl")
    assert (json.loads(asked.stdout), asked.stderr) == ({"n": 22}, "")


def test_a_list_says_how_many_rows_come_from_a_deny_list(folder):
    (folder / "deny.txt").write_text("fine.example")
    warcfilter.apply("set", "clean", sites="spring", deny="deny.txt")
    assert "3 row(s) come from a deny list" in run("export", "clean", "-o", "a.parquet").stderr
    run("export", "clean", "--forget", "deny", "-o", "b.parquet")
    assert "fine.example" not in str(pq.read_table("b.parquet").to_pylist())
    run("query", "clean", "--dropped", "-o", "rows.parquet")
    assert "`warcfilter export`" in run("apply", "set", "--index", "rows.parquet", "-o", "no", status=1).stderr


def test_a_takedown_list_answers_questions_as_what_it_is(folder):
    warcfilter.apply("set", "clean", sites="spring")
    warcfilter.export("clean", "takedown.parquet", sites="autumn", changed=True)
    assert b"dropped (robots-txt)" in run("explain", "new.example/4", "--index", "takedown.parquet").stdout
    assert warcfilter.query("takedown.parquet", brief=True).read_all().to_pylist()[0]["released_row"] == 2
    text = text_of("takedown.parquet", folder / "r.html")
    assert "removes 1 document, which is 20.0% of the 5 documents that were kept at first. It leaves out the 2" in text
    assert "of them that opted out" not in text
    warcfilter.export("takedown.parquet", "again.parquet")
    assert pq.read_table("again.parquet").to_pylist() == pq.read_table("takedown.parquet").to_pylist()
    warcfilter.export("clean", "all.parquet")
    assert "2 documents (28.6%) would be removed" in text_of("all.parquet", folder / "r.html")


def test_a_group_may_have_the_name_of_a_figure(folder):
    rows = [{"url": f"https://{host}.example/", "token_count": 7, "bytes": 1, "kept": 1} for host in HOSTS]
    warcfilter.scan(jsonl(folder / "d.jsonl", *rows), "out", sites="spring", keep_columns=["bytes", "kept"])
    groups = warcfilter.stats("out", by=["dropped"]).by_value.to_pylist()
    assert [(row["by_dropped"], row["dropped"]) for row in groups] == [(True, 2), (False, 0)]
    groups = warcfilter.stats("out", by=["token_count"], sums=["token_count"], dropped=False).by_value.to_pylist()
    assert type(warcfilter.stats("out").to_dict()["totals"]["examined"]) is int
    assert groups == [{"by_token_count": 7, "captures": 4, "token_count": 28}]
    printed = run("stats", "out", "--by", "domain", "--sum", "bytes", "--kept").stdout.decode()
    assert (printed.split()[:3], "4 bytes" in printed) == (["domain", "documents", "bytes"], True)
    with pytest.raises(warcfilter.UsageError, match="query --sql"):
        warcfilter.stats("out", sums=["kept"])


def test_a_publisher_is_not_told_that_a_legal_notice_is_malformed(folder):
    notice = {"url": "https://new.example/robots.txt", "text": "# We reserve text and data mining.\n"}
    warcfilter.build_sites(jsonl(folder / "notice.jsonl", notice), "notices")
    warcfilter.apply("set", "clean", sites="notices")
    assert "refuses training to everyone (in prose)" in text_of("clean", folder / "r.html", domains=["new.example"])


def test_a_reply_tells_what_each_release_really_removed(folder):
    warcfilter.apply("set", "v1.0", sites="spring")
    warcfilter.scan("v1.0", "trial", sites="autumn")
    warcfilter.export("v1.0", "takedown.parquet", sites="autumn", changed=True)
    for later in ("trial", "takedown.parquet"):
        text = text_of(["v1.0", later], folder / "r.html", domains=["old.example", "new.example"])
        assert "2 were removed, 1 more would be, and 0 kept" in text and "The list of opt-outs holds" not in text
        assert (text.count("keptwould be removed"), text.count("unknown removednot in it")) == (1, 2)
    text = text_of([ROOT / "tests/stored/release-0.3.0/clean", "v1.0"], folder / "r.html", domains=["old.example"])
    assert text.count("“default”") == 1


def test_explain_tells_apart_repeated_rows_and_releases_of_one_name(folder):
    for release, copies in (("a", 2), ("b", 3)):
        rows = jsonl(folder / f"{release}.jsonl", *[{"url": "https://fine.example/"}] * copies)
        warcfilter.apply(rows, f"{release}/clean", sites="spring")
    found = warcfilter.explain("fine.example", ["a/clean", "b/clean"])["indexes"].to_pylist()
    assert found == [["clean (1)", "clean (2)"]] * 2 + [["clean (2)"]]
