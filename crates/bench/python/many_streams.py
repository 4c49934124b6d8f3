"""The Python consumer of cudaipc-bench's scenario of many streams.

It answers the requests of src/message.rs that such a trial makes, and serves one trial.
"""

from __future__ import annotations

import asyncio
import json
import logging
import sys
import threading
import time
from typing import Any

import cudaipc

LINGER = 0.01

counts: list[int] = []
failures: list[str] = []


def read_batches(subscribers: list[cudaipc.Subscriber]) -> None:
    for batch in cudaipc.batches(subscribers, linger=LINGER):
        for index in [index for index, frame in enumerate(batch) if frame is not None]:
            counts[index] += 1


def read_with_asyncio(subscribers: list[cudaipc.Subscriber]) -> None:
    async def read(index: int) -> None:
        async for _ in subscribers[index]:
            counts[index] += 1

    async def read_all() -> None:
        await asyncio.gather(*map(read, range(len(subscribers))))

    asyncio.run(read_all())


def consume(setup: dict[str, Any], directory: str) -> None:
    subscribers = [cudaipc.Subscriber(f"{directory}/{n}") for n in range(setup["streams"])]
    counts.extend(0 for _ in subscribers)
    read = read_batches if setup["transport"] == "batches" else read_with_asyncio
    threading.Thread(target=read, args=(subscribers,), daemon=True).start()


def await_frames(count: int, limit: dict[str, int]) -> bool:
    deadline = time.monotonic() + limit["secs"]
    while min(counts) < count and not failures and time.monotonic() < deadline:
        time.sleep(0.01)
    return min(counts) >= count


def duration(nanoseconds: int) -> dict[str, int]:
    return {"secs": nanoseconds // 10**9, "nanos": nanoseconds % 10**9}


def answer(request: Any) -> object:
    if request == "Usage":
        at, cpu = duration(time.monotonic_ns()), duration(time.process_time_ns())
        return {"at": at, "cpu": cpu, "frames": sum(counts), "allocations": 0}
    if request == "Halt":
        return {"frames": sum(counts), "stamps": []}
    if "AwaitFrames" in request:
        return await_frames(*request["AwaitFrames"])
    if "Consume" in request:
        consume(*request["Consume"])
    return None


def main() -> None:
    logging.disable(logging.WARNING)  # Each absent stream would say that it is waiting.
    threading.excepthook = lambda failure: failures.append(repr(failure.exc_value))
    for line in sys.stdin:
        value = answer(json.loads(line))
        outcome = {"Err": failures[0]} if failures else {"Ok": value}
        print("answer:", json.dumps(outcome), flush=True)


if __name__ == "__main__":
    main()
