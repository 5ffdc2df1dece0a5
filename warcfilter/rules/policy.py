"""Which statements drop a capture. Knows statements, and never URLs, syntax or I/O."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct

from warcfilter.agents import MIXED_PURPOSE, NEWER, TRAINING
from warcfilter.model import UNCHECKED, UNMATCHED, Statement

LITERAL, DEFAULT, STRICT, NEVER = range(4)
_LAST_REASONS = {UNMATCHED: 1, UNCHECKED: 2}
_REACH = {"literal": LITERAL, "default": DEFAULT, "strict": STRICT}


class Policy(Struct, frozen=True, dict=True):
    """A preset, and what a team has changed in it. Each tuple is sorted."""

    extends: str
    agents: tuple[str, ...]
    drop: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @cached_property
    def _agent_set(self) -> frozenset[str]:
        return frozenset(self.agents)

    @property
    def is_preset(self) -> bool:
        """Whether this is a preset without changes. A stored preset stays one when the catalogue grows."""
        agents = set(self.agents)
        preset_agents = set(PRESETS[self.extends].agents)
        return not (self.drop or self.ignore) and agents in (preset_agents, preset_agents - NEWER)

    @property
    def as_today(self) -> Policy:
        return PRESETS[self.extends] if self.is_preset else self

    @property
    def name(self) -> str:
        return self.extends if self.is_preset else f"{self.extends}, with changes"

    def deciding(self, statements: Iterable[Statement]) -> Statement | None:
        """The firmest statement that drops the capture, or None to keep it. Being unchecked is the last reason."""
        dropping = self.dropping(statements)
        if len(dropping) < 2:
            return dropping[0] if dropping else None
        return min(
            dropping,
            key=lambda statement: (
                _LAST_REASONS.get(statement.signal, 0),
                self._mildest_preset(statement),
                statement.signal,
            ),
        )

    def dropping(self, statements: Iterable[Statement]) -> list[Statement]:
        """Each statement that would drop the capture by itself."""
        reach = _REACH[self.extends]
        return [statement for statement in statements if self._mildest_preset(statement) <= reach]

    def _mildest_preset(self, statement: Statement) -> int:
        """Give the mildest preset under which a statement drops a capture, with this policy's changes, or `NEVER`."""
        if statement.stance != "refuses" or statement.signal in self.ignore:
            return NEVER
        if statement.signal in self.drop or statement.use == "any":
            return LITERAL
        is_for_us = not statement.agents or not self._agent_set.isdisjoint(statement.agents)
        if statement.use == "training" or (statement.use == "crawling" and is_for_us):
            return LITERAL if is_for_us and statement.basis == "stated" else DEFAULT
        return STRICT if statement.use in ("search", "caching", "unknown") else NEVER


PRESETS = {
    "literal": Policy("literal", ("ccbot",)),
    "default": Policy("default", tuple(sorted({"*", *TRAINING}))),
    "strict": Policy("strict", tuple(sorted({"*", *TRAINING, *MIXED_PURPOSE}))),
}


def firmest_policy(policies: Sequence[Policy]) -> Policy:
    """A policy that drops whatever any of these drops."""
    agents = sorted({agent for policy in policies for agent in policy.agents})
    drop = sorted({signal for policy in policies for signal in policy.drop})
    ignore = [signal for signal in policies[0].ignore if all(signal in policy.ignore for policy in policies)]
    extends = max((policy.extends for policy in policies), key=_REACH.__getitem__)
    return Policy(extends, tuple(agents), tuple(drop), tuple(ignore))
