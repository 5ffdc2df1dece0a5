"""Opens index parts, and turns every way that can fail into an error that names the part."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter.errors import WarcfilterError, describe
from warcfilter.index.layout import SORTED_PREFIX
from warcfilter.index.schema import FOOTER_KEY
from warcfilter.receipts import Footer, ReceiptName
from warcfilter.storage.folder import Folder

AnyFooter = TypeVar("AnyFooter", bound=Footer)


class Part(NamedTuple):
    folder: Folder
    name: str

    @property
    def filename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def is_sorted(self) -> bool:
        return self.filename.startswith(SORTED_PREFIX) and ReceiptName.parse(self.filename) is None

    @contextmanager
    def open(self, dictionaries: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """Read it with `use_threads=False`: an Arrow thread that still holds Python's bytes at exit aborts it."""
        try:
            with self.folder.open(self.name) as file:
                part = pq.ParquetFile(
                    file,
                    read_dictionary=dictionaries or None,
                    page_checksum_verification=True,
                    pre_buffer=not self.folder.is_local,
                )
                Footer.decode(_footer(part))
                yield part
        except (OSError, pa.ArrowException, WarcfilterError) as error:
            raise WarcfilterError(f"cannot read the index part {self.folder}/{self.name}: {describe(error)}") from None

    def footer(self, kind: type[AnyFooter]) -> AnyFooter:
        with self.open() as part:
            return kind.decode(_footer(part))


def _footer(part: pq.ParquetFile) -> bytes:
    if footer := (part.metadata.metadata or {}).get(FOOTER_KEY):
        return footer
    raise WarcfilterError("warcfilter did not write it")
