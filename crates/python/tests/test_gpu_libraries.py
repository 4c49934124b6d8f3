"""Each array library reads frames in place, and has its own arrays sent."""

import os

import numpy as np
import pytest
from support import held, output_of, wait_until
from test_arrays import noise, random_views

pytestmark = pytest.mark.gpu


def test_pytorch_reads_pictures_in_place_by_both_protocols(pair, address):
    torch = pytest.importorskip("torch")
    for format, shape in (("RGB", (50, 70, 3)), ("RGBP", (3, 50, 70))):
        publisher, frames = pair(address + format, format=format)
        sent = torch.from_numpy(noise(*shape)).cuda()
        publisher.send(sent)
        frame = frames.receive()
        images = [torch.from_dlpack(frame), torch.as_tensor(frame, device="cuda")]
        assert all(it.data_ptr() == frame.pointer and torch.equal(it, sent) for it in images)
        assert torch.equal(torch.from_dlpack(frame.copy()).add_(1), sent + 1)
        del frame
        for _ in range(40):
            publisher.send(sent * 0)
            frames.receive()
        assert torch.equal(images.pop(0), sent) and torch.equal(images.pop(0), sent)
        wait_until(lambda publisher=publisher: held(publisher) == 0)


def test_pytorch_tensors_of_any_type_and_layout_are_sent(pair):
    torch = pytest.importorskip("torch")
    publisher, frames = pair()
    for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.bool, torch.complex64):
        base = (torch.randn(4, 8, 30, 20, device="cuda") > 0).to(dtype)
        views = [base, base[1:3], base[:, 2], base[..., ::3], base.permute(0, 2, 3, 1), base[:0]]
        for view in [*views, base[0, 0, 0, 0], base[0, 0, 0].expand(5, 20), base.cpu()]:
            publisher.send(view)
            received = torch.from_dlpack(frames.receive())
            assert received.dtype == dtype and torch.equal(received, view)
    weights = torch.ones(3, device="cuda", requires_grad=True)
    publisher.send(weights)
    assert torch.equal(torch.from_dlpack(frames.receive()), weights)


def test_pytorch_writes_into_a_loan(pair):
    torch = pytest.importorskip("torch")
    publisher, frames = pair()
    side = torch.cuda.Stream()
    for number, stream in enumerate([None, side] * 5):
        loan = publisher.loan((256, 256), torch.bfloat16)
        with torch.cuda.stream(side):
            torch.cuda._sleep(20_000_000)
            torch.from_dlpack(loan).fill_(number)
        publisher.send(loan, stream=stream)
        assert (torch.from_dlpack(frames.receive()) == number).all()
    assert publisher.stats().copies == {}


@pytest.mark.parametrize("memory", ["auto", "host"])
def test_any_cupy_view_is_sent(pair, memory):
    cupy = pytest.importorskip("cupy")
    publisher, frames = pair(memory=memory)
    for dtype in ("uint8", "int16", "float32", "complex128"):
        base = noise(5, 6, 7, 4, dtype=dtype)
        for view, expected in zip(random_views(cupy.asarray(base), 50), random_views(base, 50)):
            publisher.send(view)
            assert np.array_equal(frames.receive().copy("cpu"), expected)


def test_cupy_and_numba_read_in_place(pair):
    cupy, cuda = pytest.importorskip("cupy"), pytest.importorskip("numba.cuda")
    publisher, frames = pair(format="RGB")
    sent = noise(50, 70, 3)
    publisher.send(cuda.to_device(sent), stream=cuda.stream())
    frame = frames.receive()
    for array in (cupy.from_dlpack(frame), cupy.asarray(frame)):
        assert array.data.ptr == frame.pointer and np.array_equal(array.get(), sent)
    assert cuda.as_cuda_array(frame)[49, 69, 2] == sent[49, 69, 2]
    publisher.send(cupy.asarray(sent)[::-1], stream=cupy.cuda.Stream.null)
    assert np.array_equal(frames.receive().copy("cpu"), sent[::-1])


def test_jax_reads_a_copy_and_has_its_arrays_sent(pair, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    publisher, frames = pair(format="RGB")
    sent = noise(50, 70, 3)
    publisher.send(jnp.asarray(sent) + 1)
    frame = frames.receive()
    assert frame.device == "cuda:0"
    assert np.array_equal(jnp.from_dlpack(frame.copy()) - 1, sent)


def write_to_a_frame(address):
    import torch

    import cudaipc

    image = torch.from_dlpack(cudaipc.Subscriber(address).receive())
    with pytest.raises(RuntimeError, match="illegal memory access"):
        image.add_(1)
        torch.cuda.synchronize()
    os._exit(0)


def test_a_write_fails_the_writer_and_changes_nothing_for_others(pair, address, start):
    pytest.importorskip("torch")
    publisher, frames = pair(memory="mmap", delivery="latest")
    publisher.send(np.zeros(8, "uint8"))
    output_of(start(write_to_a_frame, address))
    assert not np.asarray(frames.receive().copy("cpu")).any()
