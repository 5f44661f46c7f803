"""Makes coroutines of the binding's calls, and wakes them on their event loops."""

from __future__ import annotations

import asyncio
import itertools
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from maybed._native import Call

T = TypeVar("T")


class _Waiters:
    """The calls that one event loop waits for. The loop keeps this alive until it is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        # The binding imports this module while it is itself being imported.
        from maybed._native import Inbox

        self.inbox = Inbox()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.inbox.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.inbox.take():
            future = self.futures.get(token)
            if future is not None and not future.done():
                future.set_result(None)


# By the id of the loop, since a loop as the key would keep its own entry alive.
_waiters: WeakValueDictionary[int, _Waiters] = WeakValueDictionary()
_tokens = itertools.count()
os.register_at_fork(after_in_child=_waiters.clear)


async def call(pending: Call[T]) -> T:
    if pending.poll():
        return pending.result()
    token = next(_tokens)
    try:
        loop = asyncio.get_running_loop()
        waiters = _waiters.get(id(loop))
        if waiters is None:
            waiters = _waiters[id(loop)] = _Waiters(loop)
        finished = waiters.futures[token] = loop.create_future()
        try:
            pending.spawn(waiters.inbox, token)
            await finished
        finally:
            del waiters.futures[token]
        return pending.result()
    finally:
        pending.cancel()


async def call_then(pending: Call[bool], action: Callable[[], Awaitable[T]]) -> T | None:
    return await action() if await call(pending) else None


async def give(value: T, after: Call[None] | None = None) -> T:
    if after is not None:
        await call(after)
    return value
