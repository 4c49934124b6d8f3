"""The converter on a GPU. No user code here synchronizes before it reads a result."""

import numpy as np
import pytest
from support import Driver, held, wait_until
from test_arrays import noise
from test_converter import nv12

import cudaipc

pytestmark = pytest.mark.gpu

LETTERBOX = {"width": 64, "height": 48, "fit": "letterbox"}
# GPU cycles: long enough for the CPU to get far ahead.
SLOW = 50_000_000


def on_host(batch):
    return np.asarray(batch.copy("cpu")).astype("float32")


def grey(number):
    return np.full((64, 64), number, "uint8")


@pytest.fixture
def frames(frame_of):
    return [
        frame_of(nv12(321, 181), "NV12", "mmap"),
        None,
        frame_of(noise(50, 30, 4), "BGRA", "mmap"),
        frame_of(nv12(64, 64), "NV12", "pinned"),
    ]


@pytest.mark.parametrize("crops", [None, [[[5, 5, 99.5, 70]] * 40, None, [0, 0, 9, 9], []]])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1),
        ({"dtype": "float16"}, 2e-3),
        ({"dtype": "float32", "layout": "hwc", "antialias": True, "mean": 0.5, "std": 0.5}, 2e-3),
    ],
)
def test_the_gpu_agrees_with_the_cpu(frames, crops, options, tolerance):
    gpu, cpu = (cudaipc.Converter(**LETTERBOX, **options, device=it) for it in (None, "cpu"))
    ours, expected = gpu(frames, crops=crops), cpu(frames, crops=crops)
    assert (ours.device, expected.device, ours.shape) == ("cuda:0", "cpu", expected.shape)
    assert gpu.copies == {} and cpu.copies == {"device": 2}
    assert np.abs(on_host(ours) - on_host(expected)).max() <= tolerance


@pytest.mark.parametrize("stream", [None, 0])
def test_host_frames_are_uploaded_and_counted(frame_of, stream):
    picture, convert = noise(6, 8, 3), cudaipc.Converter(layout="hwc", device="cuda")
    batch = convert(frame_of(picture), stream=stream)
    assert (batch.device, convert.copies) == ("cuda:0", {"device": 1})
    pointer, _ = batch.__cuda_array_interface__["data"]
    assert Driver().read(pointer, picture.size) == picture.tobytes()


def test_a_subscriber_converts_on_the_gpu_and_a_converter_fills_a_loan(pair, address):
    wanted = {"format": "RGB", "width": 8, "height": 6}
    camera, frames = pair(address + "a", wanted, format="GRAY8", memory="mmap")
    relay, results = pair(address + "b", format="BGR", width=4, height=3)
    camera.send(grey(77))
    frame, loan = frames.receive(), relay.loan()
    assert (frame.device, frame.shape) == ("cuda:0", (6, 8, 3))
    cudaipc.Converter(width=4, height=3, format="BGR", layout="hwc")(frame, out=loan)
    relay.send(loan)
    assert (on_host(results.receive()) == 77).all()
    assert (frames.stats().copies, relay.stats().copies) == ({"convert": 1}, {})
    wait_until(lambda: held(camera) == 0)


def test_pytorch_reads_a_batch_in_place_and_gets_its_boxes_back(frames):
    torch = pytest.importorskip("torch")
    expected = on_host(cudaipc.Converter(**LETTERBOX, dtype="float32", device="cpu")(frames))
    for dtype in (torch.float16, torch.bfloat16):
        batch = cudaipc.Converter(**LETTERBOX, dtype=dtype)(frames)
        images = torch.from_dlpack(batch)
        assert (images.dtype, images.data_ptr()) == (dtype, batch.pointer)
        assert images.is_contiguous()
        assert np.allclose(images.float().cpu(), expected, atol=0.01)
        boxes = torch.tensor([[0, 0, 64, 48], [8, 10, 30, 20]], dtype=dtype, device="cuda")
        moved = batch.to_frame(0, boxes)
        assert (moved.device, moved.dtype) == (boxes.device, torch.float32)
        assert np.allclose(moved.cpu(), batch.to_frame(0, boxes.tolist()), atol=1e-3)
        assert torch.equal(batch.to_frame(0, boxes[1]), moved[1])
    convert = cudaipc.Converter(**LETTERBOX)
    by_tensor, by_list = (convert(frames[0], crops=it) for it in (moved, moved.tolist()))
    assert torch.equal(torch.from_dlpack(by_tensor), torch.as_tensor(by_list, device="cuda"))


def warm_up(torch, convert, publisher, frames):
    """Loading a kernel waits for the GPU, which would hide a missing order."""
    publisher.send(grey(0))
    images = torch.from_dlpack(convert(frames.receive()))
    images.add_(images.clone().fill_(0))
    torch.cuda._sleep(1)
    torch.cuda.synchronize()


@pytest.mark.parametrize("way", ["no stream", "the reader's", "another"])
def test_memory_is_reused_while_a_side_stream_has_yet_to_read_it(pair, way):
    torch = pytest.importorskip("torch")
    publisher, frames = pair(format="GRAY8", memory="mmap")
    convert, reading, other = cudaipc.Converter(), torch.cuda.Stream(), torch.cuda.Stream()
    stream = {"the reader's": reading, "another": other}.get(way)
    results, pointers = torch.zeros(8, 1, 3, 64, 64, dtype=torch.uint8, device="cuda"), set()
    warm_up(torch, convert, publisher, frames)
    for number in range(8):
        publisher.send(grey(number + 1))
    for result, frame in zip(results, [frames.receive() for _ in range(8)]):
        with torch.cuda.stream(other):
            torch.cuda._sleep(SLOW // 2)
        batch = convert(frame, stream=stream)
        pointers.add(batch.pointer)
        with torch.cuda.stream(reading):
            images = torch.from_dlpack(batch)
            result.add_(images)
            torch.cuda._sleep(SLOW)
            result.add_(images)
        del batch, images
    assert not reading.query(), "the CPU should be ahead of the GPU"
    reading.synchronize()
    assert [it.unique().tolist() for it in results] == [[2 * n] for n in range(1, 9)]
    assert len(pointers) == 1


@pytest.mark.parametrize("streams", [None, []])
def test_a_frame_stays_on_loan_until_its_conversion_has_run(pair, streams):
    torch = pytest.importorskip("torch")
    publisher, frames = pair(format="GRAY8", memory="mmap", subscriber={"streams": streams})
    convert, slow, writing = cudaipc.Converter(), torch.cuda.Stream(), torch.cuda.Stream()
    pictures = [torch.from_numpy(grey(number)).cuda() for number in range(8)]
    results = torch.zeros(8, 1, 3, 64, 64, dtype=torch.uint8, device="cuda")
    warm_up(torch, convert, publisher, frames)
    for picture, result in zip(pictures, results):
        publisher.send(picture, stream=writing)
        with torch.cuda.stream(slow):
            torch.cuda._sleep(SLOW)
        convert(frames.receive(), out=result, stream=slow)
    slow.synchronize()
    assert [it.unique().tolist() for it in results] == [[n] for n in range(8)]
    wait_until(lambda: held(publisher) == 0)


def test_out_is_written_after_earlier_work_and_before_later_work(pair):
    torch = pytest.importorskip("torch")
    publisher, frames = pair(format="GRAY8", memory="mmap")
    convert, before, after = cudaipc.Converter(), torch.cuda.Stream(), torch.cuda.Stream()
    out = torch.zeros(2, 64, 64, 3, dtype=torch.uint8, device="cuda").permute(0, 3, 1, 2)
    result = torch.zeros_like(out)
    result.add_(out)
    warm_up(torch, convert, publisher, frames)
    publisher.send(grey(5))
    frame = frames.receive()
    with torch.cuda.stream(before):
        torch.cuda._sleep(SLOW)
        out.fill_(9)
    assert convert(frame, out=out).pointer == out.data_ptr()
    with torch.cuda.stream(after):
        result.add_(out)
        assert [it.unique().tolist() for it in result] == [[5], [9]]


def test_cupy_reads_a_batch_and_has_its_arrays_written(frames):
    cupy = pytest.importorskip("cupy")
    convert = cudaipc.Converter(**LETTERBOX, dtype=cupy.float32)
    expected = on_host(convert(frames))
    with cupy.cuda.Stream(non_blocking=True) as side:
        for stream in (None, side, cupy.cuda.Stream(non_blocking=True)):
            for read in (cupy.from_dlpack, cupy.asarray):
                assert np.array_equal(read(convert(frames, stream=stream)).get(), expected)
        out, flat = cupy.zeros((3, 3, 48, 128), "float32"), cupy.zeros(expected.size, "float32")
        batch = convert(frames, out=out[..., ::2])
        assert np.array_equal(out.get()[..., ::2], expected) and not out[..., 1::2].any()
        only_interface = {"__cuda_array_interface__": flat.__cuda_array_interface__}
        convert(frames, out=type("Binding", (), only_interface)(), stream=side)
        assert np.array_equal(flat.get(), expected.ravel())
        moved = batch.to_frame(0, cupy.asarray([[8, 10, 30, 20]]))
        assert np.allclose(moved.get(), batch.to_frame(0, [[8, 10, 30, 20]]))
