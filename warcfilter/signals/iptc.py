"""The IPTC and PLUS `DataMining` property, in the XMP of images and PDFs."""

from collections.abc import Iterator

from warcfilter.model import Statement, quote
from warcfilter.signals.convention import Convention, Page

SIGNAL = "iptc"
_NAMESPACE = "http://ns.useplus.org/ldf/xmp/1.0/"
_VOCABULARY = "http://ns.useplus.org/ldf/vocab/"
_PROHIBITED = "DMI-PROHIBITED"


def read_page(page: Page) -> Iterator[Statement]:
    for value in page.xmp_values(_NAMESPACE, "DataMining"):
        if value.rpartition("/")[2].upper().startswith(_PROHIBITED):
            is_exact = value.startswith(_VOCABULARY + _PROHIBITED)
            evidence = quote("XMP", f"DataMining: {value}")
            yield Statement(SIGNAL, "training", basis="stated" if is_exact else "malformed", evidence=evidence)


CONVENTION = Convention(title="IPTC data mining", signals=(SIGNAL,), xmp_namespaces=(_NAMESPACE,), read_page=read_page)
