"""The training and data mining assertion of C2PA content credentials."""

from collections.abc import Iterator, Mapping

from warcfilter.model import Statement, quote
from warcfilter.signals.convention import Convention, Page, unread_terms
from warcfilter.signals.parsers.jumbf import BrokenManifestError, active_assertions

SIGNAL = "c2pa"
_LABELS = ("cawg.training-mining", "c2pa.training-mining")
_TRAINING = ("data_mining", "ai_training", "ai_generative_training")
_REFUSALS = ("notAllowed", "constrained")


def read_page(page: Page) -> Iterator[Statement]:
    if page.media is None or page.media.c2pa_store is None:
        return
    try:
        for label, assertion in active_assertions(page.media.c2pa_store, _LABELS):
            if not isinstance(assertion, Mapping):
                continue
            entries = assertion.get("entries", assertion)
            if not isinstance(entries, Mapping):
                continue
            for name, entry in entries.items():
                if not isinstance(entry, Mapping):
                    continue
                use = entry.get("use")
                if isinstance(name, str) and name.rpartition(".")[2] in _TRAINING and use in _REFUSALS:
                    yield Statement(SIGNAL, "training", evidence=quote("C2PA manifest", f"{label}: {name} {use}"))
    except BrokenManifestError:
        yield unread_terms("C2PA manifest", "it is cut short or damaged")


CONVENTION = Convention(title="C2PA training and data mining", signals=(SIGNAL,), read_page=read_page)
