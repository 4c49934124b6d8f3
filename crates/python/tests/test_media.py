"""Audio is an array of samples, and other media is bytes."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import pytest
from support import PATIENCE, output_of, wait_until
from test_arrays import noise

import cudaipc

AUDIO = "audio/x-raw,format=S16LE,channels=2,rate=8000,layout=interleaved"
ANY = {"media": "any"}
SINK = "rscudaipcsink media=any delivery=lossless wait-for-subscribers=1 sync=false address="


def test_audio_is_samples_by_channels_and_is_timed_by_them(pair: Any) -> None:
    publisher, frames = pair(caps=AUDIO, subscriber=ANY)
    sound = noise(80, 2, dtype="int16")
    forms = [sound, sound.tobytes(), bytearray(sound), np.asfortranarray(sound)]
    for number, form in enumerate(forms):
        publisher.send(form)
        frame = frames.receive()
        assert np.array_equal(frame, sound) and frame.dtype == "int16"
        assert (frame.pts, frame.duration) == (number * 10_000_000, 10_000_000)
    restored = pickle.loads(pickle.dumps(frame.copy()))
    assert (restored.caps, restored.sample_rate, restored.format) == (AUDIO, 8000, None)
    for bad in (sound.T, sound.astype("float32"), sound[:, 0], b"123"):
        with pytest.raises(ValueError, match=r"this audio is int16 \[samples, 2\]"):
            publisher.send(bad)
    with pytest.raises(ValueError, match="only pictures and tensors are lent"):
        publisher.loan()


def test_media_needs_asking_for(pair: Any, address: str) -> None:
    publisher, frames = pair(caps=AUDIO)
    publisher.send(bytes(4))
    with pytest.raises(cudaipc.RefusedError, match=r'is audio/x-raw.*use media="any"'):
        frames.receive()
    wait_until(lambda: not publisher.stats().subscribers)
    with pytest.raises(ValueError, match="media must be"):
        cudaipc.Subscriber(address, media="audio")


def test_a_filter_keeps_the_media(pair: Any, address: str) -> None:
    (source, frames), (filtered, out) = (
        pair(caps=AUDIO, subscriber=ANY),
        pair(f"{address}2", subscriber=ANY),
    )
    source.send(noise(8, 2, dtype="int16"), pts=7)
    frame = frames.receive()
    filtered.send(np.asarray(frame) // 2, like=frame)
    quiet = out.receive()
    assert (quiet.caps, quiet.id, quiet.pts) == (AUDIO, frame.id, 7)
    assert np.array_equal(quiet, np.asarray(frame) // 2)


def test_a_late_joiner_starts_at_the_last_key_frame(address: str) -> None:
    with cudaipc.Publisher(address, caps="video/x-vp8", framerate=30) as publisher:
        for number in range(8):
            publisher.send(bytes([number] * number), key_frame=number % 5 == 0)
        frames = cudaipc.Subscriber(address, media=" Any", timeout=PATIENCE)
        got = [frames.receive() for _ in range(3)]
        assert [bytes(it) for it in got] == [bytes([it] * it) for it in (5, 6, 7)]
        assert [it.is_key_frame for it in got] == [True, False, False]
        assert not publisher.take_key_frame_request()
        frames.request_key_frame()
        wait_until(lambda: publisher.stats() and publisher.take_key_frame_request())
        assert not publisher.take_key_frame_request()


def test_python_hears_what_a_pipeline_plays(address: str, launch: Any) -> None:
    source = f"audiotestsrc num-buffers=200 samplesperbuffer=80 ! {AUDIO}"
    launch(f"{source} ! {SINK}{address}")
    frames = cudaipc.Subscriber(address, media="any", timeout=PATIENCE)
    heard = np.concatenate([np.asarray(frame) for frame in frames])
    assert heard.shape == (16000, 2) and heard.any()
    assert heard.tobytes() == output_of(launch(f"{source} ! fdsink sync=false"))


def test_a_pipeline_plays_pythons_sound(address: str, launch: Any) -> None:
    player = launch(
        f"rscudaipcsrc media=any address={address} ! audioconvert ! {AUDIO} ! fdsink sync=false"
    )
    sound = noise(20, 80, 2, dtype="int16")
    with cudaipc.Publisher(address, caps=AUDIO, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for part in sound:
            publisher.send(part)
    assert output_of(player) == sound.tobytes()


def test_encoded_video_decodes_after_a_relay(address: str, launch: Any) -> None:
    source = "videotestsrc num-buffers=9 pattern=ball ! video/x-raw,width=32,height=16 ! vp8enc"
    decode = "vp8dec ! fdsink sync=false"
    launch(f"{source} ! {SINK}{address}.in")
    player = launch(f"rscudaipcsrc media=any is-live=false address={address} ! {decode}")
    with cudaipc.Publisher(address, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for frame in cudaipc.Subscriber(f"{address}.in", media="any", timeout=PATIENCE):
            publisher.send(frame)
    assert not frame.is_key_frame
    expected = output_of(launch(f"{source} ! {decode}"))
    assert output_of(player) == expected and len(expected) == 9 * 32 * 24
