import json
import os
import pickle
import random
import subprocess
import sys

import pytest
import s3fs

import warcfilter
from tests.builders import NOAI, capture, gz, record, run, store_of, tree, write
from tests.servers import s3_server
from warcfilter.storage import remote_file, remote_folder


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    large = record("resource", "https://a.example/film", random.Random(1).randbytes(20 << 20), type="video/mp4")
    for number in range(4):
        records = capture(f"https://a.example/{number}") + capture("https://b.example/", NOAI)
        write(folder / f"in/{number % 2}/{number}.warc.gz", records + [large] * (number == 0))
    (folder / "warc.paths").write_text("".join(f"{name}\n" for name in tree(folder / "in")))
    with s3_server(folder / "log") as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        files = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
        files.mkdir("crawl")
        files.put(f"{folder}/in/", "crawl/in/", recursive=True)
        files.folder = folder
        yield files


def stored(s3, prefix):
    return {name.removeprefix(f"{prefix}/"): s3.cat_file(name) for name in s3.find(prefix)}


def test_a_whole_crawl_on_s3(s3, out):
    listing = ["--paths", s3.folder / "warc.paths", "--base", "s3://crawl/in"]
    warcfilter.filter(s3.folder / "in", out)
    run("filter", *listing, "-o", "s3://crawl/out", "-j", 2)
    assert stored(s3, "crawl/out/warc") == tree(out / "warc")
    for _ in range(2):
        logged = (s3.folder / "log").stat().st_size
        assert "4 already finished" in run("filter", *listing, "-o", "s3://crawl/out").stderr
        requests = (s3.folder / "log").read_text()[logged:]
        assert "list-type" in requests
        assert ".warc.gz" not in requests
        assert warcfilter.query("s3://crawl/out", sql="FROM captures ORDER BY ALL").read_all() == (
            warcfilter.query(out, sql="FROM captures ORDER BY ALL").read_all()
        )
        assert warcfilter.verify("s3://crawl/out", "s3://crawl/in", jobs=1).done == 4
        warcfilter.compact("s3://crawl/out")
    assert len(stored(s3, "crawl/out")) == 6
    s3.pipe("crawl/text.jsonl", json.dumps({"url": "https://b.example/"}).encode())
    warcfilter.apply(
        ["s3://crawl/in/*/*.gz", "s3://crawl/text.jsonl"], "s3://crawl/clean", index="s3://crawl/out", jobs=1
    )
    clean = {name: data for name, data in stored(s3, "crawl/clean").items() if not name.startswith(".")}
    assert clean == tree(out / "warc") | {"text.jsonl": b""}
    warcfilter.report("s3://crawl/out", "s3://crawl/report.html")
    assert b"Opt-out report" in s3.cat_file("crawl/report.html")


def test_a_failure_leaves_no_object_and_no_upload(s3, tmp_path):
    (tmp_path / "cut.warc.gz").write_bytes(
        (s3.folder / "in/0/0.warc.gz").read_bytes() + gz(capture("https://a.example/") * 3)[:-3]
    )
    done = run("filter", tmp_path / "cut.warc.gz", "s3://crawl/missing.warc.gz", "-o", "s3://crawl/failed", status=1)
    assert "missing.warc.gz: not found" in done.stderr
    assert (s3.find("crawl/failed"), s3.list_multipart_uploads("crawl")) == ([], [])


def test_an_object_that_changes_meanwhile(s3, monkeypatch):
    monkeypatch.setattr(remote_file.FsspecObject, "chunk_size", 100)
    s3.pipe("crawl/changing", bytes(300))
    chunks = remote_file.RemoteFile("s3://crawl/changing").chunks(0, None)
    next(chunks)
    s3.pipe("crawl/changing", b"x" * 300)
    with pytest.raises(warcfilter.WarcfilterError, match="changed while"):
        next(chunks)


def test_missing_credentials_and_buckets(s3, out):
    environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name} | {"HOME": str(out)}
    assert "credentials" in run("scan", "s3://crawl/in", "-o", out, env=environment, status=1).stderr
    assert "bucket" in run("scan", s3.folder / "in/1", "-o", "s3://no-such-bucket/out", status=1).stderr


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("s3fs", "s3", "warcfilter.stats('s3://bucket/out')"),
        ("ray", "ray", "warcfilter.scan(sys.argv[1], sys.argv[2], ray=True)"),
        ("datatrove", "datatrove", "import warcfilter.datatrove"),
    ],
)
def test_a_missing_extra_names_its_command(module, extra, call, tmp_path, out):
    code = f"import sys, warcfilter; sys.modules['{module}'] = None; {call}"
    warc = write(tmp_path / "a.warc.gz", capture("https://a.example/"))
    assert (
        f'pip install ".[{extra}]"'
        in subprocess.run([sys.executable, "-c", code, warc, out], capture_output=True, text=True).stderr
    )


def test_upload_parts_are_equal_in_size(s3, monkeypatch):
    monkeypatch.setattr(remote_folder, "_PART_SIZE", 5 << 20)
    with remote_folder.RemoteFolder("s3://crawl/parts").create("test", "file") as new:
        for size in range(700_000, 700_030):
            new.file.write(bytes(size))
        parts = s3.call_s3("list_parts", Bucket="crawl", Key="parts/file", UploadId=new.file.mpu["UploadId"])["Parts"]
    assert [part["Size"] for part in parts] == [5 << 20] * 4


def test_a_store_is_copied_once_and_again_when_it_has_changed(s3, tmp_path):
    def downloads():
        logged = (s3.folder / "log").stat().st_size
        said = run(
            "scan", s3.folder / "in", "-o", tmp_path / "out", "--sites", "s3://crawl/sites", "--overwrite", "-j", 2
        )
        assert "slower" not in said.stderr
        return (s3.folder / "log").read_text()[logged:].count("GET /crawl/sites/sites-")

    def upload(*hosts):
        store = store_of(tmp_path / "sites", *hosts)
        for path in store.iterdir():
            s3.pipe(f"crawl/sites/{path.name}", path.read_bytes())

    assert "is not a site store" in run("explain", "a.example", "--sites", "s3://crawl/sites", status=2).stderr
    for hosts in (["a.example"], ["a.example", "b.example"]):
        upload(*hosts)
        assert (downloads(), downloads()) == (1, 0)
        judge = pickle.loads(pickle.dumps(warcfilter.load_judge(sites="s3://crawl/sites")))
        assert judge.url("b.example").dropped == ("b.example" in hosts)
