"""What the formats of extracted text share: finding a document's id and URL, and counting verdicts."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from warcfilter.errors import WarcfilterError
from warcfilter.jobs.matching import UNMATCHED_KEPT, Matcher, Texts
from warcfilter.model import Verdict
from warcfilter.receipts import Counts

# As FineWeb, C4, Dolma, RedPajama, DCLM, datatrove and NeMo Curator name them. A plain `id` may be anything.
USUAL_IDS = ("warc_record_id", "warc_id", "record_id", "WARC-Record-ID", "metadata.WARC-Record-ID", "id", "ID")
USUAL_URLS = ("url", "URL", "metadata.url", "meta.url", "WARC-Target-URI", "metadata.WARC-Target-URI", "uri")
ANNOTATIONS = ("warcfilter_dropped", "warcfilter_reason", "warcfilter_signals")
MISSING: Any = object()


class Columns(NamedTuple):
    """Those that the user named. A dot leads into a nested value."""

    id: str | None = None
    url: str | None = None

    @property
    def ids(self) -> Sequence[str]:
        return [self.id] if self.id else USUAL_IDS

    @property
    def urls(self) -> Sequence[str]:
        return [self.url] if self.url else USUAL_URLS


def value_at(document: Any, path: str) -> Any:
    """`MISSING` if it has none. Some datasets keep their metadata as JSON text."""
    if isinstance(document, str) and document.startswith("{"):
        try:
            document = json.loads(document)
        except (ValueError, RecursionError):
            return MISSING
    if not isinstance(document, dict):
        return MISSING
    outer, dot, inner = path.partition(".")
    return value_at(document.get(outer), inner) if dot and path not in document else document.get(path, MISSING)


def first_text(values: Iterable[Any]) -> Any:
    """The first that is text; else None if any is there at all; else `MISSING`."""
    found = MISSING
    for value in values:
        if isinstance(value, str) and value:
            return value.strip()
        if isinstance(value, bytes | UUID) and value:
            return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        found = found if value is MISSING else None
    return found


def annotation(verdict: Verdict) -> tuple[object, ...]:
    """The values of `ANNOTATIONS`. A row that was never checked has none."""
    return (None, None, None) if verdict is UNMATCHED_KEPT else (verdict.dropped, verdict.reason, verdict.signals)


class Documents:
    """Judges one file's documents, batch by batch."""

    def __init__(self, matcher: Matcher, columns: Columns, annotate: bool) -> None:
        self._matcher = matcher
        self._example = ""
        self.columns = columns
        self.annotate = annotate
        self.counts = Counts()

    def missing_column(self, has_id: bool, has_url: bool) -> str | None:
        if self.columns.id and not has_id:
            return f"no column {self.columns.id!r}"
        if self.columns.url and not has_url:
            return f"no column {self.columns.url!r}"
        if not has_url and self._matcher.needs_url:
            return "no URL column, which site files and deny lists need; name it with --url-column"
        return None if has_id or has_url else "no id or URL column; name one with --id-column or --url-column"

    def judge(self, ids: Texts, urls: Texts, place: Callable[[int], str]) -> list[Verdict]:
        """`place` says where in the file the document at a position is."""
        verdicts, unknown, by_url = self._matcher.verdicts(ids, urls)
        if unknown and not self._example:
            first = unknown[0]
            self._example = f"{place(first)} (id {str(ids[first])[:200]}, URL {str(urls[first])[:200]})"
        self.counts.unmatched += len(unknown)
        self.counts.matched_by_url += by_url
        distinct = dict(zip(map(id, verdicts), verdicts, strict=True))
        for identity, times in Counter(map(id, verdicts)).items():
            self.counts.count(distinct[identity], times)
        return verdicts

    def refuse_second_annotation(self) -> None:
        """New values could erase a refusal that these rules know nothing of."""
        if self.annotate:
            raise WarcfilterError("it is annotated already; annotate the original, with all the rules at once")

    def refuse_unmatched(self) -> None:
        if self.counts.unmatched and self._matcher.unmatched == "fail":
            raise WarcfilterError(
                f"{self.counts.unmatched:,} of {self.counts.captures:,} rows match no capture, so they were never "
                f"checked, such as {self._example}; scan their WARC files too, or use --unmatched keep|drop"
            )
