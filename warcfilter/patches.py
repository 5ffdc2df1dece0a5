"""Every place where we reach into the internals of another library, each with its reason.

`pyproject.toml` bounds the version of each library that is named here. Check these before raising a bound.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any


@contextmanager
def ray_without_usage_reports() -> Iterator[None]:
    """Start Ray on this machine without the process that asks the cloud metadata addresses where it runs.

    A head node starts it even with the dashboard and usage statistics off, and no option stops that. We promise
    no network that the user did not name.
    """
    from unittest.mock import patch

    with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"), patch("ray._private.node.Node.start_api_server"):
        yield


@contextmanager
def _module_replaced(name: str, stand_in: ModuleType) -> Iterator[None]:
    original = sys.modules.get(name)
    sys.modules[name] = stand_in
    try:
        yield
    finally:
        del sys.modules[name]
        if original:
            sys.modules[name] = original


_UNUSED_BY_ARROW = ("pandas", "pyarrow._s3fs", "pyarrow._gcsfs", "pyarrow._azurefs", "pyarrow._hdfs")


class _Hiding:
    def find_spec(self, name: str, *_context: object) -> None:
        if name in _UNUSED_BY_ARROW:
            raise ModuleNotFoundError(name)


def import_pyarrow_leanly() -> None:
    """pyarrow loads pandas when it makes its first array, and its own cloud clients with Parquet, if they are there.

    We use neither, and they take 0.2 s and 60 MB.
    """
    sys.meta_path.insert(0, _Hiding())
    try:
        import pyarrow.fs

        pyarrow.array([])
    finally:
        del sys.meta_path[0]


@contextmanager
def starting_a_worker() -> Iterator[None]:
    """Keep `multiprocessing` from running the caller's script again, and from fixing the caller's start method."""
    import multiprocessing

    method = multiprocessing.get_start_method(allow_none=True)
    try:
        with _module_replaced("__main__", ModuleType("__main__")):
            yield
    finally:
        multiprocessing.set_start_method(method, force=True)


def abandon_parquet_writer(writer: Any) -> None:
    """A pyarrow writer whose file has failed would try again, loudly, when it is collected."""
    with suppress(OSError, ValueError):
        writer.close()
    writer.is_open = False


def abandon_upload(file: Any) -> None:
    """A discarded fsspec file would upload the rest of its buffer when it is collected."""
    with suppress(Exception):
        file.discard()
        file.closed = True


def inflate_with_isal(records: Any) -> None:
    """warcio has no option for its gzip decoder, and ISA-L's is over twice as fast as zlib's."""
    from isal import isal_zlib

    records.reader.DECOMPRESSORS = {"gzip": partial(isal_zlib.decompressobj, 31)}


def sort_in_small_steps(database: Any) -> None:
    """DuckDB merges 122,880 sorted rows at a time, and runs out of memory if they are wide, as rows with evidence are.

    No setting changes that number, but this pragma, which is meant for its own tests, makes it 2,048. A release
    without the pragma still sorts, in more memory.
    """
    import duckdb

    with suppress(duckdb.CatalogException):
        database.execute("PRAGMA verify_parallelism")


@contextmanager
def sorting_in(database: Any, folder: Path) -> Iterator[None]:
    """SQLite sorts in the system's temporary folder, which is seldom large enough for a crawl's site files.

    Only this pragma names another, and it holds for the whole process.
    """
    quoted = str(folder).replace("'", "''")
    database.execute(f"PRAGMA temp_store_directory = '{quoted}'")
    try:
        yield
    finally:
        database.execute("PRAGMA temp_store_directory = ''")
