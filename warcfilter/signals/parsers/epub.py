"""The `<meta>` elements of an EPUB's package document."""

import io
import zipfile
from urllib.parse import unquote

from warcfilter.signals.parsers.text import ascii_compatible, to_text
from warcfilter.signals.parsers.xml import MAX_XML_SIZE, Xml, parse_xml, split_name


def epub_metas(data: bytes) -> tuple[list[tuple[str, str]], Xml | None]:
    """Give the name and value of each `<meta>`, and the package document if it can be found."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as book:
            container = _read_xml(book, "META-INF/container.xml").root.iter()
            path = next(element.attrib["full-path"] for element in container if element.tag.endswith("rootfile"))
            package = _read_xml(book, path if path in book.NameToInfo else unquote(path))
    except Exception:  # A damaged archive can make zipfile raise nearly anything.
        return [], None
    metas = [element for element in package.root.iter() if split_name(element.tag)[1] == "meta"]
    epub_2 = [(meta.attrib["name"], meta.get("content", "")) for meta in metas if "name" in meta.attrib]
    epub_3 = [(meta.attrib["property"], meta.text or "") for meta in metas if "property" in meta.attrib]
    return [(name.strip().lower(), value) for name, value in epub_2 + epub_3], package


def _read_xml(book: zipfile.ZipFile, name: str) -> Xml:
    if book.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("EPUB allows no other methods, and zipfile cannot bound them")
    with book.open(name) as file:
        return parse_xml(to_text(ascii_compatible(memoryview(file.read(MAX_XML_SIZE + 1)))))
