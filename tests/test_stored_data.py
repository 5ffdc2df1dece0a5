"""Indexes and site stores that released versions wrote from the samples. They must open whole, for ever."""

import json
import shutil

import pytest

import warcfilter
from tests.builders import ROOT

FORMATS = sorted((ROOT / "tests/stored").iterdir())


def expected(folder):
    return [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("rules", [{}, {"policy": "default"}])
def test_the_index(folder, rules, tmp_path):
    """It has a compacted part, and one that was added afterwards."""
    index, rows = shutil.copytree(folder / "out", tmp_path / "out"), expected(folder)
    for _ in range(2):
        found = warcfilter.query(index, columns=list(rows[0]), **rules).read_all().to_pylist()
        assert sorted(found, key=lambda row: row["url"]) == rows
        assert all(
            warcfilter.explain(row["url"], index, **rules)["reason"].to_pylist() == [row["reason"]] for row in rows
        )
        assert warcfilter.verify(index, jobs=1).counts.captures == len(rows)
        warcfilter.compact(index)
    (tmp_path / "ids.jsonl").write_text("".join(json.dumps({"id": row["record_id"]}) + "\n" for row in rows))
    summary = warcfilter.apply(tmp_path / "ids.jsonl", tmp_path / "clean", index=index, **rules)
    assert summary.counts.dropped == sum(row["dropped"] for row in rows)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_the_site_store(folder):
    rows = expected(folder)
    found = warcfilter.query(folder / "out", columns=list(rows[0]), sites=folder / "sites").read_all().to_pylist()
    assert sorted(found, key=lambda row: row["url"]) == rows
    assert {"robots-txt", "usage-token", "tdmrep", "ai-txt", "learners", "rsl"} <= {row["reason"] for row in rows}
