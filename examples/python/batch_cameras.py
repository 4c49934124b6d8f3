"""Several cameras go through one model as a batch.

gst-launch-1.0 videotestsrc is-live=true ! rscudaipcsink address=/tmp/cam0 &
gst-launch-1.0 videotestsrc is-live=true pattern=ball ! rscudaipcsink address=/tmp/cam1 &
python batch_cameras.py /tmp/cam0 /tmp/cam1
"""

import argparse
import contextlib

import torch

import cudaipc


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs one model on several cameras.")
    parser.add_argument("addresses", nargs="+")
    addresses = parser.parse_args().addresses

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Conv2d(3, 10, 7, stride=4).to(device).requires_grad_(False)
    to_input = cudaipc.Converter(width=224, height=224, dtype="float32", fit="crop", device=device)

    with contextlib.ExitStack() as stack:
        cameras = [stack.enter_context(cudaipc.Subscriber(address)) for address in addresses]
        # A camera that is more than 10 ms behind the others joins the next batch.
        for frames in cudaipc.batches(cameras, linger=0.01):
            batch = to_input(frames)
            classes = model(torch.from_dlpack(batch)).mean(dim=(2, 3)).argmax(dim=1).tolist()
            for index, frame, found in zip(batch.indices, batch.frames, classes):
                print(f"{addresses[index]} frame {frame.sequence}: class {found}")


if __name__ == "__main__":
    main()
