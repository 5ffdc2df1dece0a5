"""A release answers for those before it, an auditor can check it, and nothing of the user's is replaced unasked."""

import json
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

import warcfilter
from tests.builders import ROOT, capture, jsonl, run, store_of, tree, write
from tests.test_changes import text_of

HOSTS = ["first", "second", "third", "fine", "fine"]
CARD = "---\nlicense: mit\n---\n# Ours\n"


def hosts_in(folder):
    lines = (line for path in sorted(Path(folder).glob("*.jsonl")) for line in path.read_text().splitlines())
    return [json.loads(line)["url"].split("/")[2].removesuffix(".example") for line in lines]


def deny(*entries):
    Path("deny.txt").write_text("\n".join(entries))
    return "deny.txt"


@pytest.fixture(autouse=True)
def original(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        jsonl(tmp_path / f"raw/{name}.jsonl", *({"url": f"https://{host}.example/{name}"} for host in HOSTS))
    Path("raw/README.md").write_text(CARD)


def test_three_releases_of_which_the_first_two_are_deleted(tmp_path):
    store_of(tmp_path / "sites", "first.example")
    warcfilter.apply("raw", "v1", sites="sites", policy="strict")
    warcfilter.report("v1", "v1/README.md")
    shutil.copytree("v1", "download")
    warcfilter.compact("v1")
    assert "taken out" in run("apply", "v1", "--deny", deny("second.example"), "-o", "v2").stderr
    assert Path("v2/README.md").read_text().rstrip() == CARD.rstrip()
    warcfilter.report("v2", "v2/README.md")
    summary = warcfilter.apply("v2", "v3", deny=deny("second.example", "third.example"))
    assert summary.unused_deny_entries == 0
    assert text_of(["v1", "v2", "v3"], tmp_path / "r.html") == text_of("v3", tmp_path / "r.html")
    for name in ("v1", "v2", "v1.warcfilter", "v2.warcfilter"):
        shutil.rmtree(name)

    for _ in range(2):
        warcfilter.report("v3", "v3/README.md")
    card = Path("v3/README.md").read_text()
    assert card.startswith(CARD)
    assert card.count("## Opt-outs") == 1
    listing = subprocess.check_output("sha256sum a.jsonl b.jsonl", shell=True, cwd="v3", text=True)
    joint = subprocess.check_output("sha256sum", input=listing, text=True).split()[0]
    page = text_of("v3", tmp_path / "r.html")
    for text in (card, page):
        assert "6 documents (60.0%) were removed" in text
        assert joint in text
        assert warcfilter.load_judge(sites="sites").settings.sites.digest in text
    assert all(line.split()[0] in page for line in listing.splitlines())
    lines = [line.strip("| ").split(" | ") for line in card.splitlines() if line.startswith("| v")]
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    assert [(*line[:2], *line[-2:]) for line in lines] == [(f"v{n}", today, str(12 - 2 * n), "2") for n in (1, 2, 3)]
    assert warcfilter.verify("v3").sha256 == joint

    for number, host in enumerate(HOSTS[:3], 1):
        assert (
            f"removed in   v{number}, of {today}"
            in run("explain", f"{host}.example/a", "--index", "v3").stdout.decode()
        )
    reply = text_of("v3", tmp_path / "r.html", domains=["second.example"])
    assert ("2 were removed, and 0 kept" in reply, "not removedremovednot in it" in reply) == (True, True)

    assert warcfilter.export("v3", "all.parquet") == 6
    for copy in ("raw", "download"):
        warcfilter.apply(copy, f"{copy}-now", index="all.parquet")
        assert hosts_in(f"{copy}-now") == ["fine"] * 4
    assert warcfilter.export("v3", "new.parquet", changed=True, deny=deny("https://fine.example/a")) == 2
    assert warcfilter.export("v3", "refusals.parquet", forget=["deny"]) == 2

    next(Path("v3.warcfilter/earlier").glob("*.index")).unlink()
    for command in (["verify", "v3"], ["report", "v3", "-o", "r.html"], ["export", "v3", "-o", "all.parquet"]):
        assert "earlier/" in run(*command, status=1).stderr


def test_the_history_is_that_of_the_files_which_the_release_holds_now(tmp_path):
    def removed(release):
        return warcfilter.export(release, "list.parquet")

    warcfilter.apply("raw", "v1", deny=deny("first.example"))
    rules = {"deny": deny("first.example", "second.example")}
    warcfilter.apply(["v1/a.jsonl", "v1/b.jsonl"], "by-name", **rules)
    assert "only a part" in " ".join(warcfilter.apply("v1/a.jsonl", "part", **rules).notes)
    for shard in (0, 1):
        warcfilter.apply("v1", "v2", shard=(shard, 2), **rules)
    warcfilter.apply("v1", "marked", annotate=True, **rules)
    warcfilter.apply("marked", "after-marks", **rules)
    assert list(map(removed, ["by-name", "part", "v2", "after-marks"])) == [4, 1, 4, 4]
    jsonl(tmp_path / "dump/c.jsonl", {"url": "https://second.example/c"})
    warcfilter.apply("dump", "v2", **rules)
    assert removed("v2") == 5
    Path("bad").mkdir()
    Path("bad/a.jsonl").write_text('{"url": ')
    run("apply", "bad/a.jsonl", "--deny", "deny.txt", "-o", "after-marks", "--overwrite", status=1)
    assert json.loads(Path("after-marks.warcfilter/earlier/lineages.json").read_text())["files"]["a.jsonl"]
    warcfilter.apply(["raw", "dump"], "v2", overwrite=True, **rules)
    assert removed("v2") == 5


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_an_earlier_format_serves_as_a_first_release(release, tmp_path):
    shutil.copytree(ROOT / f"tests/stored/release-{release}", "old")
    before = tree("old")
    warcfilter.apply("old/clean", "v2", deny=deny("nobody.example"))
    assert warcfilter.export("v2", "a.parquet") == warcfilter.export("old/clean", "b.parquet") > 0
    assert "not recorded" in text_of("v2", tmp_path / "r.html")
    assert warcfilter.verify("old/clean").sha256 in text_of("old/clean", tmp_path / "r.html")
    assert tree("old") == before


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_card_keeps_all_but_its_section(ending):
    unmarked = "## Opt-outs\n\n9 were removed.\nWritten by warcfilter 0.4.0 on a day. It is no legal advice.\n\n"
    Path("raw/README.md").write_text(f"{CARD}\n{unmarked}## Thanks\n", newline=ending)
    rest = f"{CARD}\n## Thanks\n".replace("\n", ending).encode()
    card = Path("v1/README.md")
    warcfilter.apply("raw", "v1", deny=deny("first.example"))
    assert card.read_bytes() == rest
    warcfilter.report("v1", card)
    assert card.read_bytes().startswith(rest)
    assert "not copied" not in " ".join(warcfilter.apply("raw", "v1", deny="deny.txt").notes)
    assert "2 documents (20.0%)" in card.read_text()
    warcfilter.apply("raw", "v1", deny=deny("fine.example"), overwrite=True)
    assert card.read_bytes().rstrip() == rest.rstrip()


@pytest.mark.parametrize(
    "harm",
    [
        lambda: next(Path("v1.warcfilter/index").iterdir()).unlink(),
        lambda: Path("v1/a.jsonl").unlink(),
        lambda: shutil.copy("raw/a.jsonl", "v1/c.jsonl"),
        lambda: Path("v1/a.jsonl").write_text(Path("v1/a.jsonl").read_text().replace("third", "first")),
    ],
)
def test_a_report_refuses_evidence_that_is_not_the_releases(harm):
    warcfilter.apply("raw", "v1", deny=deny("first.example"))
    harm()
    assert ".jsonl" in run("report", "v1", "-o", "r.md", status=2).stderr
    assert not Path("r.md").exists()


@pytest.mark.parametrize(
    "entry", ["https://pub.example/", "http://www.pub.example", "www.pub.example", "pub.example/a"]
)
def test_a_deny_entry_covers_a_sites_spellings(entry, tmp_path):
    urls = [f"{scheme}://{www}pub.example/a" for scheme in ("http", "https") for www in ("", "www.")]
    urls += ["https://pub.example.org/a", "https://other.pub.example/a"]
    entries = deny(entry, "https://www.pub.example/a", "Typo.example", "https://pub.example/none")
    rows = jsonl(tmp_path / "rows.jsonl", *({"url": url} for url in urls))
    pages = write(tmp_path / "pages.warc", [record for url in urls for record in capture(url)])
    for summary in (warcfilter.apply(rows, "clean", deny=entries), warcfilter.filter(pages, "out", deny=entries)):
        assert (summary.counts.dropped, summary.unused_deny_entries) == (4, 2)
        assert summary.notes[-1].endswith(": Typo.example, https://pub.example/none")
    Path("deny.txt").write_text(entry)
    judge = warcfilter.load_judge(deny="deny.txt")
    assert [judge.url(url).dropped for url in urls] == [True] * 4 + [False] * 2


def test_a_changed_output_needs_overwrite():
    command = ["apply", "raw", "--deny", deny("first.example"), "-o", "v1"]
    run(*command)
    written = Path("v1/a.jsonl").read_bytes()
    Path("v1/a.jsonl").write_bytes(written[:-40])
    assert "a.jsonl that has been changed" in run(*command, status=2).stderr
    assert Path("v1/a.jsonl").read_bytes() == written[:-40]
    run(*command, "--overwrite")
    assert Path("v1/a.jsonl").read_bytes() == written


def test_a_question_replaces_only_its_own_kind_of_file():
    warcfilter.apply("raw", "v1", deny=deny("first.example"))
    own = {"r.html": "report", "l.parquet": "export", "q.parquet": "query", "q.csv": "query", "q.jsonl": "query"}
    for name, command in [*own.items(), *own.items()]:
        run(command, "v1", "-o", name)
    Path("page.html").write_text("<!doctype html>\nOurs")
    before = tree(".")
    others = [("report", "page.html"), ("report", "q.csv"), ("export", "q.parquet"), ("export", "v1/README.md")]
    for command, name in [*others, ("query", "raw/a.jsonl"), ("query", "l.parquet"), ("query", "raw/README.md")]:
        assert f"{name} exists, and is no" in run(command, "v1", "-o", name, status=2).stderr
    assert tree(".") == before


def test_a_predecessor_counts_once_however_it_is_named_and_whenever_it_is_taken_over(tmp_path):
    rules = {"deny": deny("second.example")}
    (first := Path("first.txt")).write_text("first.example")
    warcfilter.apply("raw", "stage", deny=first)
    warcfilter.apply("stage/a.jsonl", "v2", **rules)
    warcfilter.apply("stage", "v2", shard=(0, 2), **rules)
    for ending in ("", ".warcfilter"):
        Path(f"stage{ending}").rename(f"moved{ending}")
    next(Path("v2.warcfilter/earlier").glob("*.index")).write_text("junk")
    warcfilter.apply("moved", "v2", **rules)
    assert warcfilter.export("v2", "list.parquet") == 4
    jsonl(tmp_path / "dump/c.jsonl", *({"url": f"https://{host}.example/c"} for host in HOSTS))
    warcfilter.apply("dump", "stage", deny=first)
    warcfilter.apply("stage", "v2", **rules)
    assert warcfilter.export("v2", "list.parquet") == 6
    assert "5 documents more came in than left by other means" in text_of("v2", tmp_path / "r.html")


def test_an_earlier_release_keeps_its_policy_and_verify_hands_it_on(tmp_path):
    def refusal(host):
        return {"url": f"https://{host}.example/robots.txt", "text": "User-agent: OurBot\nDisallow: /"}

    Path("links").mkdir()
    jsonl(tmp_path / "links/a.jsonl", *({"link": f"https://{host}.example/"} for host in HOSTS))
    warcfilter.build_sites(jsonl(tmp_path / "jan.jsonl", refusal("first")), "sites")
    warcfilter.apply("links", "v1", sites="sites", agents=["OurBot"], url_column="link")
    warcfilter.build_sites(jsonl(tmp_path / "feb.jsonl", refusal("second")), "sites")
    check = json.loads(run("verify", "v1", "--sites", "sites", "--json", status=1).stdout)
    run(*check["next_command"].split()[1:])
    assert warcfilter.verify("v1-next", sites="sites").counts.captures == 3
    summary = warcfilter.apply("v1-next", "v3", sites="sites", url_column="link", unchecked="drop")
    assert "a policy that drops more" in " ".join(summary.notes)
    assert warcfilter.export("v3", "all.parquet") == 5
    assert warcfilter.export("v3", "all.parquet", forget=["deny"], unchecked="keep") == 2
    warcfilter.apply("raw", "other", deny=deny("nobody.example"))
    warcfilter.apply("links", "plain", deny="deny.txt", url_column="link")
    run("verify", "plain", "--index", "all.parquet", status=1)
    assert "does not describe" in run("report", "v3", "-o", "other/README.md", status=2).stderr


def test_verify_on_a_download_an_annotated_folder_and_a_mistyped_entry():
    warcfilter.apply("raw", "v1", deny=deny("first.example"))
    warcfilter.apply("raw", "marked", deny="deny.txt", annotate=True)
    shutil.copytree("v1", "download")
    assert warcfilter.verify("download", deny="deny.txt").sha256 == warcfilter.verify("v1").sha256
    run("verify", "marked", "--deny", "deny.txt", status=1)
    assert warcfilter.verify("v1", deny=deny("first.example", "secnod.example")).unused_deny_entries == 1
    assert "give --sites" in run("verify", "v1", "--max-age", "7", status=2).stderr
