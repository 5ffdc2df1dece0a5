"""Real processes that are killed, starved of disk, or joined by pipes."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import warcfilter
from tests.builders import COMMAND, NOAI, capture, gz, read_back, rows, run, tree, write

A, B = "https://a.example/", "https://b.example/"


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crawl")
    data = gz([r for n in range(300) for r in capture(f"{A}{n}", "" if n % 5 else NOAI)])
    (folder / "in").mkdir()
    for number in range(6):
        (folder / f"in/{number}.warc.gz").write_bytes(data * 10)
    warcfilter.filter(folder / "in", folder / "undisturbed")
    return folder


def start(crawl, out, jobs):
    """Return once the command is at work."""
    command = [*COMMAND, "filter", crawl / "in", "-o", out, "-j", str(jobs)]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    while not list(out.glob(".partial-*")):
        assert process.poll() is None
        time.sleep(0.002)
    return process


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("how", ["kill all", "kill parent", "Ctrl-C", "terminate"])
def test_the_same_command_finishes_a_stopped_run(crawl, out, jobs, how):
    process = start(crawl, out, jobs)
    time.sleep(random.Random(how).uniform(0, 0.15))
    stop = os.kill if how in ("kill parent", "terminate") else os.killpg
    stop(process.pid, {"Ctrl-C": signal.SIGINT, "terminate": signal.SIGTERM}.get(how, signal.SIGKILL))
    errors = process.communicate(timeout=60)[1]  # Workers hold the pipe, so this waits for them too.
    assert "Traceback" not in errors
    expected, left = tree(crawl / "undisturbed"), tree(out)
    assert all(expected[name] == data for name, data in left.items() if not name.startswith("."))
    assert how.startswith("kill") or left.keys() <= expected.keys()
    finished = sum(name.startswith("index") for name in left)
    assert f"{finished} already finished" in run("filter", crawl / "in", "-o", out).stderr
    assert tree(out) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_a_killed_worker_fails_only_its_file(crawl, out):
    process = start(crawl, out, 2)
    worker = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1]
    os.kill(int(worker), signal.SIGKILL)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "5 done" in errors, "killed by signal 9" in errors) == (1, True, True)
    assert len(tree(out)) == 10


@pytest.mark.parametrize("command", ["filter", "scan"])
def test_a_full_disk(crawl, out, command):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    done = run(command, crawl / "in/0.warc.gz", "-o", out, preexec_fn=limit, status=1)
    assert "0.warc.gz: File too large" in done.stderr
    assert tree(out) == {}


def test_an_unwritable_folder(crawl, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write to" in run("filter", crawl / "in", "-o", tmp_path / "file/out", status=1).stderr


def test_another_policy_needs_overwrite(tmp_path, out):
    first = write(tmp_path / "in/1.warc.gz", capture(A, headers=["X-Robots-Tag: noindex"]))
    second = write(tmp_path / "in/2.warc.gz", capture(B))
    warcfilter.filter(first, out)
    before = tree(out)
    for overwrite in (False, True):  # Even --overwrite would leave the first file under the old policy.
        with pytest.raises(warcfilter.UsageError, match=r"another policy \(default there, strict here\)"):
            warcfilter.filter(second, out, policy="strict", overwrite=overwrite)
    assert tree(out) == before
    warcfilter.filter(tmp_path / "in", out, policy="strict", overwrite=True)
    assert [row["dropped"] for row in rows(out)] == [True, False]


def test_a_changed_input_needs_overwrite_but_a_copied_one_does_not(tmp_path, out):
    warc = write(tmp_path / "a.warc", capture(A, NOAI.replace("noai", "yeah")))
    warcfilter.filter(warc, out)
    (tmp_path / "copy").mkdir()
    assert warcfilter.filter(shutil.copy(warc, tmp_path / "copy"), out).skipped == 1
    before = warc.stat()
    warc.write_bytes(warc.read_bytes().replace(b"yeah", b"noai"))
    os.utime(warc, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(warcfilter.UsageError, match="--overwrite"):
        warcfilter.filter(warc, out)
    warcfilter.filter(warc, out, overwrite=True)
    assert [row["dropped"] for row in rows(out)] == [True]


def test_a_missing_output_is_made_again(tmp_path, out):
    warc = write(tmp_path / "a.warc.gz", capture(A))
    warcfilter.scan(warc, out)
    assert warcfilter.filter(warc, out).done == 1
    assert warcfilter.scan(warc, out).skipped == 1
    (out / "warc/a.warc.gz").unlink()
    assert warcfilter.filter(warc, out).done == 1
    assert (len(rows(out)), tree(out / "warc")) == (1, {"a.warc.gz": warc.read_bytes()})


def test_no_option_overwrites_an_input(tmp_path, out):
    warc = write(out / "warc/a.warc.gz", capture(A, NOAI))
    before = warc.read_bytes()
    (tmp_path / "link").symlink_to(out)
    for folder in (out, tmp_path / "link"):
        assert "is an input" in run("filter", warc, "-o", folder, "--overwrite", status=2).stderr
    assert warc.read_bytes() == before


def test_a_pipe_with_an_index(out):
    kept, refused = capture(A), capture(B, NOAI)
    assert run("filter", "-", "-o", "-", "--index", out, input=gz(refused + kept)).stdout == gz(kept)
    assert [(r["warc_filename"], r["dropped"]) for r in rows(out)] == [
        ("stdin.warc.gz", True),
        ("stdin.warc.gz", False),
    ]


def test_a_cut_pipe_emits_only_whole_judged_records(out):
    kept = capture(A)
    done = run("filter", "-", "-o", "-", "--index", out, input=gz(kept + capture(B, NOAI)[:2])[:-9], status=1)
    assert done.stdout == gz(kept)
    assert tree(out) == {}


def test_a_pipe_streams_and_ends_quietly_when_closed(out):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([*COMMAND, "filter", "-", "-o", "-", "--index", out], **pipes)
    first = gz(capture(A))
    process.stdin.write(first + gz(capture(B)))
    process.stdin.flush()
    assert read_back(process.stdout.read(len(first)))[1] == ("response", A)  # While the input is still open.
    process.stdout.close()
    process.stdin.close()
    assert (process.stderr.read(), process.wait(60), tree(out)) == (b"", 0, {})


@pytest.mark.parametrize("before", ["multiprocessing.set_start_method('spawn')", "import duckdb"])
def test_spawned_workers_need_no_main_guard(before, crawl, tmp_path, out):
    script = f"import multiprocessing, sys, warcfilter\n{before}\nprint('once')\n"
    script += "warcfilter.filter(*sys.argv[1:], jobs=2)"
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, tmp_path / "script.py", crawl / "in", out]) == b"once\n"
    assert tree(out) == tree(crawl / "undisturbed")
