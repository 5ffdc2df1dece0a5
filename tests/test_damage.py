"""Damaged input fails by name and leaves nothing; harmless quirks pass unchanged."""

import gzip
import io
import itertools
import random
import re
import zlib
from compression import zstd

import lz4.frame
import pytest

import warcfilter
from tests.builders import (
    NOAI,
    capture,
    gz,
    html,
    http,
    read_back,
    record,
    response,
    rows,
    run,
    sha1,
    tree,
    warcinfo,
    write,
)
from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.warc import members
from warcfilter.warc.reader import Reader

A, B, C = (f"https://{name}.example/page" for name in "abc")
RECORDS = [warcinfo(), response(A), response(B, NOAI), response(C)]
COMPRESSORS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "zst": lambda data: zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1}),
    "lz4": lambda data: lz4.frame.compress(data, content_checksum=True),
    "warc": bytes,
}


def inflate(data, kind):
    opener = {"gz": gzip.open, "zst": zstd.open, "lz4": lz4.frame.open, "warc": lambda file: file}[kind]
    return opener(io.BytesIO(data)).read()


def read(data, **options):
    return [bytes(record.inflated) for record in Reader(io.BytesIO(data).read, **options)]


def failure(tmp_path, data, name="a.warc.gz", **options):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(warcfilter.FilesFailedError) as caught:
        warcfilter.filter(tmp_path / name, tmp_path / "out", **options)
    assert tree(tmp_path / "out") == {}
    assert name in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_cut_at_every_byte(kind):
    parts = [COMPRESSORS[kind](data) for data in RECORDS]
    data, starts = b"".join(parts), [0, *itertools.accumulate(map(len, parts))]
    for cut in range(len(data)):
        if cut in starts[1:]:
            assert read(data[:cut]) == RECORDS[: starts.index(cut)]  # Nothing can tell this from a shorter file.
            continue
        start = max(start for start in starts if start <= cut)
        if kind == "warc" and cut == starts[1] - 2:
            continue  # This block ends in a line end, so it reads as a length that is off by one.
        with pytest.raises(DamageError) as caught:
            read(data[:cut])
        assert caught.value.offset == start, cut


@pytest.mark.parametrize("kind", ["gz", "zst", "lz4"])
def test_whole_file_compression_cut_at_every_byte(kind):
    data = COMPRESSORS[kind](b"".join(RECORDS))
    for cut in range(len(data)):
        with pytest.raises(DamageError):
            read(data[:cut])


def test_every_flipped_bit_that_zlib_notices():
    data = gz(RECORDS[:3])
    for position, bit in itertools.product(range(len(data)), range(8)):
        flipped = bytearray(data)
        flipped[position] ^= 1 << bit
        try:
            rest = bytes(flipped)
            while rest:
                member = zlib.decompressobj(31)
                member.decompress(rest)
                rest = member.unused_data
            is_harmless = member.eof
        except zlib.error:
            is_harmless = False
        if is_harmless:
            assert read(bytes(flipped)) == RECORDS[:3]
        else:
            with pytest.raises(DamageError):
                read(bytes(flipped))


@pytest.mark.parametrize(
    "junk", [b"\0", b"\0" * 512, b"\r\n", b"junk", gz(RECORDS[:2])[-8:], gz(RECORDS[1:2])[1:], gz(RECORDS[3:])[1:]]
)
def test_junk_between_members(junk, tmp_path):
    before = gz(RECORDS[:2])
    assert f"offset {len(before)}: junk" in failure(tmp_path, before + junk + gz(RECORDS[2:]))
    assert f"offset {len(before)}: junk" in failure(tmp_path, before + junk)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (gz([b""]), "no records"),
        (b'<?xml version="1.0"?>\n<Error><Code>SlowDown</Code></Error>', "SlowDown"),
        (b"\n<!DOCTYPE html><title>503</title>", "HTML"),
        (gz([gz(RECORDS)]), "compressed twice"),
        (b"PK\x03\x04archive/data.warc.gz", "WACZ.*unzip"),
        (gz([b"filedesc://a.arc 0.0.0.0 20140216050221 text/plain 75\n"]), "warcio recompress"),
        (gz([warcinfo(), record("conversion", A, b"text", type="text/plain")]), "WET.*apply"),
        (gz([*RECORDS, record("conversion", A, b"text", Refers_To="<urn:uuid:0>")]), "WET.*apply"),
        (gz([warcinfo(), record("metadata", A, b'{"Container":{},"Envelope":{}}')]), "WAT.*apply"),
        (gz([*RECORDS, record("continuation", A, b"rest")]), "segments"),
        (gz([record("response", A, b"", length="-1")]), "Content-Length"),
        (gz([record("response", A, b"", length=1 << 40)]), "max-record-size"),
    ],
)
def test_files_that_are_refused(data, cause, tmp_path):
    assert re.search(cause, failure(tmp_path, data))


@pytest.mark.parametrize("layout", ["members", "whole", "plain", "second member"])
def test_no_wrong_length_lets_a_record_through(layout):
    block = http(html())
    for length in range(len(block) + sum(map(len, RECORDS[2:])) + 20):
        records = [record("response", A, block, length=length), *RECORDS[2:]]
        whole = b"".join(records)
        data = {"members": gz(records), "whole": gz([whole]), "plain": whole}.get(layout) or gz([RECORDS[0], whole])
        if 0 <= length - len(block) <= 4:
            assert read(data)[-3:] == records
        else:
            with pytest.raises(DamageError):
                read(data)


def test_a_capture_of_a_warc_file_is_one_record():
    inner = b"".join(RECORDS)
    by_length = record("response", A, http(inner, [f"Content-Length: {len(inner)}"]))
    by_digest = record("resource", A, inner, Block_Digest=sha1(inner))
    assert read(by_length + by_digest) == [by_length, by_digest]


QUIRKS = {
    "empty members": lambda data: [b"", data, b""],
    "one line end": lambda data: [data[:-2]],
    "three line ends": lambda data: [data + b"\r\n"],
    "LF only": lambda data: [
        data[: data.index(b"HTTP/")].replace(b"\r", b"") + data[data.index(b"HTTP/") : -4] + b"\n\n"
    ],
    "0.18": lambda data: [data.replace(b"WARC/1.0", b"WARC/0.18")],
    "1.1": lambda data: [data.replace(b"WARC/1.0", b"WARC/1.1").replace(b":00Z", b":00.123456789Z")],
    "odd date": lambda data: [data.replace(b"2026-05-18", b"2008-10-294")],
    "lower case": lambda data: [data.replace(b"WARC-Type: response", b"warc-type: Response")],
    "unknown type": lambda data: [data.replace(b"WARC-Type: response", b"WARC-Type: reply")],
    "odd URI": lambda data: [data.replace(b"https://", b"<https://").replace(b"/page", b"/a b\xff>")],
}


@pytest.mark.parametrize("name", ["a.warc.gz", "a.warc"])
@pytest.mark.parametrize("quirk", QUIRKS)
def test_harmless_quirks(quirk, name, tmp_path, out):
    kept, refused = QUIRKS[quirk](response(A)), QUIRKS[quirk](response(B, NOAI))
    warcfilter.filter(write(tmp_path / name, [*kept, *refused, RECORDS[3]]), out)
    expected = write(tmp_path / "expected" / name, [*kept, *(r for r in refused if not r), RECORDS[3]])
    assert (out / "warc" / name).read_bytes() == expected.read_bytes()
    assert [(row["url_host_name"], row["dropped"]) for row in rows(out)][:2] == [
        ("a.example", False),
        ("b.example", True),
    ]


@pytest.mark.parametrize("kind", ["gz", "zst", "lz4"])
@pytest.mark.parametrize("block_size", [1 << 20, 100, 1])
def test_members_that_are_not_records_are_rewritten(kind, block_size, tmp_path, out):
    whole = b"".join(RECORDS)
    blocks = [whole[i : i + block_size] for i in range(0, len(whole), block_size)]
    (tmp_path / "a").write_bytes(b"".join(map(COMPRESSORS[kind], blocks)))
    warcfilter.filter(tmp_path / "a", out)
    kept, index = (out / "warc/a").read_bytes(), rows(out)
    assert inflate(kept, kind) == whole.replace(RECORDS[2], b"")
    assert [row["warc_record_offset"] for row in index] == [None] * 3
    assert inflate(kept[index[2]["output_record_offset"] :], kind) == RECORDS[3]


def test_zstd_with_a_dictionary(tmp_path, out):
    dictionary = zstd.train_dict([response(f"{A}{n}") for n in range(200)], 2000)
    packed = zstd.compress(dictionary.dict_content)
    frames = [b"\x5d\x2a\x4d\x18" + len(packed).to_bytes(4, "little") + packed]
    frames += [zstd.compress(data, zstd_dict=dictionary) for data in RECORDS]
    (tmp_path / "a.warc.zst").write_bytes(b"".join(frames))
    warcfilter.filter(tmp_path / "a.warc.zst", out)
    assert (out / "warc/a.warc.zst").read_bytes() == b"".join(frames[:3] + frames[4:])


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_any_size_of_reads_and_pieces(kind, monkeypatch):
    rng = random.Random(3)
    records = [record("resource", A, rng.choice([rng.randbytes, bytes])(rng.randrange(30_000))) for _ in range(30)]
    parts = [COMPRESSORS[kind](data) for data in records]
    for name, size in (("READ_SIZE", 2000), ("PIECE_SIZE", 5000), ("FEED_SIZE", 300)):
        monkeypatch.setattr(members, name, size)
    stream = io.BytesIO(b"".join(parts))
    found = list(Reader(lambda size: stream.read(rng.randint(1, size))))
    assert [bytes(r.inflated) for r in found] == records
    assert [bytes(r.stored) for r in found] == parts
    assert read(COMPRESSORS[kind](b"".join(records))) == records


def test_the_other_files_are_finished(tmp_path, out):
    write(tmp_path / "in/good.warc.gz", RECORDS)
    write(tmp_path / "in/text.warc.wet.gz", [warcinfo()])
    (tmp_path / "in/cut.warc.gz").write_bytes(gz(RECORDS)[:-3])
    done = run("filter", tmp_path / "in", "-o", out, "-j", 2, status=1)
    assert f"cut.warc.gz: at offset {len(gz(RECORDS[:3]))}: the file is cut short" in done.stderr
    assert "Skipped 1 WET or WAT" in done.stderr
    assert list(tree(out / "warc")) == ["good.warc.gz"]
    assert len(tree(out)) == 2


def test_the_record_size_limit(tmp_path, out):
    warc = write(tmp_path / "a.warc.gz", [record("resource", A, bytes(20 << 20), type="video/mp4")])
    assert "over the limit" in run("filter", warc, "-o", out, "--max-record-size", "16MiB", status=1).stderr
    run("filter", warc, "-o", out)
    assert (out / "warc/a.warc.gz").read_bytes() == warc.read_bytes()


@pytest.mark.parametrize("kind", COMPRESSORS)
@pytest.mark.parametrize("harm", [lambda part: part[:-30], lambda part: b"junk" + part[9:]], ids=["end", "start"])
@pytest.mark.parametrize("harmed", [0, 5, 8])
def test_salvage_keeps_the_intact_captures(kind, harm, harmed, tmp_path, out):
    parts = [COMPRESSORS[kind](data) for data in [warcinfo(), *capture(A), *capture(B), *capture(C)[:2]]]
    parts[harmed] = harm(parts[harmed])
    (tmp_path / "a").write_bytes(b"".join(parts))
    [[loss]] = warcfilter.filter(tmp_path / "a", out, salvage=True).losses.values()
    start = sum(map(len, parts[:harmed]))
    assert (loss.start, loss.end) == (start, start + len(parts[harmed]))
    gone = {0: [0], 5: [4, 5, 6], 8: [7, 8]}[harmed]  # The request and metadata of a lost page were never judged.
    assert (out / "warc/a").read_bytes() == b"".join(part for n, part in enumerate(parts) if n not in gone)


def test_salvage_of_whole_file_gzip(tmp_path, out, monkeypatch):
    data = gz([b"".join(response(f"{A}{n}") for n in range(400))])
    (tmp_path / "cut.warc.gz").write_bytes(data[:-500])
    assert "lost bytes" in run("filter", tmp_path / "cut.warc.gz", "-o", tmp_path / "cut", "--salvage").stderr
    assert 350 < len(read_back(tmp_path / "cut/warc/cut.warc.gz")) < 400
    # After a bad checksum, the records that were already read may be wrong.
    monkeypatch.setattr(members, "PIECE_SIZE", 5000)
    assert "corrupt" in failure(tmp_path, data[:-8] + bytes(4) + data[-4:], salvage=True)


def test_mutated_files_never_crash_the_reader():
    rng = random.Random(5)
    for _ in range(3000):
        data = bytearray(b"".join(map(rng.choice(list(COMPRESSORS.values())), RECORDS)))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(9)] = rng.choice([b"", b"\n", b"9", rng.randbytes(3), data[:at][-40:]])
        try:
            assert read(bytes(data), salvage=rng.random() < 0.5)
        except WarcfilterError as error:
            assert str(error)


REFUSED = {
    "clipped.warc.gz": "cut short",
    "pywb/example.warc": "Content-Length",
    "gowarc-corrupted-mid-frame.warc.zst.open": "zstd member",
    "gowarc-truncated.warc.zst.open": "cut short",
    "example-bad-length.warc": "Content-Length",
    "example-trunc.warc": "Content-Length",
    ".arc": "ARC file",
    ".arc.gz": "ARC file",
}


def test_other_tools_files(data, tmp_path):
    paths = sorted((data / "formats").glob("*/*"))
    assert len(paths) > 50
    for number, path in enumerate(paths):
        out = tmp_path / str(number)
        if causes := [cause for ending, cause in REFUSED.items() if str(path).endswith(ending)]:
            with pytest.raises(warcfilter.FilesFailedError, match=causes[0]):
                warcfilter.filter(path, out)
            continue
        summary = warcfilter.filter(path, out)
        content, kept = path.read_bytes(), (out / "warc" / path.name).read_bytes()
        kind = {0x1F: "gz", 0x28: "zst", 0x04: "lz4"}.get(content[0], "warc")
        assert inflate(kept, kind) == inflate(content, kind), path
        types = [line.strip() for line in inflate(content, kind).split(b"\n") if line.startswith(b"WARC-Type: ")]
        expected = sum(line.endswith((b"response", b"resource", b"revisit")) for line in types)
        assert summary.counts.captures == expected or "dict" in path.name, path


def test_a_swallowed_record_is_found_whatever_its_page_holds(tmp_path, out):
    inner = record("response", "https://b.example/", b"HTTP/1.1 200 X\r\nX-Robots-Tag: noai\r\n\r\n" + b"WARC/ " * 2000)
    outer = record("response", "https://a.example/", b"HTTP/1.1 200 X\r\n\r\nText\r\n\r\n" + inner[:-4])
    (tmp_path / "a.warc").write_bytes(outer)
    with pytest.raises(warcfilter.FilesFailedError, match="takes in the records after it"):
        warcfilter.filter(tmp_path / "a.warc", out)


@pytest.mark.parametrize("ending", [b"\r\r\n", b"\n", b"\n\r\n"])
def test_odd_line_ends_after_the_last_record_are_no_cut(ending):
    assert len(read(b"".join(RECORDS)[:-4] + ending)) == len(RECORDS)


def test_a_long_zstd_window(tmp_path, out):
    def packed(data):
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
        return packer.compress(data) + packer.flush()

    (tmp_path / "a.warc.zst").write_bytes(b"".join(map(packed, RECORDS)))
    (tmp_path / "a.jsonl.zst").write_bytes(packed(f'{{"url": "{B}"}}'.encode()))
    warcfilter.filter(tmp_path / "a.warc.zst", out)
    assert warcfilter.verify(out).counts.kept == 2
    assert warcfilter.apply(tmp_path / "a.jsonl.zst", tmp_path / "clean", index=out).counts.dropped == 1
