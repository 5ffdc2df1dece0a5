"""Opens a store that is given by its URL. SQLite needs a disk, so each machine copies it once to its cache.

Knows which files make up a store, and nothing of what is in them.
"""

import shutil
from contextlib import closing, suppress
from pathlib import Path

from warcfilter.errors import MissingFileError, UsageError, redact
from warcfilter.sites.format import DATABASE, FETCH_STARTED, FETCHED, open_finished
from warcfilter.sites.store import SiteStore, described_table
from warcfilter.storage.locations import Source, is_http
from warcfilter.storage.opening import open_folder, open_source, remote_version, with_version
from warcfilter.storage.scratch import Cache


class _CopiedStore(SiteStore):
    def __init__(self, url: str, version: str, expected: str | None = None) -> None:
        """Workers are told the `version`, so only the process that was given the URL has to ask for it."""
        self._url = url
        self._version = version
        name = f"{redact(url)} {version}"
        folder = Cache().built(name, lambda copy: _download(url, Path(copy)), redact(url))
        super().__init__(Path(folder), expected)

    def __reduce__(self) -> tuple[object, ...]:
        return _CopiedStore, (self._url, self._version, self.facts.digest)


def open_remote_store(url: str) -> SiteStore:
    url = url.rstrip("/")
    try:
        version = remote_version(f"{url}/{DATABASE}")
    except MissingFileError, FileNotFoundError:
        raise UsageError(f"{redact(url)} is not a site store; upload the folder that `sites build` made") from None
    if _has_fetch_marker(url):
        raise UsageError(f"the site store {redact(url)} was uploaded during a fetch; finish that, and upload it again")
    return _CopiedStore(url, version)


def _has_fetch_marker(url: str) -> bool:
    if is_http(url):  # A web server need not list its files, so a shard's marker goes unseen.
        return with_version(Source("", f"{url}/{FETCH_STARTED}")).size is not None
    names = open_folder(url).names(FETCHED)
    return any(f"{FETCHED}/{name}".startswith(FETCH_STARTED) and "." not in name for name in names)


def _download(url: str, copy: Path) -> None:
    copy.mkdir(parents=True)
    _copy_file(url, DATABASE, copy)
    with closing(open_finished(copy)) as database:
        table = described_table(database)
    if table:
        with suppress(MissingFileError, FileNotFoundError):  # Without it, judging is only slower.
            _copy_file(url, table.name, copy)


def _copy_file(url: str, name: str, copy: Path) -> None:
    with open_source(Source(name, f"{url}/{name}")) as stream, (copy / Path(name).name).open("wb") as file:
        shutil.copyfileobj(stream, file, 1 << 20)
