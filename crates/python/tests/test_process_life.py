"""Forks, threads and exits, at any moment."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, join, output_of, python_command, wait_until
from test_lifecycle import produce, stamp, stamp_of

import cudaipc


def produce_for_ever(address):
    with cudaipc.Publisher(address) as publisher:
        for number in itertools.count():
            publisher.send(stamp(number))
            time.sleep(0.002)


def fork_workers_that_subscribe(address):
    def read():
        with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
            assert stamp_of(frames.receive()) < stamp_of(frames.receive())

    for _ in range(5):
        read()
        worker = multiprocessing.get_context("fork").Process(target=read, daemon=True)
        worker.start()
        worker.join(PATIENCE)
        assert worker.exitcode == 0


@pytest.mark.linux
def test_a_forked_worker_can_subscribe_just_after_its_parent(address, start):
    start(produce_for_ever, address)
    output_of(start(fork_workers_that_subscribe, address))


def fork_with_an_array(address):
    publisher = cudaipc.Publisher(address, delivery="lossless")
    frames = join(publisher, cudaipc.Subscriber(address, timeout=PATIENCE))
    publisher.send(stamp(0), metas={"note": {"n": 1}})
    frame = frames.receive()
    array, (resume, tell) = np.asarray(frame), os.pipe()
    if os.fork() == 0:
        os.read(resume, 1)
        is_right = not array.any() and stamp_of(frame.copy()) == 0 and "note" in frame.metas
        os._exit(not is_right)
    del array, frame
    for number in range(1, 40):
        publisher.send(stamp(number))
        frames.receive()
    os.write(tell, b"x")
    assert os.wait()[1] == 0


@pytest.mark.linux
def test_a_forked_worker_keeps_the_pixels_that_it_inherited(address, start):
    output_of(start(fork_with_an_array, address))


def fork_while_a_thread_waits(address):
    frames = cudaipc.Subscriber(address)
    threading.Thread(target=frames.receive, daemon=True).start()
    wait_until(frames._turn.locked)
    if os.fork() == 0:
        with pytest.raises(ValueError, match="before a fork"):
            frames.receive()
        frames.close()
        os._exit(0)
    assert os.wait()[1] == 0


@pytest.mark.linux
def test_a_forked_child_is_refused_a_subscriber_that_a_thread_was_using(address, start):
    output_of(start(fork_while_a_thread_waits, address))


def exit_under_daemon_threads(address, memory):
    global closer
    frames, seen = cudaipc.Subscriber(address), threading.Semaphore(0)

    def relay():
        publisher = cudaipc.Publisher(f"{address}{os.getpid()}", memory=memory)
        for frame in frames:
            publisher.send(frame)
            publisher.loan((4,), "uint8").__dlpack__()
            seen.release()

    class Closer:
        def __del__(self, sleep=time.sleep):
            sleep(0.02)  # The thread wakes during the interpreter's shutdown.
            frames._native.close()

    closer = Closer()
    threading.Thread(target=relay, daemon=True).start()
    assert seen.acquire(timeout=PATIENCE)


@pytest.mark.parametrize("memory", ["host", pytest.param("mmap", marks=pytest.mark.gpu)])
def test_a_program_may_exit_while_a_daemon_thread_works(address, start, memory):
    start(produce_for_ever, address)
    for _ in range(3):
        output_of(start(exit_under_daemon_threads, address, memory))


def test_every_thread_that_shares_a_subscriber_is_told_of_the_end(pair):
    publisher, frames = pair()
    has_one, has_ended = threading.Barrier(4), threading.Event()

    def read(is_slow):
        first = stamp_of(frames.receive())
        has_one.wait(PATIENCE)
        assert not is_slow or has_ended.wait(PATIENCE)
        rest = [stamp_of(frame) for frame in frames]
        has_ended.set()
        return [first, *rest]

    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(read, [True, False, False, False])
        for number in range(50):
            publisher.send(stamp(number))
        publisher.close(PATIENCE)
        assert sorted(itertools.chain(*parts)) == list(range(50))


def test_every_task_that_shares_a_subscriber_is_told_of_the_end(address, start):
    async def read(frames):
        return [stamp_of(frame) async for frame in frames]

    async def main():
        async with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
            return await asyncio.gather(*(read(frames) for _ in range(4)))

    start(produce, address, 0, 50, True)
    assert sorted(itertools.chain(*asyncio.run(main()))) == list(range(50))


@pytest.mark.parametrize("call", [cudaipc.Subscriber.receive_async, cudaipc.Subscriber.__anext__])
def test_workers_that_use_wait_for_are_each_told_of_the_end_once(pair, call):
    publisher, frames = pair()

    async def work():
        await asyncio.wait_for(call(frames), PATIENCE)
        with pytest.raises((cudaipc.EndOfStreamError, StopAsyncIteration)):
            await asyncio.wait_for(call(frames), PATIENCE / 2)
        with pytest.raises(cudaipc.TimedOutError):
            await asyncio.wait_for(frames.receive_async(0), PATIENCE)

    async def main():
        await asyncio.gather(asyncio.to_thread(publisher.close), *(work() for _ in range(4)))

    for number in range(4):
        publisher.send(stamp(number))
    asyncio.run(main())


def test_closing_a_subscriber_ends_the_waits_of_tasks_and_batches(address, caplog):
    frames = cudaipc.Subscriber(address + "a")
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(asyncio.run, frames.receive_async(PATIENCE))]
        other = cudaipc.Subscriber(address + "b")
        waits.append(pool.submit(next, cudaipc.batches([other], timeout=PATIENCE)))
        wait_until(lambda: caplog.text.count("waiting for a publisher") == 2)
        frames.close()
        other.close()
        for wait in waits:
            with pytest.raises(ValueError, match="closed"):
                wait.result(PATIENCE / 2)


def crash(address, how):
    publisher = cudaipc.Publisher(address, delivery="lossless")
    publisher.wait_for_subscribers(timeout=PATIENCE)
    publisher.send(stamp(1))
    if how == "told":
        return publisher.fail("the model is gone")
    if how == "uncaught":
        raise LookupError("the model is gone")
    with publisher:
        if how == "exit":
            sys.exit("the model is gone")
        raise LookupError("the model is gone")


@pytest.mark.parametrize("how", ["with", "told", "uncaught", "exit"])
def test_a_failure_is_never_a_clean_end(address, start, how):
    start(crash, address, how, stderr=subprocess.DEVNULL)
    with cudaipc.Subscriber(address, timeout=PATIENCE, reconnect=False) as frames:
        assert stamp_of(frames.receive()) == 1
        with pytest.raises(cudaipc.PublisherFailedError, match="the model is gone"):
            list(frames)


def test_a_subscriber_is_told_of_a_failure_and_reads_the_next_publisher(address, pair, caplog):
    publisher, frames = pair()
    publisher.fail(KeyError("k"))
    with cudaipc.Publisher(address) as successor:
        successor.send(stamp(2))
        assert stamp_of(frames.receive()) == 2
    assert "failed" in caplog.text and "KeyError: 'k'" in caplog.text


def test_ignore_eos_reads_one_stream_after_another(address, start):
    with cudaipc.Subscriber(address, timeout=PATIENCE, ignore_eos=True) as frames:
        first = start(produce, address, 0, 1, True)
        assert stamp_of(next(frames)) == 0

        def has_exited():
            with pytest.raises(cudaipc.TimedOutError):
                frames.receive(timeout=0)
            return first.poll() is not None

        wait_until(has_exited)
        start(produce, address, 1, 1, True)
        assert stamp_of(next(frames)) == 1


@pytest.mark.parametrize("memory", ["host", pytest.param("mmap", marks=pytest.mark.gpu)])
def test_a_copy_can_be_pickled(pair, address, memory):
    publisher, frames = pair(format="NV12", memory=memory)
    planes = (np.arange(15, dtype="uint8").reshape(3, 5), np.ones((2, 3, 2), "uint8"))
    publisher.send(planes, pts=7, metas={"note": {"n": [1, 2]}})
    frame = frames.receive()
    restored = pickle.loads(pickle.dumps(frame.copy()))
    for name in ("caps", "device", "pts", "sequence", "published", "metas"):
        assert getattr(restored, name) == getattr(frame, name)
    assert all(map(np.array_equal, restored.copy("cpu").planes, planes))
    tensor = pickle.loads(pickle.dumps(frame.planes[1].copy()))
    assert np.array_equal(tensor.copy("cpu"), planes[1]) and not tensor.readonly


def test_a_box_that_lacks_a_field_is_refused_by_name(pair):
    publisher, _ = pair()
    with pytest.raises(ValueError, match="region-of-interest has no number for 'width'"):
        publisher.send(stamp(0), metas={"region-of-interest": {"x": 1, "y": 2, "w": 3, "h": 4}})


def test_a_message_leaves_the_address_as_it_is(address):
    with pytest.raises(cudaipc.NoPublisherError, match="cambuffer-size"):
        cudaipc.Subscriber(address + "buffer-size", connection_timeout=0).receive()


def test_the_log_has_the_levels_that_are_asked_for(pair, caplog):
    def levels(level):
        caplog.clear()
        with caplog.at_level(level, "cudaipc"):
            publisher.stats()
            publisher.send(stamp(0))
            frames.receive()
        return {record.levelno for record in caplog.records if "frame" in record.message}

    publisher, frames = pair()
    assert 5 in levels(5) and "publishing frame 0" in caplog.text
    assert 5 not in levels(logging.DEBUG)
    with caplog.at_level(logging.DEBUG, "cudaipc"):
        frames.close()
        publisher.close(PATIENCE)
    assert "ending the stream" in caplog.text


def test_the_log_tells_which_stream_each_frame_belongs_to(pair, address, caplog):
    def log_of(at):
        caplog.clear()
        with caplog.at_level(5, "cudaipc"):
            publisher, frames = pair(at)
            publisher.send(stamp(0))
            frames.receive()
            wait_until(lambda: publisher.stats().subscribers[0].held == 0)
            # The record of the release reaches `logging` in the next call.
            frames.close()
        return [record.message for record in caplog.records]

    for at in (address + "left", address + "right"):
        lines = log_of(at)
        for step in ("publishing frame 0", "sending frame 0", "mapped region", "releasing frame 0"):
            assert any(f"{os.path.basename(at)}: {step}" in line for line in lines), (step, lines)


def time_a_frame(address):
    publisher = cudaipc.Publisher(address)
    before = time.monotonic_ns()
    publisher.send(stamp(0))
    assert before <= cudaipc.Subscriber(address).receive(PATIENCE).published <= time.monotonic_ns()


@pytest.mark.linux
def test_published_is_on_pythons_clock_in_a_time_namespace(address, start):
    unshare = ["unshare", "--time", "--monotonic", "100000", "--fork"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a time namespace")
    output_of(start([*unshare, *python_command(time_a_frame, address)]))
