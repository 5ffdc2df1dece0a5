"""A real cluster of two nodes."""

import os
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray

import warcfilter
from tests.builders import COMMAND, CRAWL, NOAI, SAMPLES, capture, common_crawl, gz, run, tree
from tests.servers import RAY_ENVIRONMENT, http_server, ray_cluster, wait_for
from tests.web import REFUSAL, NameServer, Site
from warcfilter.runners.ray import _placed


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in RAY_ENVIRONMENT.items():
            patch.setenv(name, value)
        with ray_cluster([1, 1]) as cluster:
            yield cluster


def test_without_an_address_ray_starts_here_and_reports_nothing(tmp_path, out):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray's sockets need a short path.
        run("scan", SAMPLES / "warc", "-o", out, "--ray", env=os.environ | RAY_ENVIRONMENT | {"RAY_TMPDIR": folder})
        logs = {path.name for path in Path(folder).glob("ray/session_2*/logs/*")}
    assert "raylet.out" in logs
    assert "dashboard.log" not in logs
    warcfilter.scan(SAMPLES / "warc", tmp_path / "local")
    assert tree(out) == tree(tmp_path / "local")


def test_each_job_gives_the_bytes_of_a_local_run(cluster, tmp_path):
    for folder, flags in ((tmp_path / "local", []), (tmp_path / "ray", ["--ray", cluster.address])):
        run("sites", "build", SAMPLES / "robotstxt", "-o", folder / "sites", *flags)
        summary = run("filter", SAMPLES / "warc", "-o", folder / "out", "--sites", folder / "sites", *flags).stderr
        run("apply", SAMPLES / "warc", "--index", folder / "out", "-o", folder / "strict", "--policy", "strict", *flags)
        summary += run("verify", folder / "out", *flags).stderr
        (folder / "summary").write_text(summary)
    assert tree(tmp_path / "ray") == tree(tmp_path / "local")


def test_a_node_without_the_site_store_fails_early(cluster, tmp_path, out):
    warcfilter.build_sites(SAMPLES / "robotstxt", tmp_path / "this-tests-sites")
    os.symlink("/proc/self/cwd/this-tests-sites", tmp_path / "only-here")  # Another process finds another folder there.
    if not Path("/proc/self/cwd").exists():
        pytest.skip("needs /proc")
    arguments = [SAMPLES / "warc", "-o", out, "--sites", tmp_path / "only-here", "--ray", cluster.address]
    assert "each node must have the site store" in run("filter", *arguments, cwd=tmp_path, status=2).stderr
    assert tree(out) == {}


def test_each_node_gets_a_run_of_a_crawl(cluster, tmp_path, out):
    listings = common_crawl(tmp_path / "www", segments=4)
    with http_server(tmp_path / "www", has_listings=False) as server:
        errors = run("scan", "--crawl", CRAWL, "--base", server.url, "-o", out, "--ray", cluster.address).stderr
    assert "8 dropped" in errors
    assert sorted(path[1:] for path, _ in server.requests if "/robotstxt/" in path) == listings["robotstxt"]
    nodes = [{"Alive": True, "NodeID": f"{n:056x}", "Resources": {"CPU": n}} for n in (1, 3)]
    placed = _placed(SimpleNamespace(util=ray.util, nodes=lambda: nodes), range(8))
    assert [place.node_id[-1] for _, place in sorted(placed, key=lambda pair: pair[0])] == list("11333333")


def test_a_node_is_killed_in_the_middle(cluster, tmp_path, out):
    data = gz([r for n in range(300) for r in capture(f"https://a.example/{n}", "" if n % 5 else NOAI)])
    (tmp_path / "in").mkdir()
    (tmp_path / "in/cut.warc.gz").write_bytes(data[:-1])
    for number in range(4):
        (tmp_path / f"in/{number}.warc.gz").write_bytes(data * 60)
    command = [*COMMAND, "filter", tmp_path / "in", "-o", out, "--ray", cluster.address]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: sum(path.is_file() for path in out.glob(".partial-*")) == 4)  # Both nodes are writing.
    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    errors = process.communicate(timeout=240)[1]
    assert (process.returncode, "4 done, 0 already finished, 1 failed" in errors) == (1, True), errors
    run("filter", tmp_path / "in", "-o", tmp_path / "local", status=1)
    assert tree(out) == tree(tmp_path / "local")


def test_a_fetch_is_dealt_out_to_the_nodes(cluster, tmp_path):
    with NameServer() as names, Site("127.0.0.1", {"/robots.txt": REFUSAL}) as site:
        (tmp_path / "hosts.txt").write_text("\n".join(site.named(f"s{n}") for n in range(20)))
        options = ["--allow-private", "--resolver", names.address, "--only", "robots.txt", "-j", 3]
        said = run("sites", "fetch", tmp_path / "hosts.txt", "-o", tmp_path / "s", "--ray", cluster.address, *options)
    assert ("20 refuse training" in said.stderr, len(site.requests)) == (True, 20)
