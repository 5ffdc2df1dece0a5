"""A folder or a store cannot pass for something that it does not hold."""

import os
import shutil
import subprocess
import sys

import pytest
from datatrove.data import Document

import warcfilter
from tests.builders import (
    COMMAND,
    NOAI,
    capture,
    gz,
    jsonl,
    record,
    response,
    run,
    site_file,
    store_of,
    write,
)
from tests.servers import http_server
from warcfilter.storage import retries
from warcfilter.warc.groups import Group

A, B = "https://a.example/", "https://b.example/"


def test_a_piped_index_is_known_by_its_content(tmp_path, out):
    from warcfilter.datatrove import OptOutFilter

    data = jsonl(tmp_path / "d.jsonl", {"url": A})
    for name, head in (("clean", ""), ("refused", NOAI)):
        run("filter", "-", "-o", "-", "--index", tmp_path / name, input=gz([response(A, head)]))
        step = OptOutFilter(tmp_path / name, cache=tmp_path / "cache")
        assert (step.filter(Document("", "1", metadata={"url": A})) is True) == (not head)
    warcfilter.apply(data, out, index=tmp_path / "clean")
    with pytest.raises(warcfilter.UsageError, match="another index"):
        warcfilter.apply(data, out, index=tmp_path / "refused")
    assert warcfilter.apply(data, out, index=tmp_path / "refused", overwrite=True).counts.dropped == 1


def test_an_index_that_is_copied_compacted_or_made_again_is_the_same(tmp_path, out):
    warc, data = write(tmp_path / "a.warc", capture(A)), jsonl(tmp_path / "d.jsonl", {"url": A})
    warcfilter.scan(warc, tmp_path / "first")
    warcfilter.apply(data, out, index=tmp_path / "first")
    warc.touch()
    warcfilter.scan(warc, tmp_path / "second")
    warcfilter.compact(tmp_path / "second")
    assert warcfilter.apply(data, out, index=shutil.copytree(tmp_path / "second", tmp_path / "third")).skipped == 1


def readers(out, tmp_path):
    data = jsonl(tmp_path / "d.jsonl", {"url": A})
    return [
        lambda: warcfilter.stats(out),
        lambda: warcfilter.query(out),
        lambda: warcfilter.explain(A, out),
        lambda: warcfilter.report(out, tmp_path / "report.html"),
        lambda: warcfilter.site_urls(out),
        lambda: warcfilter.compact(out),
        lambda: warcfilter.apply(data, tmp_path / "clean", index=out),
        lambda: warcfilter.verify(out),
    ]


@pytest.mark.parametrize(
    "harm", ["lacks the receipts", "of another index", "not the parts", "several sets", "no input's"]
)
def test_every_reader_refuses_a_mixed_or_incomplete_folder(harm, tmp_path, out):
    inputs = [write(tmp_path / f"in/{n}.warc", capture(url)) for n, url in enumerate((A, B))]
    warcfilter.scan(inputs, out)
    if harm == "several sets":
        warcfilter.scan(inputs, out, policy="strict", overwrite=True, shard=(0, 2))
    elif harm == "no input's":
        shutil.copy(next(out.glob("index/*")), out / "index/copy.parquet")
    else:
        warcfilter.compact(out)
        (next(out.glob("index/*")) if harm == "not the parts" else out / "receipts.jsonl.gz").unlink()
        if harm == "of another index":
            warcfilter.scan(inputs[0], tmp_path / "other")
            warcfilter.compact(tmp_path / "other")
            shutil.copy(tmp_path / "other/receipts.jsonl.gz", out)
        with pytest.raises(warcfilter.UsageError, match=harm):
            warcfilter.scan(inputs, out)
    for read in readers(out, tmp_path):
        with pytest.raises(warcfilter.WarcfilterError, match=harm):
            read()


def test_a_running_job_keeps_other_rules_out(tmp_path, out):
    warc, slow = write(tmp_path / "a.warc.gz", capture(A)), tmp_path / "slow.warc.gz"
    os.mkfifo(slow)
    first = subprocess.Popen([*COMMAND, "filter", slow, "-o", out])
    with open(slow, "wb") as pipe:
        for overwrite in (False, True):
            with pytest.raises(warcfilter.UsageError, match=r"another run .* policy \(default there, strict here\)"):
                warcfilter.filter(warc, out, policy="strict", overwrite=overwrite)
        assert warcfilter.filter(warc, out).done == 1
        pipe.write(gz(capture(B)))
    assert (first.wait(), sorted(os.listdir(out))) == (0, ["index", "warc"])


def test_a_killed_runs_claim_binds_nobody(tmp_path, out):
    os.mkfifo(slow := tmp_path / "slow.warc.gz")
    first = subprocess.Popen([*COMMAND, "filter", slow, "-o", out])
    with open(slow, "wb"):
        first.kill()
        first.wait()
    assert warcfilter.filter(write(tmp_path / "a.warc", capture(A)), out, policy="strict").done == 1
    assert not list(out.glob(".claim*"))


def test_a_refusal_names_the_rule_that_differs(tmp_path, out):
    warc = write(tmp_path / "a.warc", capture(A))
    (tmp_path / "deny.txt").write_text("b.example")
    warcfilter.scan(warc, out)
    for rules, named in (
        ({"agents": ["AcmeBot"]}, "agents in the policy .only here: acmebot"),
        ({"deny": tmp_path / "deny.txt"}, "another deny list"),
        ({"sites": store_of(tmp_path / "sites", "b.example")}, "another site store"),
    ):
        with pytest.raises(warcfilter.UsageError, match=named):
            warcfilter.scan(warc, out, **rules)


@pytest.mark.parametrize("how", ["chmod", "copy"])
def test_an_input_is_known_under_any_name(how, tmp_path, out):
    warc = write(tmp_path / "in/segment/a.warc.gz", capture(A))
    warcfilter.filter(warc.parent, out)
    warc.chmod(0o664)
    with pytest.raises(warcfilter.UsageError, match=r"already holds .* as a\.warc\.gz"):
        warcfilter.filter(tmp_path / "in" if how == "chmod" else shutil.copy(warc, tmp_path / "b.warc.gz"), out)


def test_apply_replaces_only_its_own_files(tmp_path, out, monkeypatch):
    data, rules = jsonl(tmp_path / "d.jsonl", {"url": A}), {"sites": store_of(tmp_path / "sites", "b.example")}
    precious = jsonl(out / "d.jsonl", {"text": "precious"}).read_text()
    with pytest.raises(warcfilter.UsageError, match="did not write"):
        warcfilter.apply(data, out, **rules)
    assert (out / "d.jsonl").read_text() == precious
    assert warcfilter.apply(data, out, overwrite=True, **rules).done == 1
    # A kill between a file and its receipt leaves one that is ours.
    kill = "sys.addaudithook(lambda event, to: event == 'os.rename' and to[1].endswith('.index') and os._exit(9))"
    script = f"import os, sys, warcfilter; {kill}; warcfilter.apply(*sys.argv[1:3], sites=sys.argv[3])"
    assert subprocess.run([sys.executable, "-c", script, data, tmp_path / "killed", rules["sites"]]).returncode == 9
    assert (tmp_path / "killed/d.jsonl").exists()
    assert warcfilter.apply(data, tmp_path / "killed", **rules).done == 1


def test_a_brief_503_is_not_a_missing_file(tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    warcfilter.scan(write(tmp_path / "input-name.warc", capture(A)), tmp_path / "www/out")
    warcfilter.compact(tmp_path / "www/out")
    with http_server(tmp_path / "www") as server:
        server.faults = [{"status": 503}] * 2
        warcfilter.report(f"{server.url}/out", tmp_path / "report.html")
    assert "input-name" in (tmp_path / "report.html").read_text()


def test_verify_passes_sound_outputs_anywhere(tmp_path, out):
    licence = '<rsl xmlns="https://rslstandard.org/rsl"><content url="/"><license/></content></rsl>'
    page = capture(A, '<link rel="license" type="application/rsl+xml" href="/l.xml">')
    warc, sites = write(tmp_path / "a.warc", page), store_of(tmp_path / "sites", site_file(f"{A}l.xml", licence))
    warcfilter.filter(warc, out, sites=sites, policy="strict")
    assert warcfilter.verify(out).counts.kept == 1
    warcfilter.apply([warc, jsonl(tmp_path / "d.jsonl", {"url": A})], f"local://{tmp_path}/clean", index=out, jobs=1)
    assert warcfilter.verify(f"local://{tmp_path}/clean", jobs=1).counts.kept == 2
    with http_server(tmp_path) as server:
        assert warcfilter.verify(f"{server.url}/out", jobs=1).done == 1


@pytest.mark.parametrize("kind", ["request", "metadata", "conversion"])
def test_verify_catches_a_leaked_record_that_is_no_capture(kind, tmp_path, out, monkeypatch):
    warc = write(tmp_path / "a.warc", [response(A, NOAI), record(kind, A, b"GET / HTTP/1.1\r\n\r\n"), response(B)])
    with monkeypatch.context() as patch:
        patch.setattr(Group, "takes", lambda *_: False)
        patch.setattr(Group, "is_stray", False)
        warcfilter.filter(warc, out)
    with pytest.raises(warcfilter.FilesFailedError, match=f"{kind} record of {A}, whose capture was dropped"):
        warcfilter.verify(out)


def site_inputs(folder, hosts):
    return [write(folder / f"{host}.warc.gz", [site_file(f"https://{host}.example/robots.txt")]) for host in hosts]


def test_a_store_is_refused_until_its_inputs_are_in_or_given_up(tmp_path):
    store, inputs = tmp_path / "sites", site_inputs(tmp_path / "in", "abc")
    warcfilter.build_sites(inputs, store, shard=(0, 3))
    inputs[2].write_bytes(inputs[2].read_bytes()[:-5])
    with pytest.raises(warcfilter.UsageError, match=r"lacks 2 input.*b\.warc\.gz.*--give-up"):
        warcfilter.load_judge(sites=store)
    with pytest.raises(warcfilter.FilesFailedError):
        warcfilter.build_sites(inputs, store)
    warcfilter.build_sites(site_inputs(tmp_path / "later", "d"), store)
    with pytest.raises(warcfilter.UsageError, match=r"lacks 1 input.*c\.warc\.gz"):
        warcfilter.load_judge(sites=store)
    run("sites", "build", "-o", shutil.copytree(store, tmp_path / "without"), "--give-up")
    warcfilter.build_sites(site_inputs(tmp_path / "in", "c"), store)
    counts = [warcfilter.load_judge(sites=folder).settings.sites.captures for folder in (tmp_path / "without", store)]
    assert counts == [{"/robots.txt": 3}, {"/robots.txt": 4}]


def test_builds_at_once_all_succeed(tmp_path):
    inputs = site_inputs(tmp_path / "in", "abcd")
    builds = [subprocess.Popen([*COMMAND, "sites", "build", path, "-o", tmp_path / "sites"]) for path in inputs]
    assert [build.wait() for build in builds] == [0] * 4
    assert warcfilter.load_judge(sites=tmp_path / "sites").settings.sites.captures == {"/robots.txt": 4}


@pytest.mark.parametrize("date", ["9999-12-31T23:59:59.999999Z", "0001-01-01T00:00:00Z"])
def test_an_odd_date_stops_no_build(date, tmp_path):
    file = site_file(f"{A}robots.txt", "User-agent: *\nDisallow: /").replace(b"2026-05-17T12:00:00Z", date.encode())
    assert warcfilter.judge(A, sites=store_of(tmp_path / "sites", file)).dropped


def test_a_better_parser_needs_no_download(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("warcfilter.sites.merging.REVISION", 1)
        patch.setattr("warcfilter.signals.parsers.site_file.parse_robots", lambda data: None)
        store = store_of(tmp_path / "sites", "a.example")
    (tmp_path / "sites.warc").unlink()
    assert "Older rules read the site store" in run("explain", A, "--sites", store).stderr
    assert not warcfilter.judge(A, sites=store).dropped
    assert "Older" not in run("sites", "build", "-o", store).stderr
    assert warcfilter.judge(A, sites=store).dropped


def test_workers_leave_the_start_method_open(tmp_path, out):
    inputs = [write(tmp_path / f"{n}.warc", capture(A)) for n in range(2)]
    script = "import multiprocessing, sys, duckdb, warcfilter; warcfilter.scan(sys.argv[2:], sys.argv[1], jobs=2)\n"
    subprocess.run(
        [sys.executable, "-c", script + "multiprocessing.set_start_method('spawn')", out, *inputs], check=True
    )
