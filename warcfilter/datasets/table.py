"""Some rows of a dataset by column, whether they came from Arrow or as Python's values. Knows no column's meaning."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cache, cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa

from warcfilter.arrays import Mask, Numbers, as_mask

type Values = pa.Array | list[Any]
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


class Column:
    """Most values are plain texts, which are handled as a whole. Only the others need become Python's objects."""

    def __init__(self, name: str, given: Values) -> None:
        self.name = name
        self._given = given
        self.array: pa.Array | None = None if isinstance(given, list) else _decoded(given)
        """The column as Arrow holds it, if that is where it came from."""

    @cached_property
    def values(self) -> list[Any]:
        return self._given if self.array is None else _python_values(self.array)

    def values_at(self, rows: Numbers) -> list[Any]:
        if self.array is not None and len(rows) < len(self.array):
            with suppress(pa.ArrowNotImplementedError):  # Arrow cannot take from every type.
                return _python_values(self.array.take(rows))
        return list(map(self.values.__getitem__, rows.tolist()))

    @cached_property
    def texts(self) -> pa.Array:
        """The values that are sound texts, with nulls for the others."""
        if self.array is not None:
            return as_sound_texts(self.array)
        with suppress(pa.ArrowException, UnicodeError):
            return pa.array(self.values, pa.string())
        return pa.array(
            [value if type(value) is str and value.isascii() else None for value in self.values], pa.string()
        )

    @cached_property
    def is_present(self) -> Mask:
        if self.array is not None:
            return as_mask(self.array.is_valid())
        if not self.texts.null_count:
            return np.ones(len(self.texts), bool)
        return np.array([value is not None for value in self.values], bool)


def as_sound_texts(array: pa.Array) -> pa.Array:
    """Give an array as strings, or all nulls unless it holds valid UTF-8 texts. Parquet's reader checks no encoding."""
    if array.type in _TEXT_TYPES:
        with suppress(pa.ArrowInvalid):
            array.validate(full=True)
            return array.cast(pa.string())
    return pa.nulls(len(array), pa.string())


class Table:
    """A batch of rows, whose columns are read when first asked for, by paths in which letter case does not matter.

    A dot leads into a nested value. Some datasets keep those as JSON text, which reads as if it were nested.
    """

    def __init__(
        self, size: int, names: Collection[str], read: Callable[[str], Values], types: Mapping[str, pa.DataType] = {}
    ) -> None:
        """`types` are those of a format that declares them."""
        self.size = size
        self.types = types
        self.arrow: pa.Table | None = None
        """The rows as Arrow holds them, if that is where they came from."""
        self._read = read
        self._spellings: dict[str, list[str]] = {}
        """For each name in lower case and without spaces around it, the ways in which the dataset spells it."""
        for name in sorted(names, reverse=True):
            self._spellings.setdefault(name.strip().lower(), []).append(name)
        self._columns: dict[str, Column] = {}
        self._nested: dict[str, Table] = {}

    @classmethod
    def of_rows(cls, rows: Sequence[dict[str, Any]]) -> Self:
        names = list(map(str, set().union(*rows)))
        return cls(len(rows), names, lambda name: list(map(dict.get, rows, repeat(name))))

    @classmethod
    def of_arrow(cls, rows: pa.Table) -> Self:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        flat = rows
        while any(pa.types.is_struct(kind) for kind in flat.schema.types):  # A field is read without its neighbours.
            flat = flat.flatten()
            columns |= zip(flat.schema.names, flat.columns, strict=True)
        types = {name: column.type for name, column in columns.items()}
        table = cls(len(rows), columns, lambda name: columns[name].combine_chunks(), types)
        table.arrow = rows
        return table

    def add_constants(self, constants: Mapping[str, Any]) -> None:
        for name, value in constants.items():
            if name.lower() not in self._spellings:
                self._spellings[name.lower()] = [name]
                self._columns[name] = Column(name, [value] * self.size)

    def columns(self, paths: Iterable[str]) -> Iterator[Column]:
        """Give each column that is at one of these paths, under its own name."""
        for path in dict.fromkeys(map(str.lower, paths)):
            if path in self._spellings:
                yield from map(self._column, self._spellings[path])
                continue
            for outer in filter(self._spellings.__contains__, _beginnings(path)):
                for inner in self._inside(outer).columns([path[len(outer) + 1 :]]):
                    column = copy(inner)
                    column.name = f"{self._spellings[outer][0]}.{inner.name}"
                    yield column

    def has(self, path: str) -> bool:
        return path.lower() in self._spellings or any(self.columns([path]))

    def values(self, *paths: str) -> list[Any] | None:
        """Give for each row the first value that it has in these columns, or None if there is no such column."""
        values = None
        for column in self.columns(paths):
            if values is None:
                values = column.values
            else:
                values = [new if old is None else old for old, new in zip(values, column.values, strict=True)]
        return values

    def paths(self, depth: int = 4) -> Iterator[str]:
        """Name every column that holds plain values."""
        for key, (name, *_) in sorted(self._spellings.items()):
            inner = list(self._inside(key).paths(depth - 1)) if depth else []
            if not (inner or self._is_flattened(key)):
                yield name
            yield from (f"{name}.{path}" for path in inner if f"{name}.{path}".lower() not in self._spellings)

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(name, self._read(name))
        return self._columns[name]

    def _inside(self, key: str) -> Table:
        """Give the nested values of a column as a table of their own."""
        if key not in self._nested:
            values = [] if self._is_flattened(key) else self.values(key) or []
            self._nested[key] = Table.of_rows(list(map(_as_object, values)))
        return self._nested[key]

    def _is_flattened(self, key: str) -> bool:
        """Whether a column is a struct, whose fields are columns already."""
        return all(pa.types.is_struct(self.types.get(name, pa.null())) for name in self._spellings[key])


def is_needed(column: str, paths: Sequence[str]) -> bool:
    """Whether a column is at one of these paths, may hold one, or lies inside one and is no image's bytes."""
    column = column.lower()
    wanted = set(map(str.lower, paths))
    is_inside = not wanted.isdisjoint(_beginnings(column)) and not column.endswith(".bytes")
    return is_inside or any(column in (path, *_beginnings(path)) for path in wanted)


@cache
def _beginnings(path: str) -> list[str]:
    """Give the paths that enclose this one: `a` and `a.b` for `a.b.c`."""
    return [path[:n] for n, character in enumerate(path) if character == "."]


def _decoded(array: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(array.type):
        return array
    if array.type.value_type == pa.string_view():  # Arrow cannot decode the categories of Polars as they are.
        array = array.cast(pa.dictionary(pa.int64(), pa.large_string()))
    return array.dictionary_decode()


def in_milliseconds(array: pa.Array) -> pa.Array | None:
    """Give an array of times or dates as milliseconds since 1970, or None for any other array."""
    if not (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)):
        return None
    return array.cast(pa.timestamp("ms", getattr(array.type, "tz", None)), safe=False).cast(pa.int64())


def _python_values(array: pa.Array) -> list[Any]:
    """Convert an array to a list. Times become numbers, as a `datetime` holds no nanoseconds and no year before 1."""
    times = in_milliseconds(array)
    if times is not None:
        return times.to_pylist()
    try:
        kind = _readable(array.type, texts_as_bytes=False)
        # Even a cast to its own type spoils a list of structs that have a field without any value.
        return (array if kind == array.type else array.cast(kind)).to_pylist()
    except UnicodeDecodeError:
        return array.cast(_readable(array.type, texts_as_bytes=True)).to_pylist()


def _readable(kind: pa.DataType, texts_as_bytes: bool) -> pa.DataType:
    """Give the same type with numbers for its times, however deep they lie."""
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if texts_as_bytes and kind in _TEXT_TYPES:
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_readable(field.type, texts_as_bytes)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        inner = _readable(kind.value_type, texts_as_bytes)
        return kind if inner == kind.value_type else pa.large_list(inner)
    if pa.types.is_map(kind):
        return pa.map_(kind.key_type, _readable(kind.item_type, texts_as_bytes))
    return kind


def _as_object(value: Any) -> dict[str, Any]:
    """Read a nested value as a dict. A plain value gives an empty one."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    if isinstance(value, list) and value and isinstance(value[0], tuple):  # Arrow gives a map as pairs.
        return dict(value)
    if isinstance(value, list):  # A list of objects reads as an object of lists.
        objects = [item for item in value if isinstance(item, dict)]
        return {key: [item.get(key) for item in objects] for key in set().union(*objects)}
    return value if isinstance(value, dict) else {}
