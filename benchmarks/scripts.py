"""The programs that are timed beside the command line: `python scripts.py FUNCTION ARGUMENT...`."""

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


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
