"""Lifetimes, waiting, and peers that come and go."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, held, join, open_descriptors, output_of, wait_until

import cudaipc


def stamp(number):
    return np.full(64, number, "int32")


def stamp_of(frame):
    (number,) = set(np.asarray(frame).tolist())
    return number


def produce(address, first, count, ends):
    with cudaipc.Publisher(address, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for number in range(first, first + count):
            publisher.send(stamp(number))
        if not ends:
            threading.Event().wait()


def test_every_frame_of_another_process_arrives_and_then_iteration_stops(address, start):
    producer = start(produce, address, 0, 500, True)
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        assert [stamp_of(frame) for frame in frames] == list(range(500))
        assert (frames.stats().dropped, frames.stats().copies) == (0, {})
    output_of(producer)


def test_an_array_outlives_its_frame_its_subscriber_and_its_producer(address, start):
    producer = start(produce, address, 7, 2, False)
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        arrays = [np.from_dlpack(frames.receive()), np.asarray(frames.receive().planes[0])]
    producer.kill()
    producer.wait()
    del frames
    assert [stamp_of(array) for array in arrays] == [7, 8]


@pytest.mark.parametrize("view", [np.from_dlpack, memoryview, lambda it: it.__dlpack__()])
def test_the_loan_returns_with_the_last_array(pair, view):
    publisher, frames = pair()
    publisher.send(stamp(0))
    kept = view(frames.receive())
    for number in range(1, 40):
        publisher.send(stamp(number))
        frames.receive()
    wait_until(lambda: held(publisher) == 1)
    del kept
    wait_until(lambda: held(publisher) == 0)


@pytest.mark.parametrize("buffer_size", [1, 16])
def test_keeping_every_frame_gives_counted_copies_and_one_warning(pair, caplog, buffer_size):
    publisher, frames = pair(subscriber={"buffer_size": buffer_size})
    kept = []
    for number in range(2000):
        publisher.send(stamp(number), timeout=PATIENCE)
        kept.append(np.from_dlpack(frames.receive()))
    assert [stamp_of(array) for array in kept] == list(range(2000))
    assert frames.stats().copies == {"window-full": 2000 - buffer_size * 3 // 4}
    assert caplog.text.count("raise buffer_size") == 1


def test_remedies_name_arguments_and_not_properties(pair, caplog):
    publisher, frames = pair(subscriber={"buffer_size": 1}, stall_timeout=0.01)
    for number in range(3):
        publisher.send(stamp(number), timeout=PATIENCE)
    frames.receive()
    assert "whole stall_timeout" in caplog.text
    assert "stall-timeout" not in caplog.text


def test_a_subscriber_carries_on_with_the_next_publisher(address, start, caplog):
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        first = start(produce, address, 1, 1, False)
        assert stamp_of(frames.receive()) == 1
        first.kill()
        first.wait()
        start(produce, address, 2, 1, True)
        assert [stamp_of(frame) for frame in frames] == [2]
    assert "crashed or was killed" in caplog.text


def test_without_reconnection_a_crash_is_an_error(address, start):
    producer = start(produce, address, 1, 1, False)
    with cudaipc.Subscriber(address, timeout=PATIENCE, reconnect=False) as frames:
        frames.receive()
        producer.kill()
        with pytest.raises(cudaipc.DisconnectedError, match="crashed"):
            frames.receive()


def test_a_latest_subscriber_never_holds_the_publisher_up_and_counts_its_drops(pair):
    publisher, frames = pair(subscriber={"delivery": "latest"})
    for number in range(100):
        publisher.send(stamp(number), timeout=0)
    received = dropped = 0
    for frame in frames:
        received, dropped = received + 1, dropped + frame.dropped
        if stamp_of(frame) == 99:
            break
    assert dropped == frames.stats().dropped == 100 - received > 0


def test_each_wait_times_out_with_its_cause(address, pair):
    with pytest.raises(cudaipc.TimedOutError, match="no publisher has appeared"):
        cudaipc.Subscriber(address).receive(timeout=0.01)
    with pytest.raises(cudaipc.NoPublisherError, match="start one"):
        cudaipc.Subscriber(address, connection_timeout=0.01).receive()
    publisher, _frames = pair(subscriber={"buffer_size": 1})
    with pytest.raises(cudaipc.TimedOutError, match="fewer than 2"):
        publisher.wait_for_subscribers(2, timeout=0.01)
    with pytest.raises(cudaipc.TimedOutError, match="no room"):
        for number in range(9):
            publisher.send(stamp(number), timeout=0.01)
    with pytest.raises(cudaipc.TimedOutError, match="not delivered"):
        publisher.close(timeout=0.01)
    assert not os.path.exists(address)


def test_a_taken_address_and_a_format_that_cannot_be_had_are_errors(address, pair):
    publisher, frames = pair(subscriber={"format": "RGB"})
    with pytest.raises(cudaipc.AddressError, match="in use"):
        cudaipc.Publisher(address)
    publisher.send(np.zeros((2, 2), "uint8"))
    with pytest.raises(cudaipc.RefusedError, match=r"tensor.*cannot change to.*RGB"):
        frames.receive()


def test_other_threads_run_during_a_wait_and_can_end_it(address, caplog):
    frames = cudaipc.Subscriber(address, timeout=PATIENCE)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(frames.receive)
        wait_until(lambda: "waiting for a publisher" in caplog.text)
        assert frames.stats().received == 0
        frames.close()
        with pytest.raises(ValueError, match="closed"):
            waiting.result(PATIENCE)


def be_interrupted(address, name):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    publisher = cudaipc.Publisher(address, delivery="lossless")
    frames = join(publisher, cudaipc.Subscriber(address, buffer_size=1))
    if name != "receive":
        publisher.send(stamp(0))
    waits = {
        "receive": frames.receive,
        "send": lambda: [publisher.send(stamp(n)) for n in range(9)],
    }
    ctrl_c = os.kill, (os.getpid(), signal.SIGINT)
    if sys.platform == "win32":
        ctrl_c = signal.raise_signal, (signal.SIGINT,)
    try:
        threading.Timer(0.2, *ctrl_c).start()
        waits.get(name, publisher.close)()
    except KeyboardInterrupt:
        print("interrupted")


@pytest.mark.parametrize("name", ["receive", "send", "close"])
def test_ctrl_c_ends_a_wait(address, start, name):
    assert output_of(start(be_interrupted, address, name)).strip() == b"interrupted"


def test_async_for_reads_two_streams_in_one_loop(address, start):
    async def read(at):
        async with cudaipc.Subscriber(at, timeout=PATIENCE) as frames:
            return [stamp_of(frame) async for frame in frames]

    async def main():
        return await asyncio.gather(read(address + "a"), read(address + "b"))

    start(produce, address + "a", 0, 100, True)
    start(produce, address + "b", 100, 100, True)
    assert asyncio.run(main()) == [list(range(100)), list(range(100, 200))]


def test_a_cancelled_async_wait_loses_no_frame_and_no_descriptor(pair):
    publisher, frames = pair()

    async def main():
        descriptors = open_descriptors()
        for _ in range(20):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(frames.receive_async(), 0.002)
        assert open_descriptors() <= descriptors
        with pytest.raises(cudaipc.TimedOutError):
            await frames.receive_async(timeout=0.01)
        asyncio.get_running_loop().call_later(0.01, publisher.send, stamp(3))
        return await frames.receive_async()

    assert stamp_of(asyncio.run(main())) == 3


def test_batches_fill_up_while_streams_last(address, start):
    for name, count in (("a", 3), ("b", 1)):
        start(produce, address + name, 0, count, True)
    cameras = [cudaipc.Subscriber(address + name) for name in "ab"]
    batches = cudaipc.batches(cameras, linger=PATIENCE, timeout=PATIENCE)
    stamps = [[frame and stamp_of(frame) for frame in batch] for batch in batches]
    assert stamps == [[0, 0], [1, None], [2, None]]


def test_a_silent_stream_does_not_hold_a_batch_up(address, pair):
    (_, silent), (publisher, busy) = pair(address + "a"), pair(address + "b")
    publisher.send(stamp(5))
    batches = cudaipc.batches([silent, busy], timeout=0.5)
    assert [frame and stamp_of(frame) for frame in next(batches)] == [None, 5]
    with pytest.raises(cudaipc.TimedOutError):
        next(batches)


def drop_everything_in_a_child(address):
    publisher = cudaipc.Publisher(address, delivery="lossless")
    frames = join(publisher, cudaipc.Subscriber(address, timeout=PATIENCE))
    publisher.send(stamp(0))
    kept = frames.receive()
    if os.fork() == 0:
        with pytest.raises(ValueError, match="before a fork"):
            frames.receive()
        del kept, frames, publisher
        os._exit(0)
    assert os.wait()[1] == 0
    for number in range(1, 40):
        publisher.send(stamp(number))
        assert stamp_of(frames.receive()) == number
    assert stamp_of(kept) == 0 and os.path.exists(address)


@pytest.mark.linux
def test_a_forked_child_cannot_disturb_its_parent(address, start):
    output_of(start(drop_everything_in_a_child, address))


def test_the_package_imports_no_array_library():
    check = "import sys, cudaipc; assert not {'numpy', 'torch', 'gi'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, timeout=PATIENCE)


def publish_with_a_forked_child(address):
    with cudaipc.Publisher(address):
        if os.fork() == 0:
            os.write(1, b"forked\n")
            sys.stdin.read()  # Until the test ends.
            os._exit(0)
        signal.pause()


@pytest.mark.linux
def test_a_forked_child_does_not_keep_a_dead_publishers_address(address, start):
    parent = start(publish_with_a_forked_child, address, stdin=subprocess.PIPE)
    with parent.stdin:
        assert parent.stdout.readline() == b"forked\n"
        parent.kill()
        parent.wait()
        cudaipc.Publisher(address).close()
