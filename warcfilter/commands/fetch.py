"""Fetching today's site files for the hosts of a dataset.

Knows the options and their limits. `gathering/` lists the sites and runs the fetch, and `fetch/` makes the requests.
"""

import re
from collections.abc import Iterable
from itertools import chain, islice

from warcfilter.datasets.keys import Columns
from warcfilter.errors import UsageError, notify
from warcfilter.fetch.addresses import literal_address
from warcfilter.fetch.client import ClientSettings, proxies
from warcfilter.fetch.summary import FetchSummary
from warcfilter.gathering.fetching import fetch_into
from warcfilter.gathering.origins import sites_of
from warcfilter.rules.loading import local_store
from warcfilter.sites.wanted import WantedFiles
from warcfilter.storage.locations import Location, Locations, as_list
from warcfilter.work.inputs import Work, shard_of

_BEHIND_A_PROXY = (
    "A proxy looks up the names, so we cannot check where they lead, nor tell which sites share an address. "
    "Make sure that the proxy cannot reach your own network."
)


def fetch_sites(
    inputs: Locations,
    store: Location,
    *,
    contact: str | None = None,
    only: Iterable[str] = (),
    top: int | None = None,
    older_than: float | None = None,
    url_column: str | Iterable[str] | None = None,
    allow_private: bool = False,
    connections: int | None = None,
    timeout: float = 20,
    resolver: str | None = None,
    jobs: int | None = None,
    shard: tuple[int, int] | None = None,
    ray: str | bool | None = None,
    progress: bool = False,
) -> FetchSummary:
    """Ask the hosts of a dataset, an index or a list for their site files, and add the replies to a store.

    It leaves out the answers that the store has from the last day, or from the last `older_than` days. It raises
    `FetchFailedError` if no site can be reached, or if too many of those that answered last time no longer do.
    """
    if contact is not None and not re.fullmatch(r"[!-'*-~]{3,200}", contact):
        raise UsageError("--contact must be a URL or an email address")
    if (connections is not None and connections < 1) or not 0 < timeout < 86400:
        raise UsageError("the connections and the timeout must be more than 0, and the timeout less than a day")
    if resolver is not None and not _is_socket_address(resolver):
        raise UsageError("--resolver takes an IP address, such as 127.0.0.1 or 127.0.0.1:5353")
    folder = local_store(store)
    work = Work(jobs=jobs, shard=shard, ray=ray, progress=progress)
    shard_of(work)
    wanted = WantedFiles(only, 1 if older_than is None else older_than)
    columns = Columns(urls=tuple(as_list(url_column)))
    # Each shard must see all the sites, since it takes its share of those and not of the files.
    sites = sites_of(inputs, top, columns, Work(jobs=jobs, ray=ray, progress=progress), largest_first=True)
    first = list(islice(sites, 1))
    if not first:
        raise UsageError("the inputs hold no http or https URL")
    if proxies():
        notify(_BEHIND_A_PROXY)
    if not contact:
        notify("Give --contact with a URL or an email address, so that publishers can reach you.")
    client = ClientSettings(contact, allow_private, timeout, resolver)
    return fetch_into(folder, chain(first, sites), wanted, client, connections, work)


def _is_socket_address(text: str) -> bool:
    host, _, port = text.rpartition(":")
    return bool(literal_address(text) or (port.isdecimal() and literal_address(host))) and "localhost" not in text
