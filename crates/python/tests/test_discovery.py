"""Streams are found in folders, and followed as they come and go."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from support import PATIENCE, open_descriptors, wait_until
from test_lifecycle import stamp, stamp_of

import cudaipc


def sending(address: str, *stamps: int, **options: Any) -> cudaipc.Publisher:
    publisher = cudaipc.Publisher(address, **options)
    for number in stamps:
        publisher.send(stamp(number))
    return publisher


def named(batch: list[cudaipc.Frame]) -> dict[str, int]:
    return {os.path.basename(frame.address): stamp_of(frame) for frame in batch}


def serve(address: str, number: int) -> None:
    with sending(address, number):
        print(flush=True)
        threading.Event().wait()


def started(start: Any, address: str, number: int) -> Any:
    process = start(serve, address, number)
    assert process.stdout.readline()
    return process


@pytest.mark.linux
def test_only_live_streams_are_listed_and_none_is_subscribed_to(
    pair: Any, address: str, start: Any, monkeypatch: Any
) -> None:
    folder = Path(address).parent
    camera, _ = pair(f"{address}1", format="GRAY8", subscriber={"name": "viewer"})
    camera.send(memoryview(bytes(8)).cast("B", (2, 4)))
    dead = started(start, f"{address}2", 0)
    dead.kill()
    dead.wait()
    with cudaipc.Publisher(f"{address}0"), socket.socket(socket.AF_UNIX) as other:
        other.bind(f"{address}3")
        other.listen()
        idle, busy = cudaipc.streams(folder, timeout=PATIENCE)
        monkeypatch.setenv("CUDAIPC_PATH", f"{folder}/none:{folder}")
        assert len(cudaipc.streams(timeout=PATIENCE)) == 2
    assert (idle.address, idle.state, idle.format, idle.frame_age, idle.subscribers) == (
        f"{address}0",
        "no-frames",
        None,
        None,
        [],
    )
    assert (busy.memory, [it.name for it in busy.subscribers]) == ("host", ["viewer"])
    assert "GRAY8" in busy.format and 0 <= busy.frame_age < PATIENCE
    assert [it.address for it in cudaipc.streams(f"{address}[1-9]")] == [f"{address}1"]
    assert cudaipc.Subscriber(busy).receive(PATIENCE).address == f"{address}1"


@pytest.mark.linux
def test_a_frozen_publisher_is_listed_as_such(address: str, start: Any) -> None:
    process = started(start, address, 0)
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    (stream,) = cudaipc.streams(f"{address}*", timeout=0.05)
    assert stream.state == "unknown" and "did not answer" in stream.cause


def test_cameras_come_go_die_and_restart(address: str, start: Any) -> None:
    folder = Path(f"{address}.later")
    batches = cudaipc.batches(folder / "cam*", timeout=PATIENCE)
    folder.mkdir()
    with sending(f"{folder}/other", 9), sending(f"{folder}/cam0", 0) as steady:
        assert named(next(batches)) == {"cam0": 0}
        for number in (1, 2):
            process = started(start, f"{folder}/cam1", number)
            assert named(next(batches)) == {"cam1": number}
            process.kill()
            process.wait()
            steady.send(stamp(number))
            assert named(next(batches)) == {"cam0": number}
    with sending(f"{folder}/cam0", 3):
        assert named(next(batches)) == {"cam0": 3}


def test_a_busy_camera_starves_no_other_and_loses_no_last_frame(address: str) -> None:
    batches = cudaipc.batches([f"{address}a", f"{address}b"], linger=PATIENCE, timeout=PATIENCE)
    a, b = (sending(address + name, 0, delivery="lossless") for name in "ab")
    assert named(next(batches)) == {"cama": 0, "camb": 0}
    for number in range(1, 6):
        a.send(stamp(number))
    b.send(stamp(7))
    for publisher in (a, b):
        # They do not wait for the reader, which is this thread.
        with contextlib.suppress(TimeoutError):
            publisher.close(0)
    rest = [named(next(batches)) for _ in range(5)]
    assert rest == [{"cama": 1, "camb": 7}, *({"cama": number} for number in range(2, 6))]


def test_one_streams_error_leaves_it_out_until_it_restarts(address: str, caplog: Any) -> None:
    batches = cudaipc.batches(f"{address}*", linger=PATIENCE, timeout=PATIENCE, name="batcher")
    with sending(f"{address}0", 0) as good:
        with sending(f"{address}1", 0, caps="video/x-vp8"):
            assert named(next(batches)) == {"cam0": 0}
            good.send(stamp(1))
            assert named(next(batches)) == {"cam0": 1}
        assert caplog.text.count("the batches go on without it") == 1
        with sending(f"{address}1", 5):
            wait_until(lambda: good.send(stamp(2)) and named(next(batches)).get("cam1") == 5)
            assert [it.name for it in good.stats().subscribers] == ["batcher"]
            batches.close()
            wait_until(lambda: not good.stats().subscribers)


def test_cameras_that_have_gone_leave_nothing_behind(address: str) -> None:
    def visit(batches: Iterator[list[cudaipc.Frame]], numbers: range) -> None:
        for number in numbers:
            with sending(f"{address}{number}", number):
                assert named(next(batches)) == {f"cam{number}": number}

    batches = cudaipc.batches(f"{address}*", timeout=PATIENCE)
    visit(batches, range(3))
    before = open_descriptors()
    visit(batches, range(3, 43))
    wait_until(lambda: open_descriptors() < before + 20)


def test_a_folder_may_be_made_after_it_is_named(address: str) -> None:
    batches = cudaipc.batches(address, timeout=PATIENCE)
    os.mkdir(address)
    with sending(f"{address}/gate", 4):
        assert named(next(batches)) == {"gate": 4}


def test_one_may_stand_for_a_list_and_a_list_for_many(address: str) -> None:
    with sending(address, 4):
        (frame,) = next(cudaipc.batches(cudaipc.Subscriber(address, timeout=PATIENCE)))
        assert stamp_of(frame) == 4
        (stream,) = cudaipc.streams([address], timeout=None)
        assert stream.address == os.path.normpath(address)
        assert cudaipc.streams([]) == []


def test_misuse_and_silence_are_named(address: str, caplog: Any) -> None:
    with pytest.raises(cudaipc.TimedOutError, match=r"cam\*' \(0 live there\)"):
        next(cudaipc.batches(f"{address}*", timeout=0.01))
    assert caplog.text.count(f"waiting for a stream at '{address}*'") == 1
    with pytest.raises(ValueError, match="not a known pixel format"):
        cudaipc.batches(f"{address}*", format="JPEG")
    with pytest.raises(ValueError, match="abstract addresses"):
        cudaipc.streams("@cam*")
    with pytest.raises(TypeError, match="either subscribers, or patterns"):
        cudaipc.batches([address, cudaipc.Subscriber(address)])
    with pytest.raises(TypeError, match="format needs a pattern"):
        cudaipc.batches([cudaipc.Subscriber(address)], format="RGB")
