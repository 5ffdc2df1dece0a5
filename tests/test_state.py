"""Caches change no result, and nothing is destroyed that cannot be made again."""

import errno
import fcntl
import os
import subprocess
from compression import zstd

import pytest

import warcfilter
from tests.builders import (
    COMMAND,
    CRAWL,
    NOAI,
    common_crawl,
    http,
    jsonl,
    read_back,
    record,
    response,
    rows,
    run,
    site_file,
    tree,
    write,
)
from tests.servers import http_server
from warcfilter.storage import scratch
from warcfilter.storage.scratch import Cache

A, B = "https://a.example/", "https://b.example/"
REFUSAL = "User-agent: GPTBot\nDisallow: /\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def segment(tmp_path):
    write(tmp_path / "robotstxt/a.warc", [site_file(f"{A}robots.txt", REFUSAL)])
    return write(tmp_path / "warc/p.warc", [response(A), response(B), response("https://c.example/")]).parent


def kept(out, name="p.warc"):
    return [url for _, url in read_back(out / "warc" / name)]


def test_a_redo_restores_nothing_whose_site_file_went_missing(segment, tmp_path, out):
    warcfilter.filter(segment, out)
    warcfilter.compact(out)
    (tmp_path / "robotstxt/a.warc").unlink()
    write(tmp_path / "robotstxt/b.warc", [site_file(f"{B}robots.txt", REFUSAL)])
    assert run("verify", out, status=1).stdout.decode().split() == [str(segment / "p.warc")]
    assert (warcfilter.filter(segment, out).done, kept(out)) == (1, ["https://c.example/"])
    assert warcfilter.verify(out, segment).counts.captures == len(rows(out)) == 3


@pytest.mark.parametrize("is_compacted", [False, True])
def test_an_old_output_stays_until_its_replacement_is_complete(is_compacted, segment, out):
    warcfilter.filter(segment, out)
    if is_compacted:
        warcfilter.compact(out)
    before = tree(out)
    (segment / "p.warc").write_bytes((segment / "p.warc").read_bytes()[:-30])
    with pytest.raises(warcfilter.FilesFailedError):
        warcfilter.filter(segment, out, overwrite=True)
    assert tree(out) == before


def test_filter_replaces_no_file_that_it_did_not_write(segment, out):
    precious = write(out / "warc/p.warc", [response("https://precious.example/")]).read_bytes()
    assert "--overwrite" in run("filter", segment, "-o", out, status=2).stderr
    assert (out / "warc/p.warc").read_bytes() == precious


def test_the_same_command_waits_for_the_first(tmp_path, out):
    os.mkfifo(slow := tmp_path / "slow.warc")
    command = [*COMMAND, "filter", slow, "-o", out]
    first = subprocess.Popen(command)
    with open(slow, "wb") as pipe:
        second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "Waiting for it" in second.stderr.readline()
        second.kill()
        pipe.write(response(A))
    assert (first.wait(), second.wait(), kept(out, "slow.warc")) == (0, -9, [A])


def test_a_disk_without_locks_is_named(segment, out, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(warcfilter.WarcfilterError, match="has no file locks"):
        warcfilter.filter(segment, out)


def test_one_flipped_byte_in_the_cache_changes_nothing(segment, tmp_path):
    assert "The cache in" not in run("filter", segment, "-o", tmp_path / "1").stderr
    [store] = tmp_path.glob("cache/**/sites.sqlite")
    store.write_bytes(store.read_bytes().replace(b"a.example", b"z.example"))
    run("filter", segment, "-o", tmp_path / "2")
    assert tree(tmp_path / "1") == tree(tmp_path / "2")


def test_the_cache_stays_bounded(segment, tmp_path, monkeypatch):
    for number in range(3):
        write(tmp_path / f"robotstxt/{number}.warc", [site_file(f"https://{number}.example/robots.txt")])
        warcfilter.filter(segment, tmp_path / f"out{number}")
    assert len(list(tmp_path.glob("cache/**/sites.sqlite"))) == 1
    monkeypatch.setattr(scratch, "_MOST_CACHED", 0)
    assert scratch.Cache().tidy() > 0
    monkeypatch.setattr(scratch, "_SECONDS_IN_USE", -1)
    assert (scratch.Cache().tidy(), tree(tmp_path / "cache")) == (0, {})


def test_an_unwritable_cache_only_costs_time(segment, out):
    done = run("filter", segment, "-o", out, env=os.environ | {"XDG_CACHE_HOME": "/dev/null"})
    assert ("XDG_CACHE_HOME" in done.stderr, A in kept(out)) == (True, False)


def test_a_mended_file_on_a_mirror_is_read_again(tmp_path):
    listings = common_crawl(tmp_path / "www", segments=1)
    with http_server(tmp_path / "www") as server:
        for number, text in enumerate(["", "User-agent: *\nDisallow: /"]):
            write(tmp_path / "www" / listings["robotstxt"][1], [site_file("https://0.example/robots.txt", text)])
            summary = warcfilter.scan([], tmp_path / f"out{number}", crawl=CRAWL, base=server.url, jobs=1)
            assert summary.counts.dropped == 2 * number


def test_what_the_robotstxt_folder_lacks_is_named_every_time(segment, tmp_path):
    write(tmp_path / "robotstxt/b.warc.gz.part", [])
    write(tmp_path / "robotstxt/c.warc", [site_file(f"{B}robots.txt"), site_file(f"{B}ai.txt")[:-20]])
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/link").symlink_to(segment)
    for name in "12":
        errors = run("filter", tmp_path / "elsewhere/link", "-o", tmp_path / name, "--salvage").stderr
        assert ("b.warc.gz.part" in errors, "c.warc: lost bytes" in errors, A in kept(tmp_path / name)) == (
            True,
            True,
            False,
        )


@pytest.mark.parametrize("rules", [{}, {"sites": False}, {"policy": "strict"}])
@pytest.mark.parametrize("is_added_later", [False, True])
def test_rendered_copies_follow_their_page_in_another_input(rules, is_added_later, tmp_path, out):
    copies = [record("resource", f"urn:text:{url}", b"Text", type="text/plain") for url in (A, B)]
    text = write(tmp_path / "in/text.warc", copies)
    if is_added_later and "policy" not in rules:
        warcfilter.filter(text, out, **rules)
    write(tmp_path / "in/pages.warc", [response(A, NOAI), response(B)])
    warcfilter.filter(tmp_path / "in", out, **rules)
    warcfilter.apply(text, tmp_path / "again", index=out)
    assert kept(out, "text.warc") == [f"urn:text:{B}"]
    assert (tmp_path / "again/text.warc").read_bytes() == copies[1]


@pytest.mark.parametrize("content_type", ["text/plain", "text/html", "application/json"])
def test_no_store_or_cache_holds_the_text_of_a_page(content_type, tmp_path, out):
    texts = [
        "A SECRET about training\nUser-agent: *\nDisallow: /",
        "Training: no\nA SECRET",
        '[{"location": "SECRET"}]',
    ]
    pages = [record("response", f"{A}{n}", http(text, [], 200, content_type)) for n, text in enumerate(texts)]
    warc = write(tmp_path / "in/a.warc", [*pages, site_file(f"{B}robots.txt", "<html>A SECRET page")])
    warcfilter.scan(warc, out, jobs=1)
    warcfilter.build_sites(warc, tmp_path / "sites")
    for data in (data for folder in (out, tmp_path / "cache", tmp_path / "sites") for data in tree(folder).values()):
        frames = (b"\x28\xb5\x2f\xfd" + rest for rest in data.split(b"\x28\xb5\x2f\xfd")[1:])
        assert b"SECRET" not in data + b"".join(zstd.ZstdDecompressor().decompress(frame) for frame in frames)


def test_a_failed_table_leaves_nothing_in_a_store(tmp_path):
    padding = ({"url": f"https://{n}.example/robots.txt", "text": "#" * 5000} for n in range(1000))
    table = jsonl(tmp_path / "t.jsonl", {"url": f"{A}robots.txt", "text": REFUSAL}, *padding, {"text": ""})
    with pytest.raises(warcfilter.FilesFailedError):
        warcfilter.build_sites(table, tmp_path / "sites")
    warcfilter.build_sites([], tmp_path / "sites", give_up=True)
    assert warcfilter.load_judge(sites=tmp_path / "sites").settings.sites.captures == {}


def test_an_odd_card_is_copied_and_a_damaged_manifest_can_be_mended(tmp_path, out):
    data, deny, card = tmp_path / "data", tmp_path / "deny.txt", "---\ndataset_info:\n  ? [a]\n  : 1\n---\n"
    data.mkdir()
    (data / "a.jsonl").write_text(f'{{"url": "{A}"}}\n')
    (data / "README.md").write_text(card)
    deny.write_text("b.example\n")
    warcfilter.apply(data, out, deny=deny)
    assert (out / "README.md").read_text() == card
    [manifest] = out.with_suffix(".warcfilter").glob("manifests/*")
    manifest.write_text("{")
    with pytest.raises(warcfilter.WarcfilterError, match="delete it, and run"):
        warcfilter.apply(data, out, deny=deny)
    manifest.unlink()
    assert warcfilter.apply(data, out, deny=deny).skipped == 1


def test_a_large_cache_is_mentioned(tmp_path, monkeypatch, caplog):
    def build(folder):
        os.makedirs(folder)
        with open(f"{folder}/store", "wb") as file:
            file.truncate(10**8)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    Cache().built("large", build)
    assert f"The cache in {tmp_path}/warcfilter holds 100 MB" in caplog.text
