"""The programs in the zip, with GStreamer's own build. `make test-windows` runs this in Wine."""

import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cudaipc

PATIENCE = 60
VIDEO = "videotestsrc num-buffers=20 pattern=ball ! video/x-raw,format=NV12,width=320,height=240"
LOSSLESS = "rscudaipcsink delivery=lossless wait-for-subscribers=1 sync=false"


@pytest.fixture
def name(request):
    """An address as a user would write it."""
    return f"cam-{os.getpid()}-{abs(hash(request.node.name))}"


@pytest.fixture
def start():
    processes = []

    def run(line, *more):
        pipe, (program, *arguments) = subprocess.PIPE, line.split()
        processes.append(
            subprocess.Popen([f"{program}.exe", *arguments, *more], stdout=pipe, stderr=pipe)
        )
        return processes[-1]

    yield run
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def pretend_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", os.environ["CUDAIPC_PRETEND_DRIVER"], prepend=os.pathsep)
    monkeypatch.setenv("GST_REGISTRY_1_0", str(tmp_path.parent / "registry-with-cuda.bin"))


def output_of(process, status=0):
    output, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, (output + errors).decode(errors="replace")
    return output if status == 0 else output + errors


def digest(start, pipeline, file):
    output_of(start(f"gst-launch-1.0 -q {pipeline} ! filesink", f"location={file.as_posix()}"))
    assert file.stat().st_size == 20 * 320 * 240 * 3 // 2
    return hashlib.sha256(file.read_bytes()).digest()


def stats_of(start, address, holds):
    deadline = time.monotonic() + PATIENCE
    while True:
        output, _ = start(f"cudaipc --json stat {address}").communicate(timeout=PATIENCE)
        stats = json.loads(output)
        if "error" not in stats and holds(stats):
            return stats
        assert time.monotonic() < deadline, stats


def findings(start):
    output, _ = start("cudaipc --json doctor").communicate(timeout=3 * PATIENCE)
    return {it["check"]: (it["verdict"], it["detail"]) for it in json.loads(output)["findings"]}


def test_a_pipeline_that_is_cut_in_two_gives_the_same_bytes(start, name, tmp_path):
    producer = start(f"gst-launch-1.0 -q {VIDEO} ! {LOSSLESS} address={name}")
    cut = digest(start, f"rscudaipcsrc address=/tmp/{name} ! video/x-raw", tmp_path / "cut")
    assert cut == digest(start, VIDEO, tmp_path / "whole")
    output_of(producer)


@pytest.mark.parametrize("mode", ["mmap", "legacy", "pinned"])
def test_cuda_memory_crosses_on_the_pretend_driver(start, name, tmp_path, pretend_gpu, mode):
    cuda = "video/x-raw(memory:CUDAMemory)"
    upload = f"{VIDEO} ! cudaupload ! {cuda} ! {LOSSLESS} ipc-mode={mode} address={name}"
    producer = start(f"gst-launch-1.0 -q {upload}")
    # scripts/windows/test says why nvcodec is loaded first.
    preload = f"--gst-plugin-load={os.environ['GST_PLUGIN_SYSTEM_PATH_1_0']}/gstnvcodec.dll"
    download = f"{preload} rscudaipcsrc address={name} ! {cuda} ! cudadownload ! video/x-raw"
    assert digest(start, download, tmp_path / "cut") == digest(start, VIDEO, tmp_path / "whole")
    output_of(producer)


def test_a_source_carries_on_with_the_publisher_that_follows_a_killed_one(start, name):
    consumer = start(f"gst-launch-1.0 -q rscudaipcsrc address={name} ! fakesink sync=false")
    for _ in range(2):
        producer = start(f"gst-launch-1.0 -q videotestsrc ! rscudaipcsink address={name}")
        stats = stats_of(start, name, lambda it: any(one["sent"] > 20 for one in it["subscribers"]))
        assert [it["pid"] for it in stats["subscribers"]] == [consumer.pid]
        producer.kill()
        producer.wait()


def test_a_lossless_sink_carries_on_when_a_subscriber_is_killed(start, name):
    start(f"gst-launch-1.0 -q videotestsrc ! {LOSSLESS} address={name}")
    slow = "identity sleep-time=100000000 ! fakesink"
    consumer = start(f"gst-launch-1.0 -q rscudaipcsrc address={name} ! {slow}")
    before = stats_of(start, name, lambda it: any(one["held"] for one in it["subscribers"]))
    consumer.kill()
    stats_of(start, name, lambda it: not it["subscribers"])
    with cudaipc.Subscriber(name, timeout=PATIENCE) as frames:
        assert [frames.receive().sequence for _ in range(40)][-1] > before["sent"]


def test_the_first_stream_ever_is_found_when_its_folder_has_another_name(
    start, name, tmp_path, monkeypatch
):
    folder, short = tmp_path / "a long name", ctypes.create_unicode_buffer(1024)
    folder.mkdir()
    assert ctypes.windll.kernel32.GetShortPathNameW(str(folder), short, len(short))
    assert "~" in short.value
    monkeypatch.setenv("LOCALAPPDATA", short.value)
    with cudaipc.Publisher(name):
        output_of(start(f"cudaipc stat {name}"))


def open_handles() -> int:
    """Wine's GetProcessHandleCount gives 0."""
    is_open, flags = ctypes.windll.kernel32.GetHandleInformation, ctypes.c_ulong()
    return sum(bool(is_open(ctypes.c_void_p(it), ctypes.byref(flags))) for it in range(4, 8192, 4))


def test_handles_that_are_on_their_way_when_a_subscriber_leaves_are_closed(start, name):
    video = "videotestsrc pattern=black ! video/x-raw,format=GRAY8,width=16,height=16"
    start(f"gst-launch-1.0 -q {video} ! rscudaipcsink sync=false address={name}")

    def visit() -> None:
        with cudaipc.Subscriber(name, timeout=PATIENCE) as frames:
            frames.receive(PATIENCE)

    visit()
    before = open_handles()
    for _ in range(200):
        visit()
    deadline = time.monotonic() + PATIENCE
    while (after := open_handles()) > before:
        assert time.monotonic() < deadline, (before, after)


def test_a_second_sink_is_refused(start, name):
    with cudaipc.Publisher(name):
        rival = start(f"gst-launch-1.0 videotestsrc ! rscudaipcsink address={name}")
        said, errors = rival.communicate(timeout=PATIENCE)
    assert rival.returncode != 0
    assert b"in use" in said + errors


def test_the_command_lists_a_stream_and_saves_its_picture(start, name, tmp_path):
    picture = np.random.default_rng(1).integers(0, 256, (6, 8, 3), "uint8")
    with cudaipc.Publisher(name, format="RGB") as publisher:
        publisher.send(picture)
        listed = [json.loads(it) for it in output_of(start("cudaipc --json list")).splitlines()]
        assert name in [Path(it["address"]).name for it in listed]
        output_of(start(f"cudaipc snapshot {name}", tmp_path / "a picture.png"))
    assert np.array_equal(Image.open(tmp_path / "a picture.png"), picture)
    output_of(start(f"cudaipc stat {name}"), status=3)


def test_view_passes_a_path_with_backslashes_to_its_pipeline(start, name):
    with cudaipc.Publisher(name, format="GRAY8", delivery="lossless") as publisher:
        viewer = start(f"cudaipc view {name} --host --sink fakesink")
        publisher.wait_for_subscribers(timeout=PATIENCE)
        publisher.send(np.zeros((8, 8), "uint8"))
    output_of(viewer)


def test_the_c_examples_talk_to_each_other(start, name):
    producer = start(f"example-publisher {name}")
    lines = output_of(start(f"example-subscriber {name}")).decode().splitlines()
    assert len(lines) == 100
    assert lines[-1] == "frame 99: GRAY8 640x480, first byte 99, square at x=396"
    output_of(producer)


def test_the_doctor_tries_each_kind_of_memory_and_what_only_windows_has(start, pretend_gpu):
    found = findings(start)
    kinds = [f"{kind} memory" for kind in ("mmap", "legacy", "pinned", "host")]
    for check in [*kinds, "read-only", "addresses", "plugin"]:
        assert found[check][0] == "ok", found[check]
    # Wine keeps no user from a pipe, and the others depend on the machine's load.
    assert {"pipe access", "timers", "fences"} <= found.keys()


def test_published_is_on_the_performance_counter(name):
    with cudaipc.Publisher(name) as publisher, cudaipc.Subscriber(name) as frames:
        before = time.perf_counter_ns()
        publisher.send(np.zeros(1, "uint8"))
        assert before <= frames.receive(PATIENCE).published <= time.perf_counter_ns()


def test_the_doctor_notices_a_fence_that_is_never_submitted(start, name, pretend_gpu, monkeypatch):
    monkeypatch.setenv("PRETEND_CUDA_FAIL", "cuStreamQuery=600")  # "Not ready", and nothing else.
    start(f"cudaipc trial publish-busy {name} mmap 0")
    said = output_of(start(f"cudaipc trial subscribe-busy {name} mmap 0"), status=1)
    assert b"may hold fences back" in said


def test_the_links_of_the_windows_manual_lead_to_files_in_the_zip():
    docs = Path(shutil.which("cudaipc.exe")).parent.parent / "docs"
    links = re.findall(r"\]\(([^:#)]+)[#)]", (docs / "windows.md").read_text(encoding="utf-8"))
    assert links and [link for link in links if not (docs / link).is_file()] == []
