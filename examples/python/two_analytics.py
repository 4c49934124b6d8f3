"""One decoder feeds two analytics processes, and neither copies a frame.

python two_analytics.py clip.mp4    # H.264, decoded on the GPU
python two_analytics.py             # a test pattern, in host memory
"""

import argparse
import multiprocessing
import subprocess

import torch

import cudaipc


def brightness(address: str) -> None:
    with cudaipc.Subscriber(address, timeout=60) as frames:
        for frame in frames:
            luma = torch.from_dlpack(frame.planes[0])  # read-only
            print(f"{frame.sequence}: brightness {luma.float().mean():.1f}", flush=True)


def motion(address: str) -> None:
    previous = None
    with cudaipc.Subscriber(address, timeout=60) as frames:
        for frame in frames:
            luma = torch.from_dlpack(frame.planes[0])
            if previous is not None and previous.shape == luma.shape:
                change = (luma.float() - previous).abs().mean()
                print(f"{frame.sequence}: motion {change:.2f}", flush=True)
            previous = luma  # this keeps its frame on loan


def main() -> None:
    parser = argparse.ArgumentParser(description="One decoder feeds two analytics processes.")
    parser.add_argument("clip", nargs="?", help="an H.264 MP4 file")
    parser.add_argument("--address", default="/tmp/cam0")
    parser.add_argument("--frames", type=int, default=100, help="the length of the test pattern")
    options = parser.parse_args()

    if options.clip:
        source = ["filesrc", f"location={options.clip}"]
        source += ["!", "qtdemux", "!", "h264parse", "!", "nvh264dec"]
    else:
        source = ["videotestsrc", f"num-buffers={options.frames}", "!", "video/x-raw,format=NV12"]
    sink = ["rscudaipcsink", f"address={options.address}"]
    sink += ["delivery=lossless", "wait-for-subscribers=2", "sync=false"]

    spawn = multiprocessing.get_context("spawn")
    workers = [
        spawn.Process(target=work, args=(options.address,), daemon=True)
        for work in (brightness, motion)
    ]
    for worker in workers:
        worker.start()
    subprocess.run(["gst-launch-1.0", "-q", *source, "!", *sink], check=True)
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
