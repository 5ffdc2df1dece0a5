"""Decides when a request may be made. Knows how addresses have answered, and nothing of what they said.

Thousands of sites can share one platform's address, so each address has a queue. It starts with a few connections,
and earns more while it answers quickly. When it tells us to slow down, it loses half of them, pauses, and from then
on leaves a gap between requests, which shrinks again with each good reply. If it keeps failing, it is given up.

A visit needs one of the run's slots too, but gives that back while it waits, so that it holds up no other.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable
from weakref import WeakValueDictionary

FIRST_CONNECTIONS = 4
MOST_CONNECTIONS = 32
LONGEST_PAUSE = 60
"""A `Retry-After` of more seconds is not waited for."""
_QUICK_REPLY = 1.0
_REPLIES_FOR_A_CONNECTION = 4
_FIRST_GAP = 0.01
_FIRST_PAUSE = 0.1
_GAP_AFTER_A_REPLY = 0.99
_LONGEST_GAP = 2.0
_FAILURES_BEFORE_GIVING_UP = 8
_REMEMBERED = 20_000
_CROWD = 2000
"""Once so many visits are waiting, those for the fullest queues are put off."""


class AddressQueue:
    def __init__(self, processes: int) -> None:
        """So many `processes` share the address, each with its part of the connections."""
        self._processes = processes
        self._limit = float(max(1, FIRST_CONNECTIONS // processes))
        self._connections = 0
        self.waiting: deque[asyncio.Future[None]] = deque()
        self._gap = 0.0
        self._next_start = 0.0
        self._slowed_at = 0.0
        self._failures = Counter[str]()
        """How often in a row each port has failed. A firewall may hide one and not another."""
        self.has_replied = False

    def try_to_enter(self) -> bool:
        has_room = not self.waiting and self._connections < int(self._limit)
        self._connections += has_room
        return has_room

    async def enter(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self.waiting.append(turn)
        await turn

    def leave(self) -> None:
        self._connections -= 1
        self._admit()

    def _admit(self) -> None:
        while self.waiting and self._connections < int(self._limit):
            turn = self.waiting.popleft()
            if not turn.cancelled():
                self._connections += 1
                turn.set_result(None)

    def is_given_up(self, port: str) -> bool:
        return self._failures[port] >= _FAILURES_BEFORE_GIVING_UP

    def forgive(self) -> None:
        self._failures.clear()

    def start_request(self) -> float:
        """Give 0 if a request may start now, and otherwise the seconds to wait before asking again."""
        now = time.monotonic()
        if now < self._next_start:
            return self._next_start - now
        self._next_start = now + self._gap
        return 0

    def note_reply(self, port: str, started: float) -> None:
        self.has_replied = True
        del self._failures[port]
        self._gap *= _GAP_AFTER_A_REPLY
        if self.waiting and time.monotonic() - started < _QUICK_REPLY:
            most = max(1, MOST_CONNECTIONS // self._processes)
            self._limit = min(self._limit + 1 / _REPLIES_FOR_A_CONNECTION, most)
            self._admit()

    def note_silence(self, port: str) -> None:
        self._failures[port] += 1

    def slow_down(self, port: str, started: float, retry_after: float) -> None:
        self.has_replied = True
        now = time.monotonic()
        pause = max(retry_after, _FIRST_PAUSE * 2 ** self._failures[port])
        self._next_start = max(self._next_start, now + min(pause, LONGEST_PAUSE))
        if started > self._slowed_at:  # The requests that were already under way tell nothing new.
            self._slowed_at = now
            self._limit = max(1, self._limit / 2)
            self._gap = min(max(2 * self._gap, _FIRST_GAP * self._processes), _LONGEST_GAP * self._processes)
            self._failures[port] += 1


class Queues:
    """The run's slots, a lock for each host and a queue for each address. The last two exist only while needed."""

    def __init__(self, slots: int, processes: int) -> None:
        self.slots = asyncio.Semaphore(slots)
        self._processes = processes
        self._hosts = WeakValueDictionary[str, asyncio.Semaphore]()
        self._addresses = WeakValueDictionary[str, AddressQueue]()
        self._troubled: dict[AddressQueue, None] = {}
        self._waiting = 0

    def of_host(self, host: str) -> asyncio.Semaphore:
        """Unlike a lock, a semaphore counts as locked while others are waiting for it."""
        return self._hosts.setdefault(host, asyncio.Semaphore())

    def of_address(self, address: str) -> AddressQueue:
        return self._addresses.get(address) or self._addresses.setdefault(address, AddressQueue(self._processes))

    def remember(self, queue: AddressQueue) -> None:
        """Keep the queue of an address that has failed, even while no visit needs it."""
        self._troubled.pop(queue, None)
        self._troubled[queue] = None
        if len(self._troubled) > _REMEMBERED:
            del self._troubled[next(iter(self._troubled))]

    def forgive(self, silent_too: bool) -> None:
        """Give another chance to the addresses that have replied at some time, or to all."""
        for queue in self._addresses.values():
            if silent_too or queue.has_replied:
                queue.forgive()

    def is_crowded(self, queue: AddressQueue) -> bool:
        return self._waiting > _CROWD and len(queue.waiting) > MOST_CONNECTIONS

    async def without_a_slot(self, waiting: Awaitable[object]) -> None:
        self.slots.release()
        self._waiting += 1
        await waiting
        self._waiting -= 1
        await self.slots.acquire()
