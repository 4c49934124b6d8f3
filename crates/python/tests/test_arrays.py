"""What is sent arrives as the right array, in host memory."""

import hashlib
import io
import pickle
import random

import numpy as np
import pytest

import cudaipc

TYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64"


def noise(*shape, dtype="uint8"):
    return np.random.default_rng(1).integers(0, 200, shape).astype(dtype)


def random_views(base, count):
    """Seeded slices, steps, reversals and transpositions of a four-dimensional array."""
    rng = random.Random(7)
    for _ in range(count):
        steps = [rng.choice([1, 1, 1, 2, 3, -1, -2]) for _ in base.shape]
        view = base[tuple(slice(rng.choice([None, 1, 2]), None, step) for step in steps)]
        yield view.transpose(rng.sample(range(4), 4)) if rng.random() < 0.5 else view


@pytest.mark.parametrize("dtype", TYPES.split())
def test_every_element_type_arrives_by_both_protocols(pair, dtype):
    publisher, frames = pair()
    sent = noise(3, 5, dtype=dtype)
    publisher.send(sent)
    frame = frames.receive()
    assert (frame.dtype, frame.shape, frame.device, frame.format) == (dtype, (3, 5), "cpu", None)
    for array in (np.from_dlpack(frame), np.asarray(frame)):
        assert array.dtype == sent.dtype and np.array_equal(array, sent)
        assert array.ctypes.data == frame.pointer


@pytest.mark.parametrize("shape", [(), (0,), (4, 0, 2), (1,), (1, 1, 7), (2,) * 12])
def test_scalars_and_empty_and_deep_tensors_keep_their_shape(pair, shape):
    publisher, frames = pair()
    sent = np.asarray(noise(*shape, dtype="float32"))
    publisher.send(sent)
    frame = frames.receive()
    assert np.array_equal(np.from_dlpack(frame), sent)
    assert np.array_equal(np.asarray(frame.copy()), sent)


def test_any_view_can_be_sent_and_then_overwritten(pair):
    publisher, frames = pair()
    base = noise(5, 6, 7, 4, dtype="int16")
    for view in [*random_views(base, 200), np.broadcast_to(base[0, 0, 0], (3, 9, 4))]:
        expected = view.copy()
        publisher.send(view)
        base += 1
        assert np.array_equal(frames.receive(), expected)
    assert publisher.stats().copies == {"send": 201}


def test_a_loan_is_sent_with_no_copy_and_only_once(pair):
    publisher, frames = pair()
    loan = publisher.loan((2, 3), np.float32, device="cpu")
    np.asarray(loan)[:] = 1.5
    assert publisher.send(loan) == 0
    assert np.array_equal(frames.receive(), np.full((2, 3), 1.5))
    assert publisher.stats().copies == frames.stats().copies == {}
    with pytest.raises(ValueError, match="sent already"):
        publisher.send(loan)


def test_bfloat16_crosses_by_dlpack_alone(pair):
    publisher, frames = pair(memory="host")
    loan = publisher.loan((4,), "bfloat16")
    io.BytesIO(b"12345678").readinto(loan)
    publisher.send(loan)
    publisher.send(frames.receive())
    frame = frames.receive()
    assert frame.dtype == "bfloat16"
    assert hashlib.sha1(frame).digest() == hashlib.sha1(b"12345678").digest()
    with pytest.raises(BufferError, match="use DLPack"):
        np.asarray(frame)


@pytest.mark.parametrize(
    ("format", "shape", "dtype"),
    [
        ("RGB", (5, 7, 3), "uint8"),
        ("BGRA", (5, 7, 4), "uint8"),
        ("GRAY8", (5, 7, 1), "uint8"),
        ("GRAY16_LE", (5, 7, 1), "uint16"),
        ("RGBP", (3, 5, 7), "uint8"),
        ("GBRA", (4, 5, 7), "uint8"),
    ],
)
def test_packed_pictures_end_in_channels_and_planar_ones_start_with_them(
    pair, format, shape, dtype
):
    publisher, frames = pair(format=format)
    sent = noise(*shape, dtype=dtype)
    publisher.send(sent)
    frame = frames.receive()
    assert (frame.format, frame.width, frame.height, frame.shape) == (format, 7, 5, shape)
    assert np.array_equal(np.from_dlpack(frame), sent)


def test_yuv_is_read_by_plane_and_can_be_sent_on(pair):
    publisher, frames = pair(format="NV12")
    sent = (noise(5, 7), noise(3, 4, 2))
    publisher.send(sent)
    publisher.send(frames.receive())
    frame = frames.receive()
    assert [plane.pitch for plane in frame.planes] == [7, 8]
    for plane, copied, expected in zip(frame.planes, frame.copy().planes, sent):
        assert np.array_equal(plane, expected) and np.array_equal(copied, expected)
        assert np.array_equal(np.from_dlpack(plane.copy()), expected)
    for read in (np.asarray, np.from_dlpack):
        with pytest.raises(BufferError, match=r"frame\.planes"):
            read(frame)


def test_opencv_reads_a_frame(pair):
    cv2 = pytest.importorskip("cv2")
    publisher, frames = pair(format="RGB")
    sent = noise(8, 6, 3)
    publisher.send(sent)
    converted = cv2.cvtColor(np.asarray(frames.receive()), cv2.COLOR_RGB2BGR)
    assert np.array_equal(converted, sent[..., ::-1])


def test_a_frame_is_read_only_and_its_copy_is_writable_and_private(pair):
    publisher, frames = pair()
    publisher.send(np.zeros(4), pts=9)
    frame = frames.receive()
    for array in (np.asarray(frame), np.from_dlpack(frame)):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"1").readinto(frame)
    copy = frame.copy()
    np.asarray(copy)[:] = 1
    assert (copy.memory, copy.readonly, copy.pts) == ("private", False, 9)
    assert np.asarray(copy).all() and not np.asarray(frame).any()
    assert frames.stats().copies == {"requested": 1}


def test_dlpack_honours_version_copy_and_device(pair):
    publisher, frames = pair()
    publisher.send(np.zeros(4))
    frame = frames.receive()
    assert '"dltensor"' in repr(frame.__dlpack__())
    assert '"dltensor_versioned"' in repr(frame.__dlpack__(max_version=(1, 1)))
    frame.__dlpack__(copy=True)
    assert frames.stats().copies == {"requested": 1}
    with pytest.raises(BufferError, match="is on cpu"):
        frame.__dlpack__(dl_device=(2, 0))
    assert not hasattr(frame, "__cuda_array_interface__")
    with pytest.raises(TypeError, match="subscribe in the other process"):
        pickle.dumps(frame)


def test_metas_and_times_arrive_as_plain_values(pair):
    publisher, frames = pair(format="GRAY8", framerate=30000 / 1001)
    fields = {"n": None, "b": True, "i": 2**64 - 1, "f": 0.5, "s": "é", "y": b"\0", "m": {"l": [1]}}
    metas = {"one": fields, "many": [{"x": np.float32(2)}, {"x": np.arange(2)}]}
    publisher.send(noise(2, 2), pts=5, duration=6, metas=metas)
    publisher.send(noise(2, 2))
    first, second = frames.receive(), frames.receive()
    assert first.metas == {"one": [fields], "many": [{"x": 2.0}, {"x": [0, 1]}]}
    assert (first.sequence, first.pts, first.duration, first.dts) == (0, 5, 6, None)
    assert (second.sequence, second.pts, second.metas) == (1, 33_366_666, {})
    assert "framerate=(fraction)30000/1001" in second.caps


def test_bad_frames_are_refused_with_the_cause_and_the_stream_goes_on(pair):
    publisher, frames = pair(format="RGB", width=4, height=2)
    good, endless = noise(2, 4, 3), {}
    endless["self"] = endless
    for frame, options, error, cause in [
        ("text", {}, TypeError, "cannot send a str"),
        (noise(4, 2, 3), {}, ValueError, r"are uint8 \[2, 4, 3\], not uint8 \[4, 2, 3\]"),
        (good.astype("float32"), {}, ValueError, "not float32"),
        (good.astype(">u2"), {}, TypeError, "little-endian"),
        (good, {"pts": -1}, ValueError, "pts must be"),
        (good, {"timeout": float("nan")}, ValueError, "timeout must be"),
        (good, {"stream": "fast"}, TypeError, "not a CUDA stream"),
        (good, {"metas": {"a": 1}}, TypeError, "dict or a list of dicts"),
        (good, {"metas": {"a": {"b": object()}}}, TypeError, "cannot hold"),
        (good, {"metas": {"a": {1: 2}}}, TypeError, "must be a str"),
        (good, {"metas": {"a": {"b": 2**64}}}, ValueError, "64 bits"),
        (good, {"metas": endless}, ValueError, "nested"),
    ]:
        with pytest.raises(error, match=cause):
            publisher.send(frame, **options)
    publisher.send(good)
    assert frames.receive().sequence == 0


@pytest.mark.parametrize(
    ("end", "options", "cause"),
    [
        (cudaipc.Subscriber, {"format": "JPEG"}, "not a known pixel format"),
        (cudaipc.Subscriber, {"width": -1}, "width must be"),
        (cudaipc.Subscriber, {"buffer_size": 999}, "from 1 to 256"),
        (cudaipc.Subscriber, {"delivery": "fast"}, "delivery must be"),
        (cudaipc.Publisher, {"format": "JPEG"}, "not a known pixel format"),
        (cudaipc.Publisher, {"width": 4}, "go together"),
        (cudaipc.Publisher, {"memory": "disk"}, "memory must be"),
        (cudaipc.Publisher, {"permissions": 666}, "octal mode"),
    ],
)
def test_a_bad_option_is_named(address, end, options, cause):
    with pytest.raises(ValueError, match=cause):
        end(address, **options)


@pytest.mark.parametrize(("typed", "name"), [("rgba", "RGBA"), (" RGBX ", "RGBx")])
def test_a_pixel_format_may_be_in_any_letter_case(pair, typed, name):
    publisher, frames = pair(format=typed, subscriber={"format": typed})
    publisher.send(noise(2, 3, 4))
    assert (frames.receive().format, frames.stats().copies) == (name, {})
