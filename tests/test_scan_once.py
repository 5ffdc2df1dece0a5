"""Scan under one policy, decide under another, and get what a direct run under that one gives."""

import json
import random

import pytest

import warcfilter
from tests.builders import PRESETS, capture, case_block, gz, http, load_cases, record, rows, site_file, tree, write
from warcfilter.signals import SIGNALS

CASES = load_cases(*(f"{kind}{part}.jsonl" for kind in ("", "more-", "rsl-") for part in ("pages", "sites")))
SITE_CASES = [case for case in CASES if "files" in case]
VERDICT = ["record_id", "dropped", "reason", "signals", "tdm_policy", "robots_txt"]


def random_policy(rng, path):
    drop, ignore = rng.sample(SIGNALS, 2)
    agents = rng.sample(["CCBot", "GPTBot", "*", "Amazonbot"], rng.randrange(3))
    path.write_text(f'extends = "{rng.choice(PRESETS)}"\nagents = {agents}\ndrop = ["{drop}"]\nignore = ["{ignore}"]')
    return rng.choice([path, path, *PRESETS])


def random_store(rng, folder):
    files = [site_file(**file) for case in rng.sample(SITE_CASES, 50) for file in case["files"]]
    warcfilter.build_sites(write(folder.with_suffix(".warc"), files), folder)
    return folder


@pytest.mark.parametrize("seed", range(12))
def test_an_index_judged_again_agrees_with_a_direct_run(seed, tmp_path):
    rng, inputs = random.Random(seed), tmp_path / "in"

    def records():
        return [
            r for case in rng.sample(SITE_CASES, 40) for r in capture(case["url"], block=case_block(rng.choice(CASES)))
        ]

    shuffled = [*records(), record("revisit", SITE_CASES[2]["url"], http())]
    rng.shuffle(shuffled)
    write(inputs / "usual.warc.gz", records())
    write(inputs / "plain.warc", records())
    write(inputs / "shuffled.warc.gz", shuffled)
    (inputs / "whole.warc.gz").write_bytes(gz([b"".join(records())]))
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(
            "\n".join(case["url"].replace("*", "%2A") for case in rng.sample(SITE_CASES, 8))
        )
    first = {"policy": random_policy(rng, tmp_path / "a.toml"), "sites": random_store(rng, tmp_path / "a")}
    second = {"policy": random_policy(rng, tmp_path / "b.toml")}
    if seed % 2:
        second["sites"] = random_store(rng, tmp_path / "b")
    if seed % 3:
        first["deny"], second["deny"] = tmp_path / "a.txt", tmp_path / "b.txt"

    second["forget"] = [kind for kind in ("sites", "deny") if kind in second]

    index, direct = tmp_path / "index", tmp_path / "direct"
    warcfilter.scan(inputs, index, jobs=1, **first)
    warcfilter.filter(inputs, direct, jobs=1, **first | second)
    expected = rows(direct)
    lines = [json.dumps({"id": row["record_id"], "url": row["url"]}) + "\n" for row in expected]
    (inputs / "text.jsonl").write_text("".join(lines))
    kept_lines = "".join(line for line, row in zip(lines, expected, strict=True) if not row["dropped"])
    for applied in (tmp_path / "before", tmp_path / "after"):
        table = warcfilter.query(index, columns=VERDICT, **second).read_all()
        assert {row["record_id"]: row for row in table.to_pylist()} == {
            row["record_id"]: {name: row[name] for name in VERDICT} for row in expected
        }
        assert warcfilter.stats(index, **second).by_signal == warcfilter.stats(direct).by_signal
        warcfilter.apply(inputs, applied, index=index, jobs=1, **second)
        files = {name: data for name, data in tree(applied).items() if not name.startswith(".")}
        assert files == tree(direct / "warc") | {"text.jsonl": kept_lines.encode()}
        warcfilter.compact(index)
