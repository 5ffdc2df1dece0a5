"""Ties the files of an output folder to its evidence, by checksums that standard tools print too. Writes nothing."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh3_128_hexdigest

from warcfilter.errors import WarcfilterError
from warcfilter.index.layout import Layout
from warcfilter.index.receipts import Receipt
from warcfilter.output.manifest import read_manifests
from warcfilter.storage.streams import Progress, Stream

_MOST_BYTES_COMPARED = 1 << 30
"""A question must not take as long as `verify`. Beyond this, files are compared only by their sizes."""


class ReleasedFile(NamedTuple):
    name: str
    checksum: str
    size: int


class Listing(NamedTuple):
    """The files that were written, in the order of their names."""

    files: list[ReleasedFile]
    is_sha256: bool
    """Otherwise the checksums are XXH128."""

    @property
    def joint_checksum(self) -> str:
        """The checksum of the lines which `sha256sum` or `xxhsum -H2` prints for these files."""
        lines = "".join(f"{file.checksum}  {file.name}\n" for file in self.files).encode(errors="surrogateescape")
        return hashlib.sha256(lines).hexdigest() if self.is_sha256 else xxh3_128_hexdigest(lines)


def listing_of_files(paths: dict[str, str]) -> Listing:
    """List local files that have no evidence, by reading them. `paths` gives the path for each name."""
    files = []
    for name, path in sorted(paths.items()):
        with open(path, "rb") as file:
            files.append(ReleasedFile(name, hashlib.file_digest(file, "sha256").hexdigest(), file.tell()))
    return Listing(files, is_sha256=True)


def listing_of(layouts: list[Layout]) -> Listing:
    """List the files that some output folders' receipts describe, with their checksums.

    A file whose receipt has no SHA-256 is read for it. If that file is gone, or is `filter`'s, all get their XXH128.
    """
    written = [(layout, receipt) for layout in layouts for receipt in _receipts_of_files(layout)]
    is_sha256 = all(
        receipt.output_sha256 or (layout.is_applied and layout.data.exists(receipt.name)) for layout, receipt in written
    )
    files = []
    for layout, receipt in written:
        assert receipt.output is not None
        checksum = receipt.output.xxh128
        if is_sha256:
            checksum = receipt.output_sha256 or checked_sha256(layout, receipt)
        files.append(ReleasedFile(receipt.name, checksum, receipt.output.size))
    return Listing(sorted(files), is_sha256)


def checked_sha256(layout: Layout, receipt: Receipt, progress: Progress | None = None) -> str:
    """Read a file that was written, and raise an error unless it still is what its receipt says.

    The result is the file's SHA-256 only in a folder of `apply`, since `filter`'s files are not hashed so.
    """
    sha256 = hashlib.sha256()
    with layout.data.open(layout.files + receipt.name) as file:
        stream = Stream(file.read, progress)
        while layout.is_applied and (data := stream.read(1 << 20)):
            sha256.update(data)
        content = stream.content()
    if content != receipt.output or receipt.output_sha256 not in ("", sha256.hexdigest()):
        raise WarcfilterError("its size or checksum is not the receipt's")
    return sha256.hexdigest()


def lost_receipts(layout: Layout, receipts: list[Receipt]) -> list[str]:
    """Name the files that `apply` meant to clean, and of which the evidence tells nothing."""
    meant = {name for manifest in read_manifests(layout) for name in manifest.data}
    return sorted(meant.difference(receipt.name for receipt in receipts))


def changed_files(layout: Layout) -> Iterator[str]:
    """Name the files of a release that are missing, or are not those of its evidence, as far as a quick look shows."""
    sizes = layout.data.sizes("")
    receipts = [location.read() for location in layout.receipts()]
    yield from (receipt.name for receipt in receipts if receipt.is_left_out and receipt.name in sizes)
    bytes_left = _MOST_BYTES_COMPARED
    for receipt in sorted(receipts, key=lambda receipt: sizes.get(receipt.name, 0)):
        if receipt.output is None:
            continue
        bytes_left -= receipt.output.size
        if sizes.get(receipt.name) != receipt.output.size or (bytes_left > 0 and not _is_intact(layout, receipt)):
            yield receipt.name


def _is_intact(layout: Layout, receipt: Receipt) -> bool:
    try:
        return bool(checked_sha256(layout, receipt))
    except WarcfilterError:
        return False


def _receipts_of_files(layout: Layout) -> Iterator[Receipt]:
    receipts = (location.read() for location in layout.receipts())
    return (receipt for receipt in receipts if receipt.output)
