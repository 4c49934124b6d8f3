"""PyTorch draws straight into shared memory, and GStreamer shows it.

python publish.py /tmp/cam0 &
gst-launch-1.0 rscudaipcsrc address=/tmp/cam0 ! videoconvert ! autovideosink
"""

import argparse
import time

import torch

import cudaipc

WIDTH, HEIGHT, RATE = 640, 360, 30


def main() -> None:
    parser = argparse.ArgumentParser(description="Publishes ripples that PyTorch draws.")
    parser.add_argument("address")
    parser.add_argument("--frames", type=int, default=60 * RATE)
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    rows = torch.arange(HEIGHT, device=device)[:, None, None] - HEIGHT / 2
    columns = torch.arange(WIDTH, device=device)[None, :, None] - WIDTH / 2
    phase = torch.hypot(rows, columns) / 12 + torch.arange(4, device=device)

    with cudaipc.Publisher(
        options.address, format="RGBx", width=WIDTH, height=HEIGHT, framerate=RATE
    ) as publisher:
        publisher.wait_for_subscribers()
        start = time.monotonic()
        for number in range(options.frames):
            time.sleep(max(0, start + number / RATE - time.monotonic()))
            loan = publisher.loan(device=device)
            torch.from_dlpack(loan).copy_(127.5 + 127.5 * torch.sin(phase - number / 5))
            publisher.send(loan)  # subscribers wait for the GPU, and this does not


if __name__ == "__main__":
    main()
