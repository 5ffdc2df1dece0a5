"""Which site files are wanted, and which of them a store lacks. `sites urls` lists them, `sites fetch` gets them."""

import time
from collections.abc import Iterable

from warcfilter.errors import UsageError
from warcfilter.signals import SITE_PATHS, rsl
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.sites.history import NEWEST
from warcfilter.sites.store import SiteStore
from warcfilter.storage.locations import as_list
from warcfilter.urls import Url, is_web_address, parse_url, resolve

LICENCES = "licences"


class Wishes:
    def __init__(
        self, only: Iterable[str], older_than: float | None, store: SiteStore | None, tried_since: float = NEWEST
    ) -> None:
        """What was asked for since `tried_since` is not wanted again, even if that failed."""
        kinds = {path.rpartition("/")[2] for path in SITE_PATHS} | {LICENCES}
        self.kinds = {name.strip().lower().rpartition("/")[2] for name in as_list(only)} or kinds
        if unknown := self.kinds - kinds:
            raise UsageError(f"unknown kind of site file {min(unknown)!r}; the kinds are {', '.join(sorted(kinds))}")
        self.store, self._tried_since = store, tried_since
        self._paths = [path for path in SITE_PATHS if path.rpartition("/")[2] in self.kinds]
        self._oldest = -1 if older_than is None else min(time.time() - older_than * 86400, tried_since - 1)

    def missing(self, site: Url) -> list[Url]:
        """Of an origin's files, and the licences that its stored robots.txt names. A URL with a path is a licence."""
        if site.path != "/":
            return [site] if self.wants_licence(str(site)) else []
        urls = [site.origin + path for path in self._paths]
        if self.store:
            if self.store.last_tried(site.origin + ROBOTS_TXT) >= self._tried_since and not self._has_answered(site):
                return []
            for file in self.store.fetch(site.origin + ROBOTS_TXT, NEWEST) if LICENCES in self.kinds else ():
                rules = filter(None, (file.content.robots, file.content.mended_robots))
                urls += (resolve(file.url, link) for robots in rules for link, _ in rsl.licences_in(robots))
        return list(filter(is_web_address, map(parse_url, filter(self._lacks, dict.fromkeys(urls)))))

    def wants_licence(self, url: str) -> bool:
        return LICENCES in self.kinds and self._lacks(url)

    def _has_answered(self, site: Url) -> bool:
        latest = self.store and self.store.latest_reply(site.origin + ROBOTS_TXT)
        return bool(latest and latest.status in (200, 404, 410) and latest.time >= self._tried_since)

    def _lacks(self, url: str) -> bool:
        if not self.store:
            return True
        is_at_hand = any(file.time > self._oldest for file in self.store.fetch(url, NEWEST))
        return not is_at_hand and self.store.last_tried(url) < self._tried_since
