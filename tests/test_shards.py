"""Listings, and several shards at once."""

import subprocess

import pytest

import warcfilter
from tests.builders import COMMAND, NOAI, capture, run, site_file, tree, write

NAMES = [f"segments/{n % 3}/{n}.warc.gz" for n in range(10)]


@pytest.fixture
def listing(tmp_path):
    for number, name in enumerate(NAMES):
        robots = site_file(f"https://{number}.example/robots.txt", "User-agent: *\nDisallow: /")
        write(tmp_path / "crawl" / name, [robots, *capture("https://a.example/", NOAI)])
    (tmp_path / "warc.paths").write_bytes(("\ufeff" + "".join(f" ./{name} \r\n\r\n" for name in NAMES)).encode())
    return {"paths": tmp_path / "warc.paths", "base": tmp_path / "crawl"}


def at_once(listing, *arguments, shards):
    flags = ["--paths", listing["paths"], "--base", listing["base"], "-j", "1"]
    processes = [subprocess.Popen([*COMMAND, *arguments, *flags, "--shard", shard]) for shard in shards]
    assert [process.wait() for process in processes] == [0] * len(shards)


def test_shards_share_a_folder_and_resume_with_another_count(listing, tmp_path, out):
    at_once(listing, "filter", "-o", out, shards=["0/3", "2/3"])
    unfinished = run("verify", out, "--paths", listing["paths"], "--base", listing["base"], status=1).stdout
    assert len(unfinished.split()) == 3
    assert set(unfinished.decode().split()) < set(NAMES)
    summaries = [warcfilter.filter([], out, shard=(n, 2), **listing) for n in range(2)]
    assert [summary.done + summary.skipped for summary in summaries] == [5, 5]
    assert sum(summary.done for summary in summaries) == 3
    warcfilter.filter(listing["base"], tmp_path / "whole")
    assert tree(out) == tree(tmp_path / "whole")


def test_shards_share_a_site_store(listing, tmp_path):
    at_once(listing, "sites", "build", "-o", tmp_path / "sites", shards=["0/3", "1/3", "2/3"])
    warcfilter.build_sites(listing["base"], tmp_path / "whole")
    facts = [warcfilter.load_judge(sites=tmp_path / name).settings.sites for name in ("sites", "whole")]
    assert facts[0] == facts[1]
    assert facts[0].captures == {"/robots.txt": 10}


def test_a_listed_file_may_be_missing_or_deleted_once_done(listing, out):
    (listing["base"] / NAMES[0]).unlink()
    with pytest.raises(warcfilter.FilesFailedError, match="No such file"):
        warcfilter.filter([], out, **listing)
    (listing["base"] / NAMES[1]).unlink()
    write(listing["base"] / NAMES[0], capture("https://a.example/"))
    assert warcfilter.filter([], out, **listing).skipped == 9


@pytest.mark.parametrize("path", ["../x.warc.gz", "a/../../x.warc.gz", "/etc/x.warc.gz", "a\\..\\x", "s3://b/x", "."])
def test_a_listed_path_cannot_leave_the_folder(path, listing, out):
    listing["paths"].write_text(f"{NAMES[0]}\n{path}\n")
    with pytest.raises(warcfilter.UsageError, match="line 2"):
        warcfilter.filter([], out, **listing)
    assert not out.exists()


@pytest.mark.parametrize("arguments", [["--shard", "3/3"], ["--shard", "1"], ["--paths", "x"]])
def test_wrong_calls(arguments, listing, out):
    assert "Error" in run("filter", listing["base"], "-o", out, *arguments, status=2).stderr
