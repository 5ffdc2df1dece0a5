"""explain, query, stats and report."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from xxhash import xxh3_128_hexdigest

import warcfilter
from tests.builders import NOAI, SAMPLES, capture, gz, jsonl, read_back, record, response, rows, run, site_file, write

HOSTILE = "noai, \x1b[2J\x9b<script>document.title='run'</script><img src=x>'; DROP TABLE captures; --"


@pytest.fixture(scope="module", params=["as written", "compacted"])
def world(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    robots = "User-agent: GPTBot\nDisallow: /private\nUser-agent: AcmeBot\nDisallow: /"
    warcfilter.build_sites(
        write(folder / "r.warc.gz", [site_file("https://a.example/robots.txt", robots)]), folder / "sites"
    )
    records = [
        response("https://a.example/private", headers=["X-Robots-Tag: noindex"], days=2),
        response("https://a.example/private", NOAI, ["TDM-Reservation: 1", "TDM-Policy: https://a.example/terms"]),
        response("https://a.example/"),
        response("http://www.a.example/é"),
        response("https://nota.example/", headers=["X-Robots-Tag: noarchive"]),
        response("https://a.example.org/", headers=["X-Robots-Tag: googlebot: noml"]),
        response("https://a-b.example/<b>", f'<meta name=robots content="{HOSTILE}">'),
        record("resource", "=cmd()\x1b[2J", b"", type="text/plain"),
    ]
    write(folder / "in/1.warc.gz", records[:3])
    write(folder / "in/2.warc.gz", records[3:])
    warcfilter.filter(folder / "in", folder / "out", sites=folder / "sites")
    if request.param == "compacted":
        warcfilter.compact(folder / "out")
    return folder


def urls(world, **arguments):
    return sorted(warcfilter.query(world / "out", **arguments).read_all()["url"].to_pylist())


@pytest.mark.parametrize(
    "typed", ["https://A.Example:443/private#top", " a.example/private ", "<https://a.example./%70rivate>"]
)
def test_explain_finds_a_url_as_people_paste_it(world, typed):
    first, second = warcfilter.explain(typed, world / "out").to_pylist()
    assert (first["reason"], first["tdm_policy"], first["search_refused"]) == ("noai", "https://a.example/terms", False)
    assert (second["reason"], second["training_refused"], second["search_refused"]) == ("robots-txt", True, True)


def test_explain_in_words_and_json(world):
    text = run("explain", "a.example/private", "--index", world / "out").stdout.decode()
    for expected in ("dropped (robots-txt)", "https://a.example/robots.txt, line 2", "gptbot", "1.warc.gz, offset 0"):
        assert expected in text
    answer = json.loads(run("explain", "www.a.example/é", "--index", world / "out/index", "--json").stdout)
    assert (answer["scanned"], answer["captures"][0]["dropped"]) == (True, False)


def test_explain_a_page_that_was_never_scanned(world):
    assert b"never scanned" in run("explain", "a.example/private/2", "--index", world / "out").stdout
    text = run("explain", "https://a.example/private/2", "--sites", world / "sites").stdout
    assert b"never scanned" in text
    assert b"dropped (robots-txt)" in text


def test_query_filters(world):
    assert urls(world, domains=["A.example"], dropped=False) == ["http://www.a.example/é", "https://a.example/"]
    assert urls(world, domains=["x' OR 1=1 --"]) == []
    assert urls(world, signals=["noml", "noarchive"]) == ["https://a.example.org/", "https://nota.example/"]
    assert urls(world, signals=["noarchive"], dropped=True) == []
    assert urls(world, signals=["noarchive"], dropped=True, policy="strict") == ["https://nota.example/"]


def test_query_gives_byte_ranges_in_every_format(world):
    def output(form):
        return run("query", world / "out", "--dropped", "--format", form).stdout

    tables = [
        list(csv.DictReader(io.StringIO(output("csv").decode()))),
        [json.loads(line) for line in output("jsonl").splitlines()],
        pq.read_table(io.BytesIO(output("parquet"))).to_pylist(),
    ]
    assert [len(table) for table in tables] == [4] * 3
    for row in (row for table in tables for row in table):
        stored = (world / "in" / row["warc_filename"]).read_bytes()[int(row["warc_record_offset"]) :]
        assert read_back(stored[: int(row["warc_record_length"])]) == [("response", row["url"])]


@pytest.mark.parametrize(("rules", "dropped"), [({}, 4), ({"policy": "literal"}, 2)])
def test_sql(world, rules, dropped):
    sql = "SELECT count(*) AS n, (SELECT count(*) FROM captures WHERE dropped) AS lost FROM captures"
    assert warcfilter.query([world / "out"] * 2, sql=sql, **rules).read_all().to_pylist() == [{"n": 8, "lost": dropped}]


def test_publishers_text_stays_text(world):
    for arguments in (
        ["query", world / "out", "--columns", "url,evidence"],
        ["query", world / "out", "--format", "jsonl"],
        ["query", world / "out", "--format", "csv"],
        ["explain", "a-b.example/<b>", "--index", world / "out"],
        ["explain", "a-b.example/<b>", "--index", world / "out", "--json"],
    ):
        text = run(*arguments).stdout.decode()
        assert "DROP TABLE" in text
        assert not re.search("[\x1b\x9b]", text)
    assert b"\"'=cmd()" in run("query", world / "out", "--format", "csv").stdout


def test_stats(world):
    stats = warcfilter.stats(world / "out").to_dict()
    lost = sum(row["warc_record_length"] for row in rows(world / "out") if row["dropped"])
    assert [stats["totals"][name] for name in ("captures", "kept", "dropped", "dropped_bytes")] == [8, 4, 4, lost]
    by_signal = {row["signal"]: (row["found"], row["dropped"], row["alone"]) for row in stats["by_signal"]}
    assert (by_signal["robots-txt"], by_signal["tdmrep"], by_signal["noindex"]) == ((2, 2, 1), (1, 1, 0), (1, 0, 0))
    assert {row["agent"]: row["dropped"] for row in stats["by_agent"]} == {"(everyone)": 2, "gptbot": 2, "googlebot": 1}
    assert (stats["by_host"][0]["host"], stats["by_host"][0]["dropped"]) == ("a.example", 2)
    assert {row["state"]: row["captures"] for row in stats["robots_txt"]} == {
        "found": 3,
        "borrowed": 1,
        "uncaptured": 4,
    }
    assert [row["dropped"] for row in stats["presets"]] == [2, 4, 5]
    assert json.loads(run("stats", world / "out", "--json", "--policy", "strict").stdout)["totals"]["dropped"] == 5


def test_an_agent_that_was_never_looked_up(world):
    assert "--sites" in run("stats", world / "out", "--agent", "AcmeBot", status=2).stderr
    assert len(urls(world, dropped=True, agents=["AcmeBot"], sites=world / "sites")) == 6


def test_rules_that_are_not_given_stay_as_they_were(tmp_path, out):
    records = capture("https://a.example/") + capture("https://b.example/", headers=["X-Robots-Tag: noindex"])
    (tmp_path / "a.txt").write_text("a.example")
    (tmp_path / "none.txt").write_text("")
    warcfilter.scan(write(tmp_path / "a.warc.gz", records), out, policy="strict", deny=tmp_path / "a.txt")
    assert urls(tmp_path, dropped=True, policy="literal") == ["https://a.example/"]
    assert urls(tmp_path, dropped=True, forget=["deny"]) == ["https://b.example/"]


def test_an_index_without_rows(tmp_path, out):
    (tmp_path / "a.warc.gz").write_bytes(gz(capture("https://a.example/")[:1]))
    warcfilter.scan(tmp_path / "a.warc.gz", out)
    for _ in range(2):
        assert b"Captures: 0" in run("stats", out).stdout
        assert warcfilter.explain("a.example", out).num_rows == 0
        warcfilter.report(out, tmp_path / "report.html")
        warcfilter.compact(out)


@pytest.mark.parametrize(
    "command", [["stats"], ["query", "--format", "csv"], ["query", "--sql", "FROM captures"], ["compact"]]
)
def test_wrong_indexes(command, tmp_path, out):
    assert "holds no index" in run(*command, tmp_path, status=2).stderr
    warcfilter.scan(SAMPLES / "warc", out)
    part = max((out / "index").iterdir())
    data, end = part.read_bytes(), pq.read_metadata(part).row_group(0).column(3).data_page_offset
    part.write_bytes(data[: end - 4] + b"junk" + data[end:])  # In the host names.
    assert part.name in run(*command, out, status=1).stderr


def test_a_newer_format_is_refused(out):
    warcfilter.scan(SAMPLES / "warc", out)
    for part in (out / "index").iterdir():
        part.write_bytes(part.read_bytes().replace(b'"format_version":4', b'"format_version":5'))
    with pytest.raises(warcfilter.WarcfilterError, match="newer warcfilter"):
        warcfilter.stats(out)


@pytest.mark.parametrize("sql", ["SELEC 1", "SELECT nothing FROM captures", "FROM 's3://127.0.0.1/x.parquet'"])
def test_bad_sql(world, sql):
    with pytest.raises(warcfilter.WarcfilterError, match=r"bad SQL|requires the extension"):
        warcfilter.query(world / "out", sql=sql)


def test_the_report_says_what_was_checked(world, tmp_path):
    run("report", world / "out", "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for expected in (
        'extends = "default"',
        "no /learners.txt in the site store",
        "2026-05-17",
        "2026-05-20",
        "Disallow: /private",
    ):
        assert expected in page
    assert not re.search(r"(?i)complian|<script|<img|(src|href)=\"(?!data:)", page)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_in_a_browser(world, tmp_path):
    warcfilter.report(world / "out", tmp_path / "report.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path}/profile",
    ]
    dom = subprocess.check_output([*command, (tmp_path / "report.html").as_uri()], text=True, timeout=120)
    assert "<title>Opt-out report</title>" in dom
    assert "&lt;script&gt;document.title" in dom
    assert dom.count('<td class="bar"><div style="width: 100.0%">') >= 5


@pytest.mark.parametrize("typed", ["https://www.a.example/private", "a.example/private/", "a.example/private?utm=x"])
def test_explain_points_to_what_looks_like_the_same_page(world, typed):
    assert len(warcfilter.explain(typed, world / "out")) == 0
    text = run("explain", typed, "--index", world / "out").stdout.decode()
    assert "never scanned" in text
    assert "\n  https://a.example/private\n" in text
    assert "--domain a.example`" in text


def test_query_takes_its_format_from_the_files_ending(world, tmp_path):
    run("query", world / "out", "-o", tmp_path / "rows.Parquet")
    assert pq.read_table(tmp_path / "rows.Parquet").num_rows == 8


def test_the_report_names_its_inputs_and_shows_the_statements_that_drop(tmp_path, out):
    records = [
        response("https://a.example/1", NOAI, ["TDM-Reservation: 0"]),
        response("https://a.example/2", headers=["TDM-Reservation: 1"]),
    ]
    path = write(tmp_path / "crawl-7.warc.gz", records)
    warcfilter.scan(path, out)
    warcfilter.report(out, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r"<td>(\w+)</td><td><bdi>https://a.example/(\d)", page) == [("noai", "1"), ("tdmrep", "2")]
    assert "crawl-7.warc.gz" in page
    assert xxh3_128_hexdigest(path.read_bytes()) in page


def test_reading_rows_starts_no_threads(world):
    """One of Arrow's that outlives Python aborts the process, in about one run of twenty on a busy machine."""
    count = "len(os.listdir('/proc/self/task'))"
    code = f"""import os, warcfilter, pyarrow.compute
warcfilter.query(os.getcwd(), dropped=True).read_all()
before = {count}
warcfilter.query(os.getcwd(), domains="a.example").read_all(), warcfilter.explain("a.example/", os.getcwd())
assert {count} == before"""
    subprocess.run([sys.executable, "-c", code], cwd=world / "out", check=True)


def test_a_table_is_in_line_whatever_part_its_rows_come_from(tmp_path):
    paths = ["a", "longer/" * 12, "日本語"]
    for n, path in enumerate(paths):
        jsonl(tmp_path / f"in/{n}.jsonl", {"url": f"https://a.example/{path}", "token_count": [None, 1000, 5][n]})
    (tmp_path / "deny.txt").write_text("b.example")
    warcfilter.scan(tmp_path / "in", tmp_path / "out", deny=tmp_path / "deny.txt", jobs=1)
    lines = run("query", tmp_path / "out", "--columns", "url,token_count,dropped").stdout.decode().splitlines()
    lines = [line.replace("日本語", "123456") for line in lines]
    assert {len(line.rpartition(" ")[0]) for line in lines} == {len(f"https://a.example/{paths[1]}  token_count ")}
    assert sum(line.endswith(("1000  False", "   5  False")) for line in lines) == 2


@pytest.mark.parametrize("name", ["rows.tsv", "rows.json", "rows.csv.gz"])
def test_a_padded_table_does_not_pose_as_another_format(tmp_path, name):
    assert "give --format" in run("query", tmp_path, "-o", tmp_path / name, status=2).stderr
