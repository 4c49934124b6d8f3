"""Python at one end, and the plugin or an example at the other."""

import os
import sys
import threading
import time

import numpy as np
import pytest
from support import PATIENCE, ROOT, has_element, output_of

import cudaipc

SINK = "rscudaipcsink delivery=lossless wait-for-subscribers=1 sync=false address="


def test_a_pipeline_sends_the_format_that_is_asked_for(address, launch):
    producer = launch(f"videotestsrc num-buffers=5 pattern=red ! {SINK}{address}")
    wanted = {"format": "RGBP", "width": 30, "height": 20}
    with cudaipc.Subscriber(address, timeout=PATIENCE, **wanted) as frames:
        received = list(frames)
    # A frame that was under way before the pipeline heard the wish is dropped, and counted.
    numbers = range(received[0].dropped, 5)
    assert [frame.pts for frame in received] == pytest.approx([n * 1e9 / 30 for n in numbers])
    red = np.broadcast_to(np.array([255, 0, 0])[:, None, None], (3, 20, 30))
    assert all(np.array_equal(np.from_dlpack(frame), red) for frame in received)
    output_of(producer)


def test_padded_rows_read_as_the_pipeline_wrote_them(address, launch):
    source = "videotestsrc num-buffers=1 pattern=colors ! video/x-raw,format=RGB,width=7,height=5"
    padded = np.frombuffer(output_of(launch(f"{source} ! fdsink")), "uint8").reshape(5, 24)
    launch(f"{source} ! {SINK}{address}")
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        frame = frames.receive()
    assert np.array_equal(frame, padded[:, :21].reshape(5, 7, 3))
    assert bytes(frame.copy()) == padded[:, :21].tobytes()


@pytest.mark.parametrize("memory", ["host", pytest.param("mmap", marks=pytest.mark.gpu)])
def test_a_pipeline_plays_what_python_sends(address, launch, memory):
    consumer = launch(f"rscudaipcsrc address={address} ! video/x-raw ! fdsink sync=false")
    pictures = np.random.default_rng(1).integers(0, 256, (10, 6, 8, 3), "uint8")
    options = {"format": "RGB", "framerate": 30, "delivery": "lossless", "memory": memory}
    with cudaipc.Publisher(address, **options) as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for picture in pictures:
            publisher.send(picture)
    assert output_of(consumer) == pictures.tobytes()


def test_regions_come_back_from_a_pipeline(address, launch):
    launch(f"rscudaipcsrc address={address} ! {SINK}{address}2")
    region = {"x": 1, "y": 2, "width": 3, "height": 4, "type": "cat"}
    with cudaipc.Publisher(address, format="GRAY8") as publisher:
        publisher.send(np.zeros((8, 8), "uint8"), metas={"region-of-interest": region})
        with cudaipc.Subscriber(address + "2", timeout=PATIENCE) as frames:
            (received,) = frames.receive().metas["region-of-interest"]
    assert region.items() <= received.items()


def test_a_filter_that_passes_pts_keeps_capture_times(address, launch):
    launch(f"rscudaipcsrc address={address} ! {SINK}{address}2")
    step, times = 40_000_000, []
    frames = cudaipc.Subscriber(address + "2", timeout=PATIENCE)
    with frames, cudaipc.Publisher(address, format="GRAY8") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        reader = threading.Thread(target=lambda: times.extend(frame.pts for frame in frames))
        reader.start()
        start = time.monotonic()
        for number in range(30):
            # The filter takes 25 ms longer for every other frame.
            time.sleep(max(0, start + number * step / 1e9 + number % 2 / 40 - time.monotonic()))
            publisher.send(np.zeros((8, 8), "uint8"), pts=number * step)
        publisher.close(PATIENCE)
        reader.join(PATIENCE)
    assert np.median(abs(np.diff(times) - step)) < step / 50


@pytest.mark.gpu
def test_a_decoded_file_gives_a_model_the_same_outputs_in_another_process(address, launch):
    clip = os.environ.get("CUDAIPC_TEST_CLIP")
    if not clip or not has_element("cudaconvertscale"):
        pytest.skip("needs an H.264 MP4 file in CUDAIPC_TEST_CLIP, and nvcodec's cudaconvertscale")
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    layers = [torch.nn.Unfold(16, stride=16), torch.nn.Flatten(), torch.nn.Linear(3 * 640**2, 8)]
    model = torch.nn.Sequential(*layers).cuda().requires_grad_(False)

    def infer(image):
        return model(image[None].float().contiguous() / 255)

    decode = f"filesrc location={clip} ! qtdemux ! h264parse ! nvh264dec ! cudaconvertscale"
    caps = "video/x-raw(memory:CUDAMemory),format=RGBP,width=640,height=640"
    raw = output_of(launch(f"{decode} ! {caps} ! cudadownload ! video/x-raw ! fdsink"))
    images = torch.frombuffer(bytearray(raw), dtype=torch.uint8).reshape(-1, 3, 640, 640)
    expected = torch.cat([infer(image.cuda()) for image in images])

    producer = launch(f"{decode} ! {caps} ! {SINK}{address}")
    wanted = {"format": "RGBP", "width": 640, "height": 640}
    with cudaipc.Subscriber(address, timeout=PATIENCE, **wanted) as frames:
        outputs = torch.cat([infer(torch.from_dlpack(frame)) for frame in frames])
        stats = frames.stats()
    assert len(expected.unique(dim=0)) > 1
    assert torch.equal(outputs, expected)
    assert (stats.memory, stats.copies) == ("mmap", {})
    output_of(producer)


@pytest.mark.gpu
@pytest.mark.parametrize(("mode", "memory"), [("auto", "legacy"), ("mmap", "mmap")])
def test_deepstreams_decoder_feeds_pytorch(address, launch, mode, memory):
    clip = os.environ.get("CUDAIPC_TEST_CLIP")
    if not clip or not has_element("nvv4l2decoder"):
        pytest.skip("needs an H.264 MP4 file in CUDAIPC_TEST_CLIP, and DeepStream's nvv4l2decoder")
    torch = pytest.importorskip("torch")
    decode = f"filesrc location={clip} ! qtdemux ! h264parse ! nvv4l2decoder"
    to_file = f"nvvideoconvert ! video/x-raw,format=NV12 ! filesink location={address}.raw"
    reference = launch(f"{decode} ! {to_file}")

    producer = launch(f"{decode} ! {SINK}{address} ipc-mode={mode}")
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        planes = [torch.from_dlpack(it).flatten().cpu() for frame in frames for it in frame.planes]
        assert frames.stats().memory == memory
    output_of(producer)
    output_of(reference)
    assert np.array_equal(torch.cat(planes), np.fromfile(f"{address}.raw", "uint8"))


def test_the_examples_run(address, launch, start):
    pytest.importorskip("torch")

    def example(name, *arguments):
        return start([sys.executable, ROOT / "examples/python" / name, *arguments])

    analytics = example("two_analytics.py", "--address", address + "a", "--frames", "20")
    publisher = example("publish.py", address + "p", "--frames", "20")
    viewer = launch(f"rscudaipcsrc address={address}p ! video/x-raw ! fdsink sync=false")
    for name in "xy":
        caps = "video/x-raw,format=NV12"
        launch(f"videotestsrc num-buffers=4 ! {caps} ! {SINK}{address}{name}")
    batching = example("batch_cameras.py", address + "x", address + "y")
    assert len(output_of(viewer)) >= 640 * 360 * 4
    output_of(publisher)
    assert output_of(batching).count(b"frame") == 8
    output = output_of(analytics)
    assert (output.count(b"brightness"), output.count(b"motion")) == (20, 19)
