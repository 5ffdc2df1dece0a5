"""Reads WebDataset shards, and copies the kept samples byte for byte.

A shard is a tar file. Neighbouring members whose names agree up to the ending make a sample, which is one row.
Its JSON and URL members give the row's columns, and its pictures may carry statements of their own.
"""

import json
import posixpath
import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
from msgspec import Struct

from warcfilter.datasets.compressed import open_both
from warcfilter.datasets.documents import DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.datasets.pictures import statements_of_picture
from warcfilter.datasets.table import Table
from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.model import Statement
from warcfilter.storage.streams import Sink, Stream

_BLOCK = tarfile.BLOCKSIZE
_BATCH_BYTES = 8 << 20
_PAX_PATH = re.compile(rb"(?m)^\d+ path=(.*)$")
_BEFORE_A_MEMBER = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE)
_TEXTS = ("json", "txt", "text", "cls", "url", "npy", "npz")
_NO_SAMPLE = re.compile(r"^(?:\./)?__[^/]*__(?:/|$)|(?:^|/)(?:\._)?(?:LICEN[CS]E|README|NOTICE)\.(?:md|txt)$")
_JSON_WITH_A_URL = re.compile(rb'(?is)\s*\{.*?"\w*url"\s*:')
_PICTURE = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|GIF8|RIFF|....ftyp")


class _Sample(Struct):
    key: str | None
    """None for what belongs to no sample, such as a folder."""
    is_judged: bool = False
    """False if it holds only notes, such as a licence."""
    stored: list[bytes] = []
    row: dict[str, Any] = {}
    statements: list[Statement] = []


class WebDatasetReading(DocumentReading):
    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None, stack: ExitStack) -> None:
        super().__init__(options, sink)
        self._file, self._target = open_both(stream, sink, stack)
        self._offset = 0
        self._first_rows: list[dict[str, Any]] = []

    def tables(self) -> Iterator[tuple[Table, Any]]:
        samples: list[_Sample] = []
        key_hashes: set[int] = set()
        batch_start = 0
        for name, stored, content in self._members():
            folder, base = posixpath.split(name or "")
            stem, ending = _stem_and_ending(base.removeprefix("._"))  # macOS adds such a twin to each file.
            key = name and posixpath.join(folder, stem)
            is_plain = bool(ending) and not _NO_SAMPLE.search(name or "")
            if not samples or key != samples[-1].key:
                if key and hash(key) in key_hashes:
                    raise WarcfilterError(
                        f"the files of the sample {key!r} are not together; pack it with tar --sort=name"
                    )
                key_hashes.add(hash(key))
                if self._offset - batch_start > _BATCH_BYTES:
                    yield self._table(samples)
                    samples = []
                    batch_start = self._offset
                samples.append(_Sample(key))
            samples[-1].stored += stored
            if not key or base.startswith("._"):
                continue
            # Loaders pass over a member that is not plain. One that holds a picture or a row is judged all the same.
            is_a_row = not is_plain and bool(_JSON_WITH_A_URL.match(content))
            if is_plain or is_a_row or _PICTURE.match(content):
                samples[-1].is_judged = True
                self._read_member(samples[-1], "json" if is_a_row else ending.lower(), content)
        yield self._table(samples)

    def _table(self, samples: list[_Sample]) -> tuple[Table, Any]:
        rows = [sample.row for sample in samples if sample.is_judged]
        self._first_rows = self._first_rows or rows[:20]
        return Table.of_rows(rows), samples

    def _members(self) -> Iterator[tuple[str | None, list[bytes], memoryview]]:
        """Yield each member's name, stored bytes and content. What is no file, such as the archive's end, has no name.

        `tarfile`'s own reader would take a cut or a damaged header for the end.
        """
        stored: list[bytes] = []
        name = None  # A long name comes in a header of its own, before its member.
        while any(header := self._read(_BLOCK)):
            try:
                member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
            except tarfile.HeaderError as error:
                raise DamageError(self._offset - _BLOCK, f"a tar header is damaged ({error})") from None
            if not 0 <= member.size <= self.options.max_record_size:
                raise DamageError(self._offset, f"the member {member.name!r} is over the limit (see --max-record-size)")
            if member.islnk() or member.issym() or member.issparse():
                raise WarcfilterError(
                    f"its member {member.name!r} is a link, or sparse; pack it with tar -h --hard-dereference"
                )
            padding = -member.size % _BLOCK
            blocks = self._read(member.size + padding)
            stored += (header, blocks)
            if member.type == tarfile.GNUTYPE_LONGNAME:
                name = blocks.rstrip(b"\0").decode(errors="replace")
            elif member.type == tarfile.XHDTYPE and (path := _PAX_PATH.search(blocks)):
                name = path[1].decode(errors="replace")
            elif member.type not in _BEFORE_A_MEMBER:
                file_name = (name or member.name) if member.isfile() else None
                yield file_name, stored, memoryview(blocks)[: member.size]
                stored = []
                name = None
        rest = self._file.read(1 << 24)
        if rest.strip(b"\0") or self._file.read(1):
            raise DamageError(self._offset, "more follows the end of the archive; was it joined with cat?")
        yield None, [*stored, header, rest], memoryview(b"")

    def _read(self, size: int) -> bytes:
        data = self._file.read(size)
        if len(data) < size:
            raise DamageError(self._offset, "the tar file is cut short")
        self._offset += size
        return data

    def _read_member(self, sample: _Sample, ending: str, content: memoryview) -> None:
        if ending.endswith("json"):
            try:
                values = json.loads(bytes(content))
            except ValueError, RecursionError:
                raise WarcfilterError(f"its member {sample.key}.{ending} is not JSON") from None
            self._add_values(sample.row, values if isinstance(values, dict) else {})
        elif ending in ("url", "url.txt"):
            self._add_values(sample.row, {"url": bytes(content)})
        elif ending not in _TEXTS and self.options.read_statements:
            sample.statements += statements_of_picture(content, self.options.read_statements)

    def _add_values(self, row: dict[str, Any], values: dict[str, Any]) -> None:
        """Merge a member's fields into its sample's row. Of two values the first counts, but every URL is kept."""
        if not row:
            row.update(values)
            return
        for name, value in values.items():
            if row.get(name) is None:
                row[name] = value
            elif value != row[name] and self.options.columns.may_hold_urls(name):
                row[name] = [[row[name]], [value]]
            elif isinstance(value, dict) and isinstance(row[name], dict):
                self._add_values(row[name], value)

    def documents(self, table: Table, content: Any) -> DocumentBatch:
        places = [place for place, sample in enumerate(content) if sample.is_judged]
        pieces = []
        if self._target:
            pieces = [b"".join(sample.stored) for sample in content]
        batch = super().documents(table, (pieces, places))
        batch.add({row: content[place].statements for row, place in enumerate(places)})
        batch.columns["sample_key"] = pa.array([content[place].key for place in places], pa.string())
        return batch

    def write_kept(self, batch: DocumentBatch) -> None:
        if self._target:
            self._target.write(batch.kept_bytes())

    def sample(self) -> Table:
        return Table.of_rows(self._first_rows)


def _stem_and_ending(name: str) -> tuple[str, str]:
    """Split a file's name at its first dot, not counting dots at the start."""
    bare = name.lstrip(".")
    stem, _, ending = bare.partition(".")
    return name.removesuffix(bare) + stem, ending
