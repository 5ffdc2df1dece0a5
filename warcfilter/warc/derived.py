"""WET and WAT files: text and metadata that were derived from a WARC file, without its signals."""

from warcfilter.errors import WarcfilterError
from warcfilter.warc.records import Record


class DerivedFileError(WarcfilterError):
    def __init__(self, record: Record) -> None:
        kind = "WET" if record.type == "conversion" else "WAT"
        super().__init__(
            f"this is a {kind} file, which holds no opt-outs to find; "
            "scan the WARC files it came from, then use `warcfilter apply FILE --index OUT -o DIR`"
        )


def is_wat_record(record: Record) -> bool:
    if record.type != "metadata" or record.block[:1] != b"{":
        return False
    block = bytes(record.block)
    return b'"Envelope"' in block and (b'"Container"' in block or b'"WARC-Header-Metadata"' in block)
