"""What arrives in place of a data file."""

import re

from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.warc.codecs import sniff_codec


def refuse_other_formats(start: bytes) -> None:
    """Name what a file is instead, where its first bytes tell."""
    if not start:
        raise DamageError(0, "the file is empty")
    if start.startswith(b"WARC/"):
        return
    if start.startswith(b"filedesc://"):
        raise WarcfilterError("this is an ARC file; convert it first with: warcio recompress FILE NEW.warc.gz")
    if code := re.search(rb"<Error>\s*<Code>(\w+)", start):
        raise DamageError(0, f"this is an S3 error reply ({code[1].decode()}); download it again")
    if re.match(rb"(?:\xef\xbb\xbf)?\s*<", start):
        raise DamageError(0, "this is an HTML or XML page, probably an error page")
    if sniff_codec(start):
        raise DamageError(0, "the file is compressed twice; decompress it once first")
