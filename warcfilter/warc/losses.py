"""The ranges of an input that salvaging had to skip."""

from msgspec import Struct

from warcfilter.errors import DamageError


class Loss(Struct):
    start: int
    end: int
    cause: str


def reach_past(losses: list[Loss], offset: int) -> bool:
    return bool(losses) and losses[-1].end > offset


def add_loss(losses: list[Loss], damage: DamageError, end: int) -> None:
    """One that touches the last only makes it longer."""
    if reach_past(losses, damage.offset - 1):
        losses[-1].end = end
    else:
        losses.append(Loss(damage.offset, end, damage.cause))
