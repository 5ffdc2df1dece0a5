"""Tells what a store says of many origins at once, without matching any path. Few need a file to be unpacked."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.model import SILENT, Coverage, Findings
from warcfilter.signals import SITE_AGENTS, SITE_PATHS
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.signals.parsers.screen import STOPS_EVERY_PATH, Screen, join_screens, screen_of
from warcfilter.sites.format import Key, site_and_twin
from warcfilter.sites.store import SiteStore, coverage_of, is_answer
from warcfilter.urls import Url, parse_url
from warcfilter.version import REVISION

_MOST_REDIRECTS = 50
_REMEMBERED_SCREENS = 60_000
_Reply = tuple[str, int, int, int, int]
"""A row of the store's table `replies`."""


class Outline(Struct, gc=False):
    screen: Screen
    """That of all the origin's files together."""
    findings: Findings | None = None
    """Those of the paths which pass the screen, if they are known to be the same at all times."""
    changes: Sequence[int] = ()
    """The seconds at which other captures come into force."""
    file: str = ""
    """The URL of the origin's robots.txt, if the statements in its screen are all that the origin has ever said."""
    by_period: Any = None
    """The findings so far on the paths which pass, by the period between those changes."""

    def period(self, time: int | None) -> int:
        return bisect_right(self.changes, time // 1000) if time else -1

    def findings_of_file(self, period: int) -> Findings:
        """The screen's statements, with the capture that was in force. A page without a time gets the newest."""
        last = datetime.fromtimestamp(self.changes[-1], UTC)
        captured = datetime.fromtimestamp(self.changes[max(period - 1, 0)], UTC) if period >= 0 else last
        statements = [
            replace(each, evidence=replace(each.evidence, url=self.file, captured=captured, last_captured=last))  # type: ignore[type-var]
            for each in self.screen.statements or ()
        ]
        return Findings(tuple(statements), "found")


_UNCAPTURED, _ABSENT = Outline(Screen(), SILENT["uncaptured"]), Outline(Screen(), SILENT["absent"])


class Outliner:
    def __init__(self, sites: SiteStore, agents: frozenset[str]) -> None:
        self._sites, self._audible = sites, agents | SITE_AGENTS
        self._trusts_statements = agents == ALWAYS_LOOKED_UP and sites.facts.revision == REVISION
        self._of_body: dict[int, Outline] = {}
        self._coverages: dict[str, Coverage] = {"": "found"}

    def outlines(self, urls: Sequence[Url]) -> list[Outline]:
        """The outline of each URL's origin. Those without findings are the caller's own."""
        keys = [site_and_twin(url) if url.scheme in ("https", "http") else ("", 0) for url in urls]
        replies: dict[str, list[_Reply]] = {}
        for reply in (found := self._sites.replies({site for site, _ in keys})):
            replies.setdefault(reply[0], []).append(reply)
        for body, screen in self._sites.screens({reply[4] for reply in found}.difference(self._of_body)):
            self._of_body[body] = self._outline_of_screen(body, screen)
        outlines = [self._outline(site, twin, replies[site]) if site in replies else _UNCAPTURED for site, twin in keys]
        refusing = [(key, outline) for key, outline in zip(keys, outlines, strict=True) if outline.file]
        times = self._sites.capture_times({site for (site, _), _ in refusing})
        for key, outline in refusing:
            outline.changes = times[key]
            if not (self._trusts_statements and outline.screen.statements and outline.changes[0]):
                outline.file = ""
        if len(self._of_body) > _REMEMBERED_SCREENS:
            self._of_body.clear()
        return outlines

    def _outline(self, site: str, twin: int, replies: list[_Reply]) -> Outline:
        if len(replies) == 1 and replies[0][1:4] == (0, twin, 200):  # By far the most common.
            return self._outline_of_one_file(site, twin, replies[0][4])
        # Twins do not count beside a real answer, and a failure says nothing.
        own = {(status, body) for _, _, each, status, body in replies if each == twin and is_answer(status)}
        if own and not any(is_other for _, is_other, *_ in replies):
            statuses = {status for status, _ in own}
            if statuses <= {404, 410}:
                return _ABSENT
            files = [self._outline_of_body(body) for _, body in own] if statuses == {200} else []
            if files and not any(file.screen.invalid_kind for file in files):
                if len(files) == 1:
                    return self._outline_of_one_file(site, twin, own.pop()[1])
                if all(file.findings for file in files):
                    return Outline(join_screens(file.screen for file in files), SILENT["found"])
        return self._whole_outline(site)

    def _outline_of_one_file(self, site: str, twin: int, body: int) -> Outline:
        shared = self._of_body.get(body) or self._outline_of_body(body)
        return shared if shared.findings else Outline(shared.screen, file=Key(site, ROBOTS_TXT, twin).url)

    def _outline_of_body(self, body: int) -> Outline:
        if body not in self._of_body:
            self._of_body[body] = self._outline_of_screen(body, screen_of(self._sites.content(body)))
        return self._of_body[body]

    def _outline_of_screen(self, body: int, screen: Screen) -> Outline:
        """That of an origin which has only ever had this robots.txt."""
        if not (self._audible.isdisjoint(screen.agents) or (self._trusts_statements and screen.statements == ())):
            return Outline(screen)
        if screen.invalid_kind not in self._coverages:
            answer = self._sites.answer(Key("", ROBOTS_TXT, 0), 0, 200, body, SITE_PATHS[ROBOTS_TXT])
            self._coverages[screen.invalid_kind] = coverage_of([answer], [], was_tried=True)
        return Outline(screen, SILENT[self._coverages[screen.invalid_kind]])

    def _whole_outline(self, site: str) -> Outline:
        """Go through every capture that can speak for any of a site's origins, at any time."""
        sites = self._sites
        keys = [Key(site, path, twin) for path, twins in sites.histories(site).items() for twin in twins]
        others = (answer for key in keys if key.path != ROBOTS_TXT for answer in sites.answers(key, None, ()))
        if any(answer.content.has_rules for answer in others):  # Only robots.txt is matched by its patterns alone.
            return Outline(STOPS_EVERY_PATH)
        screens, times = [Screen(ROBOTS_TXT)], set[int]()
        for key in keys:  # The ends of redirects are added meanwhile.
            history = sites.history(key)
            times.update(capture[0] for capture in history if len(history) > 1)
            for target, body in {capture[2:] for capture in history}:
                screens.append(self._outline_of_body(body).screen)
                # A revisit may repeat any body.
                if "\n" in target or len(keys) > _MOST_REDIRECTS:
                    return Outline(STOPS_EVERY_PATH)
                if target and (goal := Key.of(parse_url(target), SITE_PATHS)) not in keys:
                    keys.append(goal)
        return Outline(join_screens(screens), changes=sorted(times))
