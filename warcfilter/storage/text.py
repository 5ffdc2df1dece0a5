"""The text files that users give: policies, deny lists and listings."""

import gzip
import zlib

from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.storage.locations import normalise
from warcfilter.storage.source import Source, open_source


def read_text(location: str) -> str:
    """Common Crawl publishes its listings gzipped."""
    source = Source("", normalise(location))
    try:
        with open_source(source) as stream:
            data = stream.read()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        return data.replace(b"\0", b"\xff").decode("utf-8-sig")  # NUL means UTF-16.
    except UnicodeDecodeError:
        raise UsageError(f"{source.shown} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, WarcfilterError) as error:
        raise UsageError(f"cannot read {source.shown}: {getattr(error, 'strerror', None) or describe(error)}") from None
