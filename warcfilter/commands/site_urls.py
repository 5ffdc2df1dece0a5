"""The URLs that someone must fetch for a site store to cover an index or a dataset.

Knows sites and what a store lacks for them. It fetches nothing.
"""

from collections.abc import Iterable, Iterator

from warcfilter.datasets.keys import Columns
from warcfilter.errors import UsageError
from warcfilter.gathering.origins import Site, sites_of
from warcfilter.rules.loading import open_store
from warcfilter.signals import SITE_PATHS
from warcfilter.sites.wanted import WantedFiles
from warcfilter.storage.locations import Location, Locations, as_list
from warcfilter.urls import Url, parse_typed_url


def site_urls(
    index: Locations,
    *,
    sites: Location | None = None,
    only: Iterable[str] = (),
    top: int | None = None,
    older_than: float | None = None,
    url_column: str | Iterable[str] | None = None,
) -> Iterator[str]:
    """The URL of each site file of each origin in an index, a dataset or a list, and of each linked licence, once.

    `only` names kinds of file, such as `robots.txt`, and `top` is a number of hosts, those with most pages first.
    With `sites`, it leaves out what that store has, unless that is more than `older_than` days old.
    """
    if older_than is not None and sites is None:
        raise UsageError("--older-than needs the store whose files it is about; give it with --sites")
    wanted = WantedFiles(only, older_than)
    if sites is not None:
        wanted = wanted.beyond(open_store(sites))
    return _once_each(sites_of(index, top, Columns(urls=tuple(as_list(url_column))), {}, largest_first=False), wanted)


def _once_each(sites: Iterable[Site], wanted: WantedFiles) -> Iterator[str]:
    licences = set[Url]()
    for site in sites:
        for url in wanted.missing(parse_typed_url(site.address)[0]):
            if url.path in SITE_PATHS:
                yield str(url)
            else:
                licences.add(url)
    yield from sorted(map(str, licences))
