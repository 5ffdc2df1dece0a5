"""A comment in robots.txt that reserves or forbids text and data mining, or AI training."""

from collections.abc import Iterator

from warcfilter.model import Statement
from warcfilter.signals.convention import ROBOTS_TXT, Convention, SiteContext

SIGNAL = "legal-notice"


def read_site(site: SiteContext) -> Iterator[Statement]:
    """Yield each file's notice as a malformed refusal, since the protocol ignores comments."""
    for file in site.files.get(ROBOTS_TXT, ()):
        if notice := file.content.notice:
            evidence = file.evidence("robots.txt", notice.sentence, notice.line)
            yield Statement(SIGNAL, "training", basis="malformed", from_site=True, evidence=evidence)


CONVENTION = Convention(
    title="Legal notices in robots.txt", signals=(SIGNAL,), site_paths=(ROBOTS_TXT,), read_site=read_site
)
