"""Streams in batches come, go and fail one by one, and silent ones cost nothing."""

import asyncio
import threading
import time

import pytest
from support import PATIENCE, output_of, wait_until
from test_lifecycle import produce, stamp, stamp_of

import cudaipc


def stamps(batch):
    return [frame and stamp_of(frame) for frame in batch]


def test_a_stream_that_starts_again_is_read_again(address, pair):
    (first, a), (other, b) = pair(address + "a", delivery="latest"), pair(address + "b")
    batches = cudaipc.batches([a, b], timeout=PATIENCE)
    first.close()
    other.send(stamp(1))
    assert stamps(next(batches)) == [None, 1]
    with cudaipc.Publisher(address + "a") as second:
        second.send(stamp(2))
        assert stamps(next(batches)) == [2, None]
    b.close()


def test_one_streams_error_is_told_at_once_and_raised_last(address, start, caplog):
    start(produce, address, 0, 3, True)
    with cudaipc.Publisher(address + "t") as tensors:
        tensors.send(stamp(0))
        cameras = [cudaipc.Subscriber(address + "t", format="RGB"), cudaipc.Subscriber(address)]
        batches = cudaipc.batches(cameras, linger=PATIENCE, timeout=PATIENCE)
        assert [stamps(next(batches)) for _ in range(3)] == [[None, 0], [None, 1], [None, 2]]
        assert caplog.text.count("the batches go on without it") == 1
        with pytest.raises(cudaipc.RefusedError):
            next(batches)


def test_streams_that_end_without_reconnection_end_the_batches(address, start):
    for name, count in (("a", 1), ("b", 200)):
        start(produce, address + name, 0, count, True)
    cameras = [cudaipc.Subscriber(address + name, reconnect=False) for name in "ab"]
    assert len(list(cudaipc.batches(cameras, linger=PATIENCE, timeout=PATIENCE))) == 200


def test_a_subscribers_timeout_holds_in_batches(address):
    cameras = [cudaipc.Subscriber(address + "a", timeout=0.01), cudaipc.Subscriber(address + "b")]
    with pytest.raises(cudaipc.TimedOutError, match=r"within 0\.01 s"):
        next(cudaipc.batches(cameras))


def test_a_subscriber_may_be_read_between_batches(address, pair):
    (one, a), (other, b) = pair(address + "a"), pair(address + "b")
    batches = cudaipc.batches([a, b], timeout=PATIENCE / 2)
    other.send(stamp(0))
    assert stamps(next(batches)) == [None, 0]
    one.send(stamp(1))
    one.send(stamp(2))
    assert stamp_of(a.receive()) == 1
    assert stamps(next(batches)) == [2, None]


def read_many(address, way):
    import resource

    count, got, looks = 640, [], []
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 16384))
    publishers = [cudaipc.Publisher(f"{address}{key}") for key in range(count)]
    cameras = [cudaipc.Subscriber(it.address) for it in publishers]
    look = cudaipc.Subscriber._look
    cudaipc.Subscriber._look = lambda *arguments: looks.append(1) or look(*arguments)

    def in_batches():
        for batch in cudaipc.batches(cameras):
            got.extend(frame.sequence for frame in batch if frame)

    def in_a_thread(camera):
        for frame in camera:
            got.append(frame.sequence)

    async def in_a_task(camera):
        async for frame in camera:
            got.append(frame.sequence)

    async def in_tasks():
        await asyncio.gather(*map(in_a_task, cameras))

    jobs = {
        "batches": [(in_batches,)],
        "asyncio": [(lambda: asyncio.run(in_tasks()),)],
        "threads": [(in_a_thread, camera) for camera in cameras],
    }
    for function, *arguments in jobs[way]:
        threading.Thread(target=function, args=arguments, daemon=True).start()
    for publisher in publishers:
        publisher.send(stamp(0))
    wait_until(lambda: len(got) == count)
    looks.clear()
    for number in range(1, 31):
        publishers[-1].send(stamp(number))
        wait_until(lambda number=number: got[-1] == number)
        time.sleep(0.01)  # Time in which the silent streams could be polled.
    # Each stream may yet be looked at once after its first frame.
    assert len(looks) <= count + 30 * 3


@pytest.mark.parametrize("way", ["batches", "asyncio", "threads"])
def test_silent_streams_are_not_looked_at_and_640_fit_the_usual_limit(address, start, way):
    resource = pytest.importorskip("resource")
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 16384:
        pytest.skip("needs a hard limit of 16384 file descriptors")
    output_of(start(read_many, address, way))
