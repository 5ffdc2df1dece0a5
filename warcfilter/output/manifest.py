"""What `apply` meant to do with each file of the folders that it was given, so that `verify` can hold it to that."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from warcfilter.errors import WarcfilterError
from warcfilter.index.layout import Layout
from warcfilter.output.folder import Output
from warcfilter.storage.locations import name_key

_FOLDER = "manifests"


class Manifest(Struct):
    data: list[str]
    left_out: list[str]
    copied: dict[str, str] = {}
    """The checksum of each card, licence or the like, as it was written."""


def write_manifest(output: Output, inputs: Sequence[str], manifest: Manifest) -> None:
    """A later run on the same inputs replaces it, since a file that failed may have been converted by then."""
    name = name_key(" ".join(sorted(inputs)))
    output.folder.write(f"{_FOLDER}/{name}.json", msgspec.json.encode(manifest), output.owner)


def read_manifests(layout: Layout) -> Iterator[Manifest]:
    for name in layout.folder.names(_FOLDER):
        path = f"{_FOLDER}/{name}"
        try:
            yield msgspec.json.decode(layout.folder.read(path), type=Manifest)
        except msgspec.DecodeError:
            raise WarcfilterError(f"{layout.folder}/{path} is damaged; delete it, and run `apply` again") from None
