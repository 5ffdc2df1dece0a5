"""JournalList's trust.txt, in which `datatrainingallowed=no` speaks for a whole site."""

from collections.abc import Iterator

from warcfilter.model import Statement
from warcfilter.signals.convention import Convention, SiteContext

SIGNAL = "trust-txt"
PATHS = ("/.well-known/trust.txt", "/trust.txt")


def read_site(site: SiteContext) -> Iterator[Statement]:
    for file in (file for path in PATHS for file in site.files.get(path, ())):
        for field in file.content.fields:
            if field.key == "datatrainingallowed" and field.value.lower() in ("no", "n", "false", "0"):
                is_exact = field.line.replace(" ", "").lower().startswith("datatrainingallowed=no")
                basis = file.basis if is_exact else "malformed"
                evidence = file.evidence("trust.txt", field.line, field.number)
                yield Statement(SIGNAL, "training", basis=basis, from_site=True, evidence=evidence)
                break


CONVENTION = Convention(
    title="trust.txt", signals=(SIGNAL,), site_paths=PATHS, site_syntax=("trust", "blank"), read_site=read_site
)
