import itertools
import os
import shutil
import signal
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

import warcfilter
from tests.builders import NOAI, capture, rows, tree, write
from warcfilter.index import compact
from warcfilter.index.engine import sorted_batches
from warcfilter.index.parts import Part

# Kills itself just before its Nth change to the folder.
KILLED_COMPACTION = """
import itertools, os, signal, sys, warcfilter
steps = itertools.count()
def hook(event, arguments):
    if event in ("os.rename", "os.remove") and "/.partial" not in str(arguments[event == "os.rename"]):
        if next(steps) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
warcfilter.compact(sys.argv[1])
"""


def add_inputs(folder, numbers):
    for number in numbers:
        records = [r for n in range(20) for r in capture(f"https://{n}.example/{number}", NOAI * (n % 2))]
        write(folder / f"{number}.warc.gz", records)
    return folder


def test_look_ups_open_few_of_many_sorted_parts(tmp_path, out, monkeypatch):
    warcfilter.filter(add_inputs(tmp_path / "in", range(6)), out)
    before = rows(out)
    monkeypatch.setattr(compact, "ROWS_PER_GROUP", 2)
    monkeypatch.setattr(compact, "GROUPS_PER_PART", 2)
    assert warcfilter.compact(out) == (6, 30)
    assert rows(out) == before
    assert all(warcfilter.explain(row["url"], out).num_rows == 1 for row in before[::7])
    opened, original = set(), Part.open
    monkeypatch.setattr(Part, "open", lambda part, *more: opened.add(part.name) or original(part, *more))
    assert warcfilter.query(out, domains=["7.example"]).read_all().num_rows == 6
    assert len(opened) < 15  # The services that hold copies are looked for too.


def test_resuming_adding_overwriting_and_verifying_go_on_working(tmp_path, out):
    inputs = add_inputs(tmp_path / "in", range(3))
    warcfilter.filter(inputs, out)
    warcfilter.compact(out)
    compacted = tree(out)
    warcfilter.compact(out)
    assert warcfilter.filter(inputs, out).skipped == 3
    assert tree(out) == compacted
    assert warcfilter.filter(add_inputs(inputs, [3]), out).done == 1
    write(inputs / "0.warc.gz", capture("https://changed.example/"))
    assert warcfilter.filter(inputs, out, overwrite=True).done == 1
    assert len(rows(out)) == warcfilter.verify(out, inputs).counts.captures == 61
    assert warcfilter.compact(out).parts_after == 1
    assert warcfilter.filter(inputs, out, policy="strict", overwrite=True).done == 4
    assert len(rows(out)) == warcfilter.verify(out, inputs).counts.captures == 61


@pytest.mark.parametrize("then", ["compact", "filter"])
def test_a_kill_at_every_step(then, tmp_path):
    inputs = add_inputs(tmp_path / "in", range(1))
    warcfilter.filter(inputs, tmp_path / "start")
    warcfilter.compact(tmp_path / "start")
    warcfilter.filter(add_inputs(inputs, [1]), tmp_path / "start")
    for step in itertools.count():
        out = shutil.copytree(tmp_path / "start", tmp_path / str(step))
        code = subprocess.run([sys.executable, "-c", KILLED_COMPACTION, out, str(step)], check=False).returncode
        assert warcfilter.stats(out).to_dict()["totals"]["captures"] == 40
        if os.listdir(out / "index"):
            assert duckdb.sql(f"SELECT count(*) = count(DISTINCT url) FROM '{out}/index/*.parquet'").fetchall()[0][0]
        assert warcfilter.compact(out) if then == "compact" else warcfilter.filter(inputs, out).skipped == 2
        assert len(rows(out)) == warcfilter.verify(out, inputs).counts.captures == 40
        assert then == "filter" or sorted(os.listdir(out)) == ["index", "receipts.jsonl.gz", "warc"]
        if code != -signal.SIGKILL:
            break
    assert (code, step > 6) == (0, True)


def test_rows_with_much_evidence_are_sorted_in_bounded_memory():
    def batches():
        for start in range(0, 200_000, 10_000):
            yield pa.record_batch(
                {"key": [-n for n in range(start, start + 10_000)], "evidence": ["x" * 4000] * 10_000}
            )

    keys = [
        key
        for batch in sorted_batches(next(batches()).schema, batches(), "key", 4096)
        for key in batch["key"].to_pylist()
    ]
    assert keys == list(range(-199_999, 1))
