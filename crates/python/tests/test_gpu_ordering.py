"""No user code here synchronizes, and every result is right all the same."""

import pytest
from support import PATIENCE, held, output_of, wait_until

import cudaipc

pytestmark = pytest.mark.gpu

FRAMES, PARTS, PART = 10_000, 4, 1 << 16


def send_slow_cats(address):
    import torch

    side = torch.cuda.Stream()
    with cudaipc.Publisher(address, delivery="lossless") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for number in range(FRAMES):
            with torch.cuda.stream(side):
                part = torch.full((PART,), number, dtype=torch.int32, device="cuda")
                torch.cuda._sleep(500_000)
                result = torch.cat([part] * PARTS)
            publisher.send(result)
            result.fill_(-1)
            result.record_stream(torch.cuda.current_stream())
        print(publisher.stats().fenced)


def test_numba_gets_ten_thousand_slow_results_from_a_side_stream(address, start):
    pytest.importorskip("torch")
    cuda, numpy = pytest.importorskip("numba.cuda"), pytest.importorskip("numpy")

    @cuda.jit
    def count_right(values, number, counts):
        right = 0
        for index in range(cuda.grid(1), values.size, cuda.gridsize(1)):
            right += values[index] == number
        cuda.atomic.add(counts, number, right)

    try:
        count_right[1, 1](cuda.to_device(numpy.zeros(1, "int32")), 0, cuda.device_array(1, "int32"))
    except AttributeError as error:
        pytest.skip(f"this Numba cannot compile with NumPy {numpy.__version__}: {error}")
    producer = start(send_slow_cats, address)
    counts, stream = cuda.to_device(numpy.zeros(FRAMES, "int32")), cuda.stream()
    with cudaipc.Subscriber(address, timeout=PATIENCE) as frames:
        for frame in frames:
            count_right[16, 256, stream](frame, frame.sequence, counts)
        copies = frames.stats().copies
    stream.synchronize()
    assert (counts.copy_to_host() == PARTS * PART).sum() == FRAMES
    assert int(output_of(producer)) > FRAMES // 2, "most frames should be sent while unfinished"
    assert copies == {}


@pytest.mark.parametrize("streams", ["any", "the right one", "none, which is a lie"])
def test_the_loan_waits_for_a_slow_read_on_a_stream_that_dlpack_never_saw(pair, streams):
    torch = pytest.importorskip("torch")
    writing, reading = torch.cuda.Stream(), torch.cuda.Stream()
    numbers = torch.arange(20, device="cuda")[:, None].repeat(1, 1024)
    results = torch.zeros_like(numbers)
    # Loading a kernel waits for the GPU, which would hide a missing fence.
    results[0].add_(results[1])
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    named = {"any": None, "the right one": [reading]}.get(streams, [])
    publisher, frames = pair(subscriber={"buffer_size": 4, "streams": named})
    for row, result in zip(numbers, results):
        publisher.send(row, stream=writing)
        values = torch.from_dlpack(frames.receive())
        with torch.cuda.stream(reading):
            torch.cuda._sleep(100_000_000)
            result.add_(values)
    reading.synchronize()
    assert torch.equal(results, numbers) == (named != [])


def test_a_frame_dropped_during_a_pytorch_capture_breaks_nothing(pair):
    torch = pytest.importorskip("torch")
    publisher, frames = pair()
    total, graph = torch.zeros(4, device="cuda").add_(0), torch.cuda.CUDAGraph()
    publisher.send(total)
    image = torch.from_dlpack(frames.receive())
    with torch.cuda.graph(graph):
        total.add_(1)
        del image
    graph.replay()
    assert total.tolist() == [1] * 4
    with pytest.raises(cudaipc.TimedOutError):
        frames.receive(timeout=0)
    wait_until(lambda: held(publisher) == 0)


def test_a_frame_dropped_during_a_cupy_capture_breaks_nothing(pair):
    cupy = pytest.importorskip("cupy")
    publisher, frames = pair()
    total = cupy.ones(4)
    total += 1
    publisher.send(total)
    image = cupy.asarray(frames.receive())
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        total += 1
        del image
        stream.end_capture().launch()
        assert total.tolist() == [3] * 4


def send_slowly(address, cycles):
    import time

    import torch

    with cudaipc.Publisher(address, delivery="lossless", format="GRAY8") as publisher:
        publisher.wait_for_subscribers(timeout=PATIENCE)
        for level, delay in enumerate(cycles, 1):
            picture = torch.full((64, 64, 1), level, dtype=torch.uint8, device="cuda")
            torch.cuda._sleep(delay)
            publisher.send(picture)
            time.sleep(delay / 1e9)


@pytest.mark.parametrize("names_streams", [False, True])
def test_with_wait_on_gpu_every_way_to_read_follows_the_write(address, start, names_streams):
    torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")
    side, other = torch.cuda.Stream(), torch.cuda.Stream()
    convert = cudaipc.Converter(format="GRAY8")

    def by_cupy(frame):
        with cupy.cuda.ExternalStream(side.cuda_stream):
            return int(cupy.asarray(frame).max())

    def on_another_stream(frame):
        with torch.cuda.stream(other):
            return torch.from_dlpack(convert(frame, stream=other)).max().item()

    ways = 4 * [
        lambda frame: torch.from_dlpack(frame).max().item(),
        lambda frame: torch.from_dlpack(convert(frame)).max().item(),
        lambda frame: torch.from_dlpack(frame.copy("cpu")).max().item(),
        by_cupy,
        on_another_stream,
    ]
    start(send_slowly, address, [50_000_000] * len(ways))
    streams = [side] if names_streams else None
    frames = cudaipc.Subscriber(address, timeout=PATIENCE, wait_on=" GPU", streams=streams)
    with frames, torch.cuda.stream(side):
        assert [way(frames.receive()) for way in ways] == list(range(1, len(ways) + 1))
        stats = frames.stats()
    assert (stats.gpu_waits > 0, stats.cpu_waits > 0, stats.incomplete) == (True, names_streams, 0)


def test_with_wait_on_gpu_a_killed_publisher_hangs_nothing(address, start, caplog):
    torch = pytest.importorskip("torch")
    producer = start(send_slowly, address, [1_000_000, 1_000_000, 100_000_000_000])
    with cudaipc.Subscriber(address, timeout=PATIENCE, wait_on="gpu") as frames:
        assert [torch.from_dlpack(frames.receive()).max().item() for _ in range(2)] == [1, 2]
        frame = frames.receive()
        producer.kill()
        assert torch.from_dlpack(frame).max().item() != 3
        assert not frame.wait_until_complete()
        with pytest.raises(cudaipc.TimedOutError):
            frames.receive(timeout=0)
        assert frames.stats().incomplete == 1
    assert "frame 2 may be incomplete" in caplog.text
