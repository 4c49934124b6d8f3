"""Frames become a model's input, in host memory. crates/convert checks the pixels themselves."""

import array
import ctypes
import os
import pickle

import numpy as np
import pytest
from support import PATIENCE, held, join, output_of, wait_until
from test_arrays import noise

import cudaipc


def nv12(width, height):
    return noise(height, width), noise((height + 1) // 2, (width + 1) // 2, 2)


def chw(picture):
    return picture.transpose(2, 0, 1)


def test_frames_of_any_size_and_format_make_one_letterboxed_batch(frame_of):
    red = (np.full((36, 64), 81, "uint8"), np.full((18, 32, 2), (90, 240), "uint8"))
    frames = [None, frame_of(red, "NV12"), None, frame_of(np.full((20, 10), 51, "uint8"), "GRAY8")]
    batch = cudaipc.Converter(width=32, height=32, dtype="float16", fit="letterbox")(frames)
    assert (batch.shape, batch.dtype, batch.device) == ((2, 3, 32, 32), "float16", "cpu")
    assert (batch.indices, batch.frames) == ([1, 3], [frames[1], frames[3]])
    expected = np.full((2, 3, 32, 32), 114 / 255)
    expected[0, :, 7:25] = np.array([1, 0, 0])[:, None, None]
    expected[1, :, :, 8:24] = 0.2
    for images in (np.from_dlpack(batch), np.asarray(batch)):
        assert images.ctypes.data == batch.pointer and np.allclose(images, expected, atol=0.01)


def test_options_are_taken_as_users_write_them(frame_of):
    picture = noise(4, 6, 3)
    mean, std = np.array([0.1, 0.2, 0.3], "float32"), (np.float32(0.5),)
    options = {"format": " bgr", "layout": "HWC", "dtype": np.float32, "device": "CPU"}
    convert = cudaipc.Converter(width=np.int64(6), mean=mean, std=std, antialias=True, **options)
    expected = (picture[..., ::-1] / 255 - mean) / 0.5
    assert np.allclose(convert(frame_of(picture)), expected[None], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"width": -1}, "width cannot be '-1'"),
        ({"dtype": "int8"}, "use one of uint8, float16"),
        ({"mean": 0.5}, "do not apply to uint8"),
        ({"dtype": "float32", "std": [1, 2]}, "one for each channel"),
        ({"device": "gpu"}, "device cannot be"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        cudaipc.Converter(**options)


def test_bad_arguments_are_named(frame_of, pair):
    frame, convert = frame_of(noise(4, 6, 3)), cudaipc.Converter()
    tensors, frames = pair()
    tensors.send(sent := tensors.loan((72,), "uint8", device="cpu"))
    for source, options, error, cause in [
        (noise(4, 6, 3), {}, TypeError, "cannot convert a ndarray"),
        (frame.planes[0], {}, TypeError, "cannot convert a Plane"),
        (frames.receive(), {}, ValueError, "not a picture"),
        ([frame, frame_of(noise(2, 2, 3))], {}, ValueError, "give both width and height"),
        (frame, {"crops": [[0, 0, 1]]}, ValueError, "x1, y1, x2, y2"),
        (frame, {"crops": 3}, TypeError, "x1, y1, x2, y2"),
        ([frame], {"crops": [None, None]}, ValueError, "2 items for 1 frames"),
        ([None], {"crops": [[0, 0, 1, 1]]}, ValueError, "no such frame"),
        (frame, {"out": np.zeros((1, 3, 4, 5), "uint8")}, ValueError, "the batch needs"),
        (frame, {"out": np.zeros((3, 4, 6), "float32")}, ValueError, "out holds float32"),
        (frame, {"out": bytearray(71)}, ValueError, "needs 72"),
        (frame, {"out": bytes(72)}, TypeError, "writable buffer"),
        (frame, {"out": np.frombuffer(bytes(72), "uint8")}, ValueError, "read-only"),
        (frame, {"out": frame}, ValueError, "read-only"),
        (frame, {"out": sent}, ValueError, "sent already"),
        (frame, {"stream": "fast"}, TypeError, "not a CUDA stream"),
    ]:
        with pytest.raises(error, match=cause):
            convert(source, **options)
    with pytest.raises(TypeError, match="use copy"):
        pickle.dumps(convert(frame))


def test_no_frames_make_an_empty_batch():
    batch = cudaipc.Converter(width=8, height=4)([None])
    assert (np.from_dlpack(batch).shape, batch.frames) == ((0, 3, 4, 8), [])


def test_boxes_go_back_to_the_frames_pixels_as_the_kind_that_they_were(frame_of):
    convert = cudaipc.Converter(width=64, height=64, fit="letterbox")
    batch = convert([frame_of(noise(64, 64, 3)), frame_of(nv12(1280, 720), "NV12")])
    boxes, expected = [[0, 14, 32, 32], [1, 0, 64, 64]], [[0, 0, 640, 360], [20, 0, 1280, 720]]
    assert batch.to_frame(1, boxes) == expected and batch.to_frame(-2, boxes) == boxes
    assert batch.to_frame(1, tuple(boxes[0])) == expected[0] and batch.to_frame(1, []) == []
    for dtype, wider in (("float16", "float32"), ("int32", "float32"), ("float64", "float64")):
        given = np.array(boxes, dtype)
        moved = batch.to_frame(np.int64(1), given)
        assert (moved.tolist(), moved.dtype, given.tolist()) == (expected, wider, boxes)
        assert batch.to_frame(1, given[0]).tolist() == expected[0]
        assert batch.to_frame(1, given[:0]).shape == (0, 4)
    with pytest.raises(IndexError, match="no row 2 in a batch of 2"):
        batch.to_frame(2, boxes)
    with pytest.raises(ValueError, match=r"not the shape \(1, 6\)"):
        batch.to_frame(0, np.zeros((1, 6)))


def test_pytorch_gets_its_boxes_back_and_has_its_tensors_written(frame_of):
    torch = pytest.importorskip("torch")
    picture = noise(8, 4, 3)
    frame, out = frame_of(picture), torch.zeros(1, 3, 8, 8, dtype=torch.bfloat16)
    options = {"width": 8, "height": 8, "fit": "letterbox", "device": torch.device("cpu")}
    batch = cudaipc.Converter(dtype=torch.bfloat16, **options)(frame, out=out)
    assert torch.from_dlpack(batch).data_ptr() == out.data_ptr()
    assert np.allclose(out[0, :, :, 2:6].float(), chw(picture) / 255, atol=0.01)
    boxes = torch.tensor([[3, 1, 8, 7]], dtype=torch.float16)
    moved = batch.to_frame(0, boxes)
    assert (moved.tolist(), moved.dtype) == ([[1, 1, 4, 7]], torch.float32)
    assert batch.to_frame(0, boxes[0].long()).tolist() == [1, 1, 4, 7]
    assert np.array_equal(cudaipc.Converter()(frame, crops=moved), [chw(picture[1:7, 1:4])])


def test_each_crop_gets_a_row(frame_of):
    picture, convert = noise(20, 30, 3), cudaipc.Converter(width=4, height=2)
    frame, boxes = frame_of(picture), [[1, 2, 5, 4], [10, 11, 14, 13]]
    expected = [chw(picture[y1:y2, x1:x2]) for x1, y1, x2, y2 in boxes]
    assert np.array_equal(convert(frame, crops=np.array(boxes)), expected)
    assert np.array_equal(convert(frame, crops=boxes[1]), expected[1:])
    assert convert(frame, crops=[]).shape == (0, 3, 2, 4)
    batch = convert([frame, None, frame, frame], crops=[boxes, None, [], np.array(boxes[:1])])
    assert batch.indices == [0, 0, 3] and np.array_equal(batch, [*expected, expected[0]])
    assert batch.to_frame(1, [0, 0, 4, 2]) == boxes[1]


def test_a_crop_meta_holds_for_a_frame_and_for_its_copy(frame_of):
    picture = noise(8, 8, 3)
    frame = frame_of(picture, metas={"crop": {"x": 1, "y": 2, "width": 3, "height": 4}})
    batch = cudaipc.Converter()([frame, frame.copy()])
    assert np.array_equal(batch, [chw(picture[2:6, 1:4])] * 2)


def test_out_is_any_array_or_buffer(frame_of):
    picture, convert = noise(4, 6, 3), cudaipc.Converter(dtype="float32")
    frame, expected = frame_of(picture), chw(picture) / 255
    whole = np.full((3, 3, 4, 12), -1, "float32")
    batch = convert([frame, frame], out=whole[..., ::2])
    assert np.shares_memory(np.from_dlpack(batch), whole)
    assert np.allclose(batch, [expected] * 2) and np.allclose(batch.copy(), whole[:2, ..., ::2])
    assert (whole[2] == -1).all() and (whole[..., 1::2] == -1).all()
    shaped = (ctypes.c_float * 6 * 4 * 3)()
    for out in (bytearray(72 * 4), array.array("f", [0] * 72), shaped, np.zeros(72, "float32")):
        convert(frame, out=out)
        assert np.allclose(np.frombuffer(out, "float32"), expected.ravel())


def test_out_may_be_a_loan(frame_of, pair):
    picture = noise(4, 6, 3)
    publisher, frames = pair(format="BGR", width=6, height=4, memory="host")
    loan = publisher.loan()
    cudaipc.Converter(format="BGR", layout="hwc")(frame_of(picture), out=loan)
    publisher.send(loan)
    assert np.array_equal(frames.receive(), picture[..., ::-1])
    assert publisher.stats().copies == {}


def test_memory_is_used_again_but_only_once_its_arrays_are_gone(pair):
    publisher, frames = pair(format="GRAY8")
    convert, pointers = cudaipc.Converter(), set()
    publisher.send(np.full((4, 4), 99, "uint8"))
    kept = np.from_dlpack(convert(frames.receive()))
    for number in range(20):
        publisher.send(np.full((4, 4), number, "uint8"))
        batch = convert(frames.receive())
        pointers.add(batch.pointer)
        assert (np.asarray(batch) == number).all()
    del batch, convert
    assert len(pointers) == 2 and (kept == 99).all()
    wait_until(lambda: held(publisher) == 0)


def convert_in_a_child(address):
    publisher, convert = cudaipc.Publisher(address, format="GRAY8"), cudaipc.Converter()
    frames = join(publisher, cudaipc.Subscriber(address, timeout=PATIENCE))
    publisher.send(np.full((2, 2), 7, "uint8"))
    frame = frames.receive()
    convert(frame)
    if os.fork() == 0:
        os._exit(np.asarray(convert(frame)).ravel().tolist() != [7] * 12)
    assert os.wait()[1] == 0


@pytest.mark.linux
def test_a_forked_worker_may_use_its_parents_converter(address, start):
    output_of(start(convert_in_a_child, address))


def test_each_subscriber_gets_the_picture_that_it_asks_for(pair, address):
    publisher, small = pair(format="NV12", subscriber={"format": "RGB", "width": 8, "height": 6})
    with join(publisher, cudaipc.Subscriber(address, timeout=PATIENCE)) as whole:
        for _ in range(3):
            publisher.send(nv12(16, 12), pts=5)
            frame, original = small.receive(), whole.receive()
        assert (frame.format, frame.shape, frame.pts, original.width) == ("RGB", (6, 8, 3), 5, 16)
        expected = cudaipc.Converter(width=8, height=6, layout="hwc")(original)
        assert np.array_equal(frame, np.asarray(expected)[0])
        assert (small.stats().copies, whole.stats().copies) == ({"convert": 3}, {})


def test_max_rate_gives_evenly_spaced_frames_and_no_drops(pair, address):
    publisher, frames = pair(format="GRAY8", framerate=30, subscriber={"max_rate": 10})
    for _ in range(12):
        publisher.send(noise(2, 2))
    received = [frames.receive() for _ in range(4)]
    assert [(it.sequence, it.dropped) for it in received] == [(0, 0), (3, 0), (6, 0), (9, 0)]
    with pytest.raises(ValueError, match="not a possible rate"):
        cudaipc.Subscriber(address, max_rate=0)


def test_a_batch_has_a_length_and_an_empty_crop_is_padding(frame_of):
    frame = frame_of(np.zeros((30, 30, 3), "uint8"))
    batch = cudaipc.Converter(width=32)(frame, crops=[[5, 5, 5, 20], [5, 5, 20, 5]])
    assert (len(batch), batch.shape) == (2, (2, 3, 1, 32)) and (np.asarray(batch) == 114).all()
    with pytest.raises(ValueError, match=r"too thin.*give both width and height"):
        cudaipc.Converter(width=32)(frame, crops=[[5, 5, 5.001, 20]])
