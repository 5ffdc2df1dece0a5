"""The TDM Reservation Protocol (W3C community report, 2024)."""

from collections.abc import Iterator
from typing import NamedTuple

from warcfilter.model import Basis, Stance, Statement, quote
from warcfilter.signals.convention import Convention, Page

SIGNAL = "tdmrep"
_MAX_URL_LENGTH = 2048
_MALFORMED_RESERVATIONS = frozenset({"true", "yes", '"1"', "'1'"})


class _Carrier(NamedTuple):
    name: str
    reservations: list[str]
    policies: list[str]


def read_page(page: Page) -> Iterator[Statement]:
    # A proxy may join repeated header lines with commas.
    from_header = [value for line in page.headers.get("tdm-reservation", ()) for value in line.split(",")]
    strongest_first = [
        _Carrier("meta tag", page.metas("tdm-reservation"), page.metas("tdm-policy")),
        _Carrier("tdm-reservation header", from_header, page.headers.get("tdm-policy", [])),
    ]
    policies = (url.strip()[:_MAX_URL_LENGTH] for carrier in strongest_first for url in carrier.policies)
    policy = next(filter(None, policies), None)

    def statement(carrier: _Carrier, value: str, basis: Basis, stance: Stance = "refuses") -> Statement:
        evidence = quote(carrier.name, f"tdm-reservation: {value}", policy if stance == "refuses" else None)
        return Statement(SIGNAL, "training", basis=basis, stance=stance, evidence=evidence)

    for carrier in strongest_first:
        values = {value.strip().lower() for value in carrier.reservations}
        if "1" in values:
            yield statement(carrier, "1", "stated")
            return
        if malformed := values & _MALFORMED_RESERVATIONS:
            yield statement(carrier, min(malformed), "malformed")
        if "0" in values:
            yield statement(carrier, "0", "stated", "allows")
            return
    if policy:
        yield Statement(SIGNAL, "training", stance="points", link=policy)


CONVENTION = Convention(
    signals=(SIGNAL,),
    headers=("tdm-reservation", "tdm-policy"),
    meta_words=("tdm-",),
    read_page=read_page,
)
