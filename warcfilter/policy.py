"""Which statements drop a capture. Knows statements, and never URLs, syntax or I/O."""

from collections.abc import Iterable

from msgspec import Struct

from warcfilter.agents import MIXED_PURPOSE, TRAINING
from warcfilter.model import Statement

LITERAL, DEFAULT, STRICT, NEVER = range(4)
_REACH = {"literal": LITERAL, "default": DEFAULT, "strict": STRICT}


class Policy(Struct, frozen=True):
    """A preset, and what a team has changed in it. Each tuple is sorted."""

    extends: str
    agents: tuple[str, ...]
    drop: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    def deciding(self, statements: Iterable[Statement]) -> Statement | None:
        """The firmest statement that drops the capture, or None to keep it."""
        return min(self.dropping(statements), key=lambda said: (self._mildest_preset(said), said.signal), default=None)

    def dropping(self, statements: Iterable[Statement]) -> list[Statement]:
        """Each statement that would drop the capture by itself."""
        reach = _REACH[self.extends]
        return [said for said in statements if self._mildest_preset(said) <= reach]

    def _mildest_preset(self, said: Statement) -> int:
        if said.stance != "refuses" or said.signal in self.ignore:
            return NEVER
        if said.signal in self.drop or said.use == "any":
            return LITERAL
        is_for_us = not said.agents or any(agent in self.agents for agent in said.agents)
        if said.use == "training" or (said.use == "crawling" and is_for_us):
            return LITERAL if is_for_us and said.basis == "stated" else DEFAULT
        return STRICT if said.use in ("search", "caching", "unknown") else NEVER


PRESETS = {
    "literal": Policy("literal", ("ccbot",)),
    "default": Policy("default", tuple(sorted({"*", *TRAINING}))),
    "strict": Policy("strict", tuple(sorted({"*", *TRAINING, *MIXED_PURPOSE}))),
}
