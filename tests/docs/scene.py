"""Where a block of the docs runs: a directory of its own, and what the block takes as given."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from blocks import ROOT, Block

import cudaipc

PATIENCE = 60
PICTURES = "video/x-raw,format=NV12,width=320,height=240"

# What takes the place of all that needs a GPU, a display or a newer GStreamer.
STAND_INS = {
    "nvh264dec": "openh264dec",
    "nvh264enc": "x264enc tune=zerolatency speed-preset=ultrafast",
    "cudadownload": "identity",
    "objectdetectionoverlay": "identity",
    "autovideosink": "fakesink",
    "cudaipc view": "cudaipc view --sink fakesink",
    '"cuda"': '"cpu"',
    **({} if importlib.util.find_spec("torch") else {"torch": "numpy"}),
}
MODELS = """
def model(images):
    return [[[8, 8, 32, 32]] for _ in images]

def detect(frame):
    return [{"x": 8, "y": 8, "width": 24, "height": 24, "label": "cat"}]
"""
DETECTOR = """
import cudaipc
with cudaipc.Publisher("site/cam0.boxes") as results:
    for frame in cudaipc.Subscriber("site/cam0"):
        results.send_results(frame, {"region-of-interest": detect(frame)})
"""


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Scene:
    def __init__(self, directory: Path) -> None:
        self.directory, self.site = directory, directory / "site"
        self.site.mkdir()
        self.environment = {**os.environ, "CUDAIPC_PATH": str(self.site), "PYTHONUNBUFFERED": "1"}
        self.processes: list[subprocess.Popen[bytes]] = []
        # Those that end by themselves, once their stream has been read.
        self.producers: list[subprocess.Popen[bytes]] = []
        self.has_stand_ins = False

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        with open(self.directory / "output", "ab") as output:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def launch(self, pipeline: str) -> subprocess.Popen[bytes]:
        return self.start("gst-launch-1.0", "-q", *pipeline.split())

    def output(self) -> str:
        return (self.directory / "output").read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert not any(it.poll() for it in self.processes), "a process has failed"
            assert time.monotonic() < deadline, "the condition never came to hold"
            time.sleep(0.02)

    def streams(self) -> dict[str, cudaipc.Stream]:
        return {Path(it.address).name: it for it in cudaipc.streams(self.directory, self.site)}

    def streams_in_use(self) -> set[str]:
        """Those of which some subscriber has used a few frames."""
        streams = self.streams().items()
        return {name for name, it in streams if any(s.sent - s.held > 2 for s in it.subscribers)}

    def provide(self, need: str) -> None:
        if need == "stand-ins":
            self.has_stand_ins = True
        elif need == "a producer":
            sink = "rscudaipcsink address=cam0 delivery=lossless wait-for-subscribers=1 sync=false"
            self.producers.append(self.launch(f"videotestsrc num-buffers=5 ! {PICTURES} ! {sink}"))
        elif need == "a site":
            camera = f"videotestsrc is-live=true ! {PICTURES} ! rscudaipcsink address=site/cam"
            self.launch(f"{camera}0 {camera}1")
            self.wait_until(lambda: [it.state for it in self.streams().values()] == ["flowing"] * 2)
        elif need == "a detector":
            self.start(sys.executable, "-c", MODELS + DETECTOR)
        elif need == "a clip":
            encode = f"{STAND_INS['nvh264enc']} ! h264parse ! mp4mux ! filesink location=clip.mp4"
            maker = self.launch(f"videotestsrc num-buffers=10 ! {PICTURES} ! {encode}")
            assert maker.wait(PATIENCE) == 0
        else:
            port = free_port()
            self.environment["CAMERA"] = f"rtsp://127.0.0.1:{port}/cam"
            self.start(str(ROOT / "meson-pipelines/sets/pretend_camera.py"), str(port))

            def is_listening() -> bool:
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            self.wait_until(is_listening)

    def run(self, block: Block) -> subprocess.Popen[bytes]:
        """Starts it, with the paths and the port moved to where they disturb nobody."""
        code = block.code
        if block.language == "console":
            code = "".join(re.findall(r"^\$ (.*\n)", code, re.M))
        places = {"/tmp/": f"{self.directory}/", "/run/site": self.site, "9464": free_port()}
        code = re.sub("|".join(places), lambda it: str(places[it[0]]), code)
        for real, stand_in in STAND_INS.items() if self.has_stand_ins else ():
            code = code.replace(real, stand_in)
        if block.language == "python":
            return self.start(sys.executable, "-c", (MODELS if self.has_stand_ins else "") + code)
        script = re.sub(r" &$", " & started+=($!)", code, flags=re.M)
        script += 'for job in "${started[@]}"; do wait "$job"; done'
        return self.start("bash", "-e", "-o", "pipefail", "-c", script)

    def close(self) -> None:
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        print(self.output() if self.processes else "")
