"""Times checks from Python: this package on maybed, beside redis-py on RedisBloom.

It makes the standard filter of docs/performance.md on both servers, and drops it afterwards. The
clients take turns in short rounds, every answer is verified, and a time is the median of the rounds.
Install hiredis to give redis-py its faster parser.
"""

import argparse
import asyncio
import contextlib
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import redis
import redis.asyncio
import redis.utils

import maybed

PROB = 0.0001
BATCH = 1000
LEASE = 0.25

Check = Callable[[list[str]], Sequence[object]]


@dataclass
class Case:
    label: str
    check: Check
    """Answers a list of BATCH keys."""
    peer: "Case | None" = None
    ns_per_key: list[float] = field(default_factory=list)


def key(index: int) -> str:
    return f"key:{index:011}"


def present(count: int) -> Iterator[list[str]]:
    """The even keys, in batches."""
    for start in range(0, count, 10 * BATCH):
        yield [key(2 * index) for index in range(start, min(start + 10 * BATCH, count))]


def with_in(keys: maybed.Filter | maybed.Mirror) -> Check:
    return lambda batch: [key in keys for key in batch]


def awaiting(loop: asyncio.AbstractEventLoop, check: Callable[[str], Awaitable[object]]) -> Check:
    async def check_each(batch: list[str]) -> list[object]:
        return [await check(key) for key in batch]

    return lambda batch: loop.run_until_complete(check_each(batch))


def run_round(case: Case, batches: Iterator[list[str]], seconds: float) -> None:
    spent_ns = keys = false_positives = 0
    while spent_ns < seconds * 1e9:
        batch = next(batches)
        started = time.perf_counter_ns()
        answers = case.check(batch)
        spent_ns += time.perf_counter_ns() - started
        keys += len(batch)
        if len(answers) != len(batch) or not all(answers[::2]):
            raise SystemExit(f"{case.label} denied a key that was added")
        false_positives += sum(map(bool, answers[1::2]))
    if false_positives > 10 + 10 * PROB * keys:
        raise SystemExit(f"{case.label} gave {false_positives} false positives in {keys} keys")
    case.ns_per_key.append(spent_ns / keys)


def batches_to_check(count: int) -> Iterator[list[str]]:
    """Present and absent keys in turn. Each batch is made just before its use, as a caller's is."""
    while True:
        for start in range(0, 2 * count - BATCH + 1, BATCH):
            yield [key(index) for index in range(start, start + BATCH)]


def make_cases(stack: contextlib.ExitStack, settings: argparse.Namespace) -> list[Case]:
    name = f"benchmark-{uuid.uuid4()}"
    client = stack.enter_context(maybed.Client(settings.maybed))
    ours = client.create(name, capacity=settings.capacity, prob=PROB, mirror=LEASE)
    stack.callback(ours.drop)
    connection = stack.enter_context(redis.Redis.from_url(f"redis://{settings.redis}"))
    # redis-py's Bloom commands have no types.
    untyped: Any = connection
    theirs = untyped.bf()
    theirs.create(name, PROB, settings.capacity)
    stack.callback(connection.delete, name)
    for batch in present(settings.keys):
        ours.add_many(batch)
        theirs.madd(name, *batch)
    mirror = stack.enter_context(ours.mirror())

    loop = stack.enter_context(contextlib.closing(asyncio.new_event_loop()))
    async_connection: Any = redis.asyncio.Redis.from_url(f"redis://{settings.redis}")
    stack.callback(lambda: loop.run_until_complete(async_connection.aclose()))
    async_theirs = async_connection.bf()
    async_ours = maybed.AsyncClient(settings.maybed).filter(name)
    async_mirror = loop.run_until_complete(async_ours.mirror())
    stack.callback(async_mirror.close)

    single = Case("redis-py, one key", lambda batch: [theirs.exists(name, key) for key in batch])
    many = Case("redis-py, batches", lambda batch: theirs.mexists(name, *batch))
    awaited = Case("redis-py, asyncio", awaiting(loop, lambda key: async_theirs.exists(name, key)))
    return [
        single,
        Case("key in filter", with_in(ours), single),
        Case("key in mirror", with_in(mirror), single),
        many,
        Case("filter.check_many", ours.check_many, many),
        Case("mirror.check_many", mirror.check_many, many),
        awaited,
        Case("await filter.check", awaiting(loop, async_ours.check), awaited),
        Case("await mirror.check", awaiting(loop, async_mirror.check), awaited),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maybed", required=True, metavar="HOST:PORT")
    parser.add_argument("--redis", required=True, metavar="HOST:PORT")
    parser.add_argument("--capacity", type=int, default=20_000_000)
    parser.add_argument("--keys", type=int, default=20_000_000, help="how many to add")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a round")
    settings = parser.parse_args()
    if settings.keys < BATCH or settings.rounds < 1 or not settings.seconds > 0:
        parser.error(f"it takes at least {BATCH} keys, one round and some time")

    with contextlib.ExitStack() as stack:
        cases, batches = make_cases(stack, settings), batches_to_check(settings.keys)
        for _ in range(settings.rounds):
            for case in cases:
                run_round(case, batches, settings.seconds)

    print(f"redis-py {redis.__version__}, hiredis: {redis.utils.HIREDIS_AVAILABLE}")
    for case in cases:
        median = statistics.median(case.ns_per_key)
        ratio = f"{statistics.median(case.peer.ns_per_key) / median:8.1f}x" if case.peer else ""
        print(f"{case.label:24}{median:10.0f} ns a key{ratio}")


if __name__ == "__main__":
    main()
