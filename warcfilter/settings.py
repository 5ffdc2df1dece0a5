"""What a run was decided by, as its receipts record it."""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from xxhash import xxh3_64_hexdigest

from warcfilter.agents import CATALOGUE_DATE
from warcfilter.policy import Policy


class StoreFacts(msgspec.Struct, frozen=True):
    """What identifies and describes a site store."""

    digest: str
    captures: dict[str, int]
    """By kind of file."""
    first_capture: datetime | None
    last_capture: datetime | None


class Settings(msgspec.Struct, frozen=True):
    policy: Policy
    signals: tuple[str, ...]
    """Those that this version of the tool knows."""
    deny_list: str | None = None
    """A digest of its entries."""
    sites: StoreFacts | None = None
    agents_looked_up: tuple[str, ...] = ()
    agent_catalogue: str = CATALOGUE_DATE

    def fingerprint(self, *more: object) -> str:
        """Equal for runs whose outputs may share a folder."""
        parts = (self.policy, self.deny_list, self.sites and self.sites.digest, more)
        return xxh3_64_hexdigest(msgspec.json.encode(parts))[:10]


def distinct_settings(settings: Iterable[Settings]) -> list[Settings]:
    return list({(found.fingerprint(), found.signals): found for found in settings}.values())
