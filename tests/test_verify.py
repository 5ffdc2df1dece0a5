import pytest

import warcfilter
from tests.builders import NOAI, capture, gz, response, run, write
from tests.test_damage import QUIRKS
from warcfilter.sites import preview
from warcfilter.storage.streams import Sink
from warcfilter.warc.reader import Reader

A, B = "https://a.example/", "https://b.example/"


@pytest.fixture
def inputs(tmp_path):
    write(tmp_path / "in/a.warc.gz", capture(A) + capture(B, NOAI) + capture(A))
    write(tmp_path / "in/all-dropped.warc.gz", capture(B, NOAI))
    return tmp_path / "in"


@pytest.mark.parametrize("command", ["filter", "scan"])
def test_a_sound_folder_and_its_unfinished_inputs(command, inputs, out):
    run(command, inputs, "-o", out)
    assert "4 read, 2 kept, 2 dropped" in run("verify", out, inputs).stderr
    new, changed = write(inputs / "b.warc.gz", capture(A)), write(inputs / "a.warc.gz", capture(A))
    assert run("verify", out, inputs, status=1).stdout.decode().split() == [str(changed), str(new)]


@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        (lambda out: (out / "warc/a.warc.gz").unlink(), "missing"),
        (lambda out: (out / "warc/a.warc.gz").write_bytes(gz(capture(A))), "checksum"),
        (lambda out: (out / "warc/other.warc.gz").touch(), "other.warc.gz: it has no receipt"),
        (lambda out: next(out.glob("index/a.*")).write_bytes(b"junk"), "cannot read the index part"),
        (lambda out: (out / "index/copy.parquet").write_bytes(next(out.glob("index/*")).read_bytes()), "no input's"),
    ],
)
def test_harm_to_the_folder(harm, problem, inputs, out):
    warcfilter.filter(inputs, out)
    harm(out)
    with pytest.raises(warcfilter.FilesFailedError, match=problem):
        warcfilter.verify(out)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "problem"),
    [
        (
            preview,
            "read_statements",
            lambda capture: warcfilter.Verdict(),
            "judging it again drops https://b.example/",
        ),
        (Sink, "write", lambda self, data: 0, "a kept capture is missing"),
        (Reader, "stored_form", lambda self, record: bytes(record.stored) * 2, "is not a kept capture"),
    ],
)
def test_faults_of_the_filter_itself(owner, name, fault, problem, inputs, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fault)
        warcfilter.filter(inputs, out, jobs=1)
    with pytest.raises(warcfilter.FilesFailedError, match=problem):
        warcfilter.verify(out)


def test_other_tools_files(data, out):
    with pytest.raises(warcfilter.FilesFailedError) as caught:
        warcfilter.filter([data / "formats", data / "common-crawl"], out)
    assert warcfilter.verify(out).done == caught.value.summary.done > 45


@pytest.mark.parametrize("name", ["a.warc.gz", "a.warc"])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_quirks(quirk, name, tmp_path, out):
    warcfilter.filter(write(tmp_path / name, [part for url in (A, B) for part in QUIRKS[quirk](response(url))]), out)
    assert warcfilter.verify(out).counts.kept == 2
