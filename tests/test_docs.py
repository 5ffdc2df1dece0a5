"""The manual is complete, and its examples run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pyarrow.parquet as pq
import pytest

import warcfilter
from sample_warcs import make_samples
from tests.builders import ROOT, SAMPLES, read_back
from warcfilter.cli import program
from warcfilter.index.schema import SCHEMA
from warcfilter.signals import SIGNALS

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
MANUAL = "\n".join(PAGES.values())
EXAMPLE = re.compile(r"(?<!-->\n)^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHOWN = re.compile(r"\n\n```text\n(.*?)```", re.DOTALL)


def commands(group=program, prefix="warcfilter"):
    yield prefix, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, f"{prefix} {name}")


@pytest.mark.parametrize(("name", "command"), list(commands()))
def test_each_command_and_flag_is_documented(name, command):
    assert name in MANUAL
    assert re.search(rf"Examples?:\n\s*{name}", command.help)
    flags = {flag for option in command.params if isinstance(option, click.Option) for flag in option.opts}
    assert [flag for flag in flags - {"--version"} if not re.search(rf"{flag}(?![\w-])", MANUAL)] == []


def test_each_signal_column_and_export_is_documented():
    assert [name for name in SIGNALS if f"`{name}`" not in PAGES["signals.md"]] == []
    assert [name for name in SCHEMA.names if f"`{name}`" not in PAGES["index.md"]] == []
    assert [name for name in warcfilter.__all__ if f"`{name}" not in PAGES["python.md"]] == ["__version__"]
    assert all(getattr(warcfilter, name) for name in warcfilter.__all__)


def test_links_lead_somewhere():
    for name, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            path = (ROOT if name == "README.md" else ROOT / "docs") / (target or name)
            assert path.exists(), (name, target)
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings], (
                name,
                anchor,
            )


def shown_after(example):
    """The passages of output that a page shows below an example. A line with only "…" separates them."""
    shown = SHOWN.match(example.string, example.end())
    return shown[1].split("…\n") if shown else []


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if EXAMPLE.search(text)])
def test_examples(name, tmp_path):
    if "import OptOutFilter" in PAGES[name]:
        pytest.importorskip("magic", exc_type=ImportError)
    (tmp_path / "sample_warcs").symlink_to(SAMPLES)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    demo = EXAMPLE.search(PAGES["README.md"])[2].split("&&", 2)[2]  # All but the installation.
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    examples = [(*found.groups(), shown_after(found)) for found in EXAMPLE.finditer(PAGES[name])]
    examples = [("sh", demo, examples[0][2]), *examples[2:]] if name == "README.md" else [("sh", demo, []), *examples]
    for language, code, shown in examples:
        interpreter = ["bash", "-eo", "pipefail"] if language == "sh" else [sys.executable]
        done = subprocess.run([*interpreter, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, code + done.stderr
        for passage in shown:
            assert passage in done.stdout + done.stderr, code
    if name == "after-release.md":
        assert pq.read_table(tmp_path / "takedown.parquet")["url"].to_pylist() == ["https://busy.example/"]


def test_the_python_examples_are_typed_rightly(tmp_path):
    for number, code in enumerate(code for language, code in EXAMPLE.findall(MANUAL) if language == "python"):
        (tmp_path / f"example{number}.py").write_text(code)
    mypy = [sys.executable, "-m", "mypy", "--ignore-missing-imports", "--follow-imports=silent", "--config-file=", "."]
    done = subprocess.run(mypy, cwd=tmp_path, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_ci_runs_the_readmes_test_command():
    assert EXAMPLE.findall(PAGES["README.md"])[1][1] in (ROOT / ".ci/run").read_text()


def test_the_samples_show_every_signal_and_come_from_their_script(tmp_path):
    warcfilter.build_sites(SAMPLES / "robotstxt", tmp_path / "sites")
    assert (
        sorted(warcfilter.scan(SAMPLES / "warc", tmp_path / "out", sites=tmp_path / "sites").counts.signals) == SIGNALS
    )
    make_samples.main(tmp_path)
    for path in SAMPLES.glob("*/*.warc.gz"):
        assert read_back(path) == read_back(tmp_path / path.relative_to(SAMPLES))


def test_imports_run_one_way():
    linter = Path(sys.executable).with_name("lint-imports")
    done = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
