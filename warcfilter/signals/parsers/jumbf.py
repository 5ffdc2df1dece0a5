"""The assertions of a C2PA manifest store, which is a tree of JUMBF boxes (C2PA 2.2, section 11).

Signatures are not checked, since a refusal counts whoever signed it, and nothing is ever fetched.
"""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import stringzilla

_STORE = b"jumdc2pa\x00\x11\x00\x10"
_MANIFESTS = (b"c2ma", b"c2md", b"c2um", b"c2cm")
_MAX_BOXES = 10_000
_MAX_MANIFEST_SIZE = 16 << 20
_MAX_ASSERTION_SIZE = 1 << 16


class BrokenManifestError(Exception):
    pass


class _Superbox(NamedTuple):
    kind: bytes
    label: str
    boxes: list[tuple[bytes, memoryview]]


def find_store(data: bytes) -> memoryview | None:
    """From the store's own header on. A file that was edited may have several; the last is current."""
    found = stringzilla.rfind(data, _STORE)
    return memoryview(data)[found - 12 :] if found >= 12 else None


def active_assertions(store: memoryview, labels: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """The assertions with these labels in the active manifest, which is the store's last."""
    manifests = [box for box in _superboxes(_superbox(next(_boxes(store))[1])) if box.kind in _MANIFESTS]
    for part in _superboxes(_inflated(manifests[-1])) if manifests else ():
        for assertion in islice((box for box in _superboxes(part) if box.label.startswith(labels)), 16):
            for kind, content in assertion.boxes[:2]:
                if kind in (b"cbor", b"json"):
                    yield assertion.label, _decoded(kind, bytes(content[:_MAX_ASSERTION_SIZE]))


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    for _ in range(_MAX_BOXES):
        if len(data) < 8:
            return
        size, start = int.from_bytes(data[:4]) or len(data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16]), 16
        if not start <= size <= len(data):
            break
        yield bytes(data[4:8]), data[start:size]
        data = data[size:]
    raise BrokenManifestError


def _superbox(content: memoryview) -> _Superbox:
    boxes = list(_boxes(content))
    description = bytes(boxes[0][1][:300]) if boxes else b""  # A UUID, flags and a label.
    return _Superbox(description[:4], description[17:].partition(b"\0")[0].decode(errors="replace"), boxes[1:])


def _superboxes(parent: _Superbox) -> Iterator[_Superbox]:
    return (_superbox(content) for kind, content in parent.boxes if kind == b"jumb")


def _inflated(manifest: _Superbox) -> _Superbox:
    import brotli

    for kind, content in manifest.boxes:
        if kind == b"brob":
            try:
                stored = content[4:] if content[:4] == b"jumb" else content
                box = memoryview(brotli.Decompressor().process(stored, output_buffer_limit=_MAX_MANIFEST_SIZE))
            except brotli.error:
                raise BrokenManifestError from None
            return _superbox(box[8:] if box[4:8] == b"jumb" else box)
    return manifest


def _decoded(kind: bytes, content: bytes) -> Any:
    import cbor2

    try:
        return cbor2.loads(content) if kind == b"cbor" else json.loads(content)
    except cbor2.CBORError, ValueError, RecursionError:
        raise BrokenManifestError from None
