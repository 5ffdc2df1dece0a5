"""Names what came of a request for a site file, such as found, blocked or cut short.

The store and the fetcher both weigh replies here. It knows one reply at a time, and no history.
"""

from collections.abc import Collection, Mapping

from warcfilter.model import Capture
from warcfilter.signals import SITE_PATHS
from warcfilter.signals.parsers.site_file import SiteContent, Syntax, glance_at, parse_site_file
from warcfilter.sites.format import CUT, MISLABELLED, UNDECODABLE, UNVERIFIED

FOUND = "found"
ABSENT = "absent"
SENT_AS_ABSENT = "found under a 404"
WRONG_KIND = "not such a file"
NOT_VERIFIED = "bad certificate"
CUT_SHORT = "cut short"
BLOCKED = "blocked"
CHALLENGED = "challenge page"
BUSY = "too many requests"
SERVER_ERROR = "server error"
DEAD_END = "redirect to nowhere"
REAL = (FOUND, ABSENT)
"""Only these end an earlier refusal."""
ANSWERED = (*REAL, SENT_AS_ABSENT)
FINAL = (*ANSWERED, WRONG_KIND)
"""Asking again today would bring nothing more."""

_CHALLENGE_HEADERS = ("cf-mitigated", "x-amzn-waf-action", "x-vercel-mitigated")
_ABSENT = (404, 410)
_LICENCE: tuple[Syntax] = ("rsl",)


def syntax_for(path: str) -> Collection[Syntax]:
    """Tell what the file at a path should be written in. Any that is no site file's is taken for a licence's."""
    return SITE_PATHS.get(path, _LICENCE)


def is_challenge(headers: Mapping[str, object]) -> bool:
    """Whether the headers of a reply say that it is a bot wall's test, whatever its status."""
    return any(map(headers.get, _CHALLENGE_HEADERS))


def status_to_store(capture: Capture, status: int, is_verified: bool) -> int:
    """Give HTTP's status, or one of our own where that would mislead."""
    if is_challenge(capture.headers):
        return 403
    if not is_verified and (status < 400 or status in _ABSENT):
        return UNVERIFIED
    if is_mislabelled(capture, status):
        return MISLABELLED
    if 200 <= status < 300 and capture.content is None:
        return UNDECODABLE
    if 200 <= status < 300 and _is_cut(capture):
        return CUT
    return status


def outcome_of(status: int, content: SiteContent, syntax: Collection[Syntax]) -> str:
    """Weigh a stored status and a body, for a file that should be written in this syntax."""
    if status in _ABSENT:
        return ABSENT
    if status == MISLABELLED:
        return SENT_AS_ABSENT
    if "challenge" in content.syntax:
        return CHALLENGED
    if status == UNVERIFIED:
        return NOT_VERIFIED
    if status == 429:
        return BUSY
    if status >= 500:
        return SERVER_ERROR
    if status >= 400 or status == 202:
        return BLOCKED
    if status >= 300:
        return DEAD_END
    if (status in (CUT, UNDECODABLE) or content.is_cut) and not content.is_web_page:
        return CUT_SHORT
    return FOUND if status == 200 and is_written_in(content, syntax) else WRONG_KIND


def is_written_in(content: SiteContent, syntax: Collection[Syntax]) -> bool:
    return any(name in syntax for name in content.syntax)


def is_mislabelled(capture: Capture, status: int) -> bool:
    """Whether a reply says that there is no file, and yet holds its rules.

    An error page that quotes some does not count. Nor does a licence, whose absence already gives `unread-terms`.
    """
    if status not in _ABSENT or not capture.content:
        return False
    glance = glance_at(capture.content)
    is_text = bool(glance.syntax) and not glance.is_web_page and "rsl" not in glance.syntax
    return is_text and parse_site_file(capture.content).has_rules


def _is_cut(capture: Capture) -> bool:
    is_coded = bool(capture.content) and "content-encoding" in capture.headers
    promised = "" if is_coded else capture.headers.get("content-length", [""])[0]
    return capture.is_truncated or (promised.isdecimal() and int(promised[:20]) > len(capture.content or b""))
