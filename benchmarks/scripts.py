"""The programs that are timed beside the command line: `python scripts.py FUNCTION ARGUMENT...`."""

import io
import os
import sys


def fastwarc_read(path):
    """The unit R."""
    from fastwarc.warc import ArchiveIterator

    with open(path, "rb") as file:
        for record in ArchiveIterator(file):
            record.reader.read()


def usual_script(path, out):
    """What people write today: a tree for each page, and a new gzip member for each kept record."""
    from fastwarc.stream_io import GzipWriter
    from fastwarc.warc import ArchiveIterator, WarcRecordType
    from resiliparse.parse.html import HTMLTree

    os.makedirs(out)
    with open(path, "rb") as file, GzipWriter(f"{out}/kept.warc.gz", compression_level=6) as writer:
        for record in ArchiveIterator(file, auto_decode="none"):
            if record.record_type == WarcRecordType.response and record.is_http:
                body = record.reader.read()
                tree = HTMLTree.parse_from_bytes(body, record.http_charset or "utf-8")
                metas = tree.document.query_selector_all('meta[name="robots" i]').values()
                rules = [
                    record.http_headers.get("X-Robots-Tag", ""),
                    *(m.getattr("content", "") for m in metas),
                ]
                if any(word in " ".join(rules).lower() for word in ("noai", "noml")):
                    continue
                record.set_bytes_payload(body)
            record.write(writer)
            writer.finish()


def api_filter(path, out):
    import warcfilter

    warcfilter.filter(path, out, jobs=1)


def api_captures(path):
    import warcfilter

    for _ in warcfilter.captures(path):
        pass


def api_judge(path):
    """A user's own reading loop."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    import warcfilter

    with open(path, "rb") as file:
        for record in ArchiveIterator(file, record_types=WarcRecordType.response):
            warcfilter.judge(record.headers["WARC-Target-URI"], record.http_headers.to_tuples(), record.reader.read())


def look_ups(store, origins):
    """Print the microseconds that judging a URL by its site's files takes."""
    import random
    import time

    import warcfilter

    judge = warcfilter.load_judge(sites=store)
    urls = [
        f"https://www.site{n}.example/articles/1.html" for n in random.Random(1).sample(range(int(origins)), 50_000)
    ]
    start = time.process_time()
    for url in urls:
        judge.url(url)
    print((time.process_time() - start) / len(urls) * 1e6)


def api_documents(path, store):
    import pyarrow.parquet as pq

    import warcfilter

    judge = warcfilter.load_judge(sites=store)
    for batch in pq.ParquetFile(path).iter_batches(use_threads=False):
        judge.documents(batch)


def count_rows(path):
    import pyarrow.parquet as pq

    print(pq.read_metadata(path).num_rows)


def copy_parquet(path, out):
    import pyarrow.parquet as pq

    os.makedirs(out)
    file = pq.ParquetFile(path)
    with pq.ParquetWriter(f"{out}/copy", file.schema_arrow) as writer:
        for number in range(file.num_row_groups):
            writer.write_table(file.read_row_group(number))


def copy_jsonl(path, out, parse=""):
    """With the codec that we use. Any reader of JSONL must parse its lines, which is optional here."""
    import json

    from isal import igzip

    os.makedirs(out)
    opener = igzip.open if path.endswith(".gz") else open
    with opener(path, "rb") as source, opener(f"{out}/copy", "wb") as target:
        while lines := source.readlines(1 << 20):
            for line in lines if parse else ():
                json.loads(line)
            target.write(b"".join(lines))


def datatrove_read(path, reader):
    if reader == "ours":
        from warcfilter.datatrove import OptOutWarcReader as Reader
    else:
        from datatrove.pipeline.readers import WarcReader as Reader

    for _ in Reader(os.path.dirname(path), glob_pattern=os.path.basename(path)).run():
        pass


def datatrove_filter(path, index="", cache=""):
    """Without an index, it only reads."""
    from datatrove.pipeline.readers import JsonlReader

    from warcfilter.datatrove import OptOutFilter

    documents = JsonlReader(os.path.dirname(path), glob_pattern=os.path.basename(path)).run()
    for _ in OptOutFilter(index, cache=cache).run(documents) if index else documents:
        pass


def fastwarc_read_folder(folder):
    for name in os.listdir(folder):
        fastwarc_read(f"{folder}/{name}")


def count_captures(path):
    import warcfilter

    print(sum(1 for _ in warcfilter.captures(path)))


def upload(folder, bucket):
    import s3fs

    files = s3fs.S3FileSystem()
    files.mkdir(bucket)
    for name in os.listdir(folder):
        files.put_file(f"{folder}/{name}", f"{bucket}/in/{name}")


def datatrove_urls(path):
    import json

    from datatrove.pipeline.readers import WarcReader

    reader = WarcReader(os.path.dirname(path), glob_pattern=os.path.basename(path))
    print(json.dumps([document.metadata["url"] for document in reader.run()]))


def datadiligence_headers(path):
    """Its two rules that need no network, over FastWARC. Prints the URLs that they allow."""
    import json

    from datadiligence.rules import TDMRepHeader, XRobotsTagHeader
    from fastwarc.warc import ArchiveIterator, WarcRecordType

    rules, allowed = [XRobotsTagHeader(user_agent="CCBot"), TDMRepHeader()], []
    with open(path, "rb") as file:
        for record in ArchiveIterator(file, record_types=WarcRecordType.response, auto_decode="none"):
            headers = record.http_headers.to_dict() or {"": ""}  # Given none, it would fetch them.
            if all(rule.is_allowed(headers=headers) for rule in rules):
                allowed.append(record.headers["WARC-Target-URI"])
    print(json.dumps(allowed))


def copy_table(source, target):
    import csv

    dialect = {"delimiter": "\t", "quoting": csv.QUOTE_NONE, "quotechar": None} if source.endswith(".tsv") else {}
    with open(source, newline="") as old, open(target, "w", newline="") as new:
        csv.writer(new, **dialect).writerows(csv.reader(old, **dialect))


def copy_shard(source, target):
    import json
    import tarfile

    with tarfile.open(source, "r|") as old, tarfile.open(target, "w|") as new:
        for member in old:
            data = old.extractfile(member).read()
            if member.name.endswith(".json"):
                json.loads(data)
            new.addfile(member, io.BytesIO(data))


def copy_compressed(source, target):
    import bz2
    import json
    import lzma

    module = lzma if source.endswith(".xz") else bz2
    with module.open(source) as old, module.open(target, "wb") as new:
        new.writelines(line for line in old if json.loads(line))


def without(feature, *command):
    """Run a command with one of its steps taken out, to tell what that step costs."""
    import hashlib
    import runpy
    from unittest.mock import Mock

    if feature == "originals":
        from warcfilter.subjects import Subjects

        Subjects.with_originals = lambda subjects: subjects
    if feature == "sha256":
        from warcfilter.storage import streams

        streams.hashlib = Mock(hashlib, sha256=lambda: None)
    sys.argv[1:] = command
    runpy.run_module("warcfilter", run_name="__main__")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
