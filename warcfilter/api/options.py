"""The keyword options that several functions share."""

import os
from collections.abc import Iterable
from typing import TypedDict

Location = str | os.PathLike[str]
Locations = Location | Iterable[Location]


class Rules(TypedDict, total=False):
    """What decides."""

    policy: Location | None
    """A preset's name or a TOML file."""
    agents: Iterable[str]
    """Added to the policy's."""
    sites: Location | None
    deny: Location | None


class Work(TypedDict, total=False):
    """How to get through the files."""

    jobs: int | None
    paths: Location | None
    base: Location | None
    shard: tuple[int, int] | None
    ray: str | bool | None
    progress: bool


class Options(Rules, Work, total=False):
    pass


def as_list(locations: Locations) -> list[str]:
    return [os.fspath(item) for item in ([locations] if isinstance(locations, str | os.PathLike) else locations)]


def refuse_unknown(options: Iterable[str], known: type) -> None:
    """A misspelt `deny=` must not be passed over in silence."""
    if unknown := set(options) - known.__optional_keys__:  # type: ignore[attr-defined]
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
