"""The small text files that users write: policies, deny lists and listings."""

from pathlib import Path

from warcfilter.errors import UsageError, describe


def read_text(location: str) -> str:
    try:
        return Path(location).read_bytes().replace(b"\0", b"\xff").decode("utf-8-sig")  # NUL means UTF-16.
    except UnicodeDecodeError:
        raise UsageError(f"{location} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(describe(error)) from None
