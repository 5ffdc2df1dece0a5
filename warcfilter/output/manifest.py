"""Records what `apply` meant to do with each file of its input folders, so that `verify` can hold it to that.

It knows the files only by their names.
"""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from warcfilter.errors import WarcfilterError
from warcfilter.index.layout import Layout
from warcfilter.output.folder import Output
from warcfilter.storage.locations import name_key

_FOLDER = "manifests"


class Manifest(Struct):
    """The files of one run's input folders: those to be cleaned, those left out, and those copied."""

    data: list[str]
    left_out: list[str]
    copied: dict[str, str] = {}
    """The checksum of each card, licence or the like, as it was written."""


def write_manifest(output: Output, inputs: Sequence[str], manifest: Manifest) -> None:
    """Write the manifest of some input folders.

    A later run on the same inputs replaces it, since a file that failed may have been converted by then.
    """
    name = name_key(" ".join(sorted(inputs)))
    output.folder.write(f"{_FOLDER}/{name}.json", msgspec.json.encode(manifest), output.owner)


def read_manifests(layout: Layout) -> Iterator[Manifest]:
    for name in layout.folder.names(_FOLDER):
        path = f"{_FOLDER}/{name}"
        try:
            yield msgspec.json.decode(layout.folder.read(path), type=Manifest)
        except msgspec.DecodeError:
            raise WarcfilterError(f"{layout.folder}/{path} is damaged; delete it, and run `apply` again") from None
