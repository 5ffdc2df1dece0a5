"""Reads what the pictures in a dataset say of themselves, whether they are a tar's members or a column's bytes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.arrays import Numbers, as_numbers
from warcfilter.model import Capture, Findings, Statement
from warcfilter.warc.captures import make_capture

Read = Callable[[Capture], Findings]

_NAME = re.compile(r"(?i)jpe?g|png|webp|gif|tiff?|avif|im(?:age|g)|photo|picture|thumb|^(?:bytes|content|data)$")
"""img2dataset names the column after the format, Spark `content`, and Hugging Face's `Image` has a field `bytes`."""
_BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())
_HEADERS = {"content-type": ("application/octet-stream",)}


def statements_of_picture(content: memoryview, read: Read) -> tuple[Statement, ...]:
    return read(make_capture("", _HEADERS, content)).statements


def holds_pictures(field: pa.Field, is_named_so: bool = False) -> bool:
    """Whether a column has bytes, at any depth, under a name that pictures go by."""
    is_named_so = is_named_so or bool(_NAME.search(field.name))
    if pa.types.is_dictionary(field.type):
        return is_named_so and field.type.value_type in _BINARY_TYPES
    if field.type in _BINARY_TYPES:
        return is_named_so
    return any(holds_pictures(field.type.field(n), is_named_so) for n in range(field.type.num_fields))


def statements_of_pictures(rows: pa.Table, read: Read) -> dict[int, list[Statement]]:
    """Give the statements in the pictures of each row, by the row's number."""
    statements_by_row = defaultdict[int, list[Statement]](list)
    for field, column in zip(rows.schema, rows.columns, strict=True):
        if not holds_pictures(field):
            continue
        start = 0
        for chunk in column.chunks:
            for row, content in _contents(chunk, start + np.arange(len(chunk))):
                statements_by_row[row] += statements_of_picture(content, read)
            start += len(chunk)
    return statements_by_row


def _contents(array: pa.Array, rows: Numbers) -> Iterator[tuple[int, memoryview]]:
    """Give each run of bytes in an array, with its row."""
    if array.type in _BINARY_TYPES:
        for row, value in zip(rows.tolist(), array, strict=True):
            if value.is_valid:
                yield row, memoryview(value.as_py())
    elif pa.types.is_dictionary(array.type):
        yield from _contents(array.dictionary_decode(), rows)
    elif pa.types.is_struct(array.type):
        for inner in array.flatten():
            yield from _contents(inner, rows)
    elif pa.types.is_map(array.type):
        yield from _contents(array.cast(pa.list_(array.type.field(0).type)), rows)
    elif array.type.num_fields == 1:
        yield from _contents(array.flatten(), np.repeat(rows, as_numbers(pc.list_value_length(array))))
