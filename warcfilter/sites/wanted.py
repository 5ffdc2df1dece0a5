"""Which site files are wanted, and which of them a store lacks. `sites urls` lists them, `sites fetch` gets them.

Knows the kinds of site file and a store's last answers. It makes no request.
"""

import time
from collections.abc import Iterable
from copy import copy

from warcfilter.errors import UsageError
from warcfilter.signals import SITE_PATHS, rsl
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.signals.parsers.site_file import SiteContent
from warcfilter.sites.history import NEWEST, Answer, SiteHistory
from warcfilter.sites.outcomes import ANSWERED, FINAL
from warcfilter.storage.locations import as_list
from warcfilter.urls import Url, is_web_address, parse_url, resolve

LICENCES = "licences"


def kind_of(path: str) -> str:
    """Give the name by which a user asks for the file at a path."""
    return path.rpartition("/")[2] if path in SITE_PATHS else LICENCES


class WantedFiles:
    """The site files to ask for. A file is lacking unless its last request got a final answer, not too long ago."""

    def __init__(self, only: Iterable[str], older_than: float | None) -> None:
        kinds = {*map(kind_of, SITE_PATHS), LICENCES}
        self._kinds = {name.strip().lower().rpartition("/")[2] for name in as_list(only)} or kinds
        if unknown := self._kinds - kinds:
            raise UsageError(f"unknown kind of site file {min(unknown)!r}; the kinds are {', '.join(sorted(kinds))}")
        self._paths = [path for path in SITE_PATHS if kind_of(path) in self._kinds]
        self._oldest = -1 if older_than is None else time.time() - older_than * 86400
        self.store: SiteHistory | None = None

    def beyond(self, store: SiteHistory) -> WantedFiles:
        """Want only what this store lacks."""
        wanted = copy(self)
        wanted.store = store
        return wanted

    def missing(self, site: Url) -> list[Url]:
        """List an origin's lacking files, and the licences that its stored robots.txt names.

        A URL with a path is itself a licence.
        """
        if site.path != "/":
            return [site] if LICENCES in self._kinds and self._lacks(site) else []
        urls = list(filter(self._lacks, (parse_url(site.origin + path) for path in self._paths)))
        if self.store and self.wants_licences:
            for file in self.store.fetch(site.origin + ROBOTS_TXT, NEWEST):
                urls += self.missing_licences(file.url, file.content)
        return list(dict.fromkeys(urls))

    @property
    def wants_licences(self) -> bool:
        return LICENCES in self._kinds

    @property
    def wants_more_than_robots_txt(self) -> bool:
        return self._kinds != {kind_of(ROBOTS_TXT)}

    def missing_licences(self, robots_txt: str, content: SiteContent) -> list[Url]:
        readings = filter(None, (content.robots, content.mended_robots))
        links = dict.fromkeys(link for robots in readings for link, _ in rsl.licences_in(robots))
        urls = filter(is_web_address, (parse_url(resolve(robots_txt, link)) for link in links))
        return list(filter(self._lacks, urls))

    def standing_answer(self, url: Url) -> Answer | None:
        """Give the stored answer that spares us asking for a URL, if there is one."""
        answer = self.store.last_answer(str(url)) if self.store else None
        enough = ANSWERED if url.path == ROBOTS_TXT else FINAL
        if answer and answer.outcome in enough and answer.as_of > self._oldest:
            return answer
        return None

    def was_silent_lately(self, url: Url) -> bool:
        store = self.store
        return store is not None and store.has_fallen_silent(url) and store.last_tried(str(url)) > self._oldest

    def _lacks(self, url: Url) -> bool:
        return self.standing_answer(url) is None
