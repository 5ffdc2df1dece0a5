"""The assertions of a C2PA manifest store, which is a tree of JUMBF boxes (C2PA 2.2, section 11).

Signatures are not checked, since a refusal counts whoever signed it, and nothing is ever fetched.
"""

import json
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import stringzilla

_STORE = b"jumdc2pa\x00\x11\x00\x10"
_MANIFESTS = (b"c2ma", b"c2md", b"c2um", b"c2cm")
_MAX_BOXES = 10_000
_MAX_MANIFEST_SIZE = 16 << 20
_MAX_ASSERTION_SIZE = 1 << 16


class BrokenManifestError(Exception):
    """The manifest store is cut short or damaged."""


class _Superbox(NamedTuple):
    kind: bytes
    label: str
    boxes: list[tuple[bytes, memoryview]]


def find_store(data: bytes) -> memoryview | None:
    """Give the data from the manifest store's header on. An edited file may have several; the last is current."""
    start = stringzilla.rfind(data, _STORE) - 12  # The store's own header, and the size of its description.
    return memoryview(data)[start:] if start >= 0 else None


def active_assertions(store: memoryview, labels: tuple[str, ...]) -> Iterator[tuple[str, object]]:
    """The assertions with these labels in the active manifest, which is the store's last."""
    _, store_content = next(_boxes(store))
    manifests = [box for box in _superboxes(_superbox(store_content)) if box.kind in _MANIFESTS]
    if not manifests:
        return
    for part in _superboxes(_inflated(manifests[-1])):
        assertions = (box for box in _superboxes(part) if box.label.startswith(labels))
        for assertion in islice(assertions, 16):
            for kind, content in assertion.boxes[:2]:
                if kind in (b"cbor", b"json"):
                    yield assertion.label, _decoded(kind, bytes(content[:_MAX_ASSERTION_SIZE]))


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the kind and content of each box in a run of boxes."""
    for _ in range(_MAX_BOXES):
        if len(data) < 8:
            return
        size = int.from_bytes(data[:4]) or len(data)  # A size of 0 means all the rest.
        start = 8
        if size == 1:  # The real size follows, in 64 bits.
            size = int.from_bytes(data[8:16])
            start = 16
        if not start <= size <= len(data):
            break
        yield bytes(data[4:8]), data[start:size]
        data = data[size:]
    raise BrokenManifestError


def _superbox(content: memoryview) -> _Superbox:
    boxes = list(_boxes(content))
    description = bytes(boxes[0][1][:300]) if boxes else b""  # A UUID, flags and a label.
    label = description[17:].partition(b"\0")[0].decode(errors="replace")
    return _Superbox(description[:4], label, boxes[1:])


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


def _decoded(kind: bytes, content: bytes) -> object:
    import cbor2

    try:
        return cbor2.loads(content) if kind == b"cbor" else json.loads(content)
    except cbor2.CBORError, ValueError, RecursionError:
        raise BrokenManifestError from None
