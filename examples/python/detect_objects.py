"""Finds objects in a decoder's frames with DETR, and prints their boxes in the frame's pixels.

    pip install torch torchvision transformers timm
    gst-launch-1.0 filesrc location=clip.mp4 ! qtdemux ! h264parse ! nvh264dec \\
        ! rscudaipcsink address=/tmp/cam0 wait-for-subscribers=1 &
    python detect_objects.py /tmp/cam0

With no GPU, decode with avdec_h264. The model then runs on the CPU.
"""

import argparse
import functools

import torch
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import cudaipc

MODEL = "facebook/detr-resnet-50"


def detect(address: str, threshold: float, step: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForObjectDetection.from_pretrained(MODEL).to(device)
    processor = AutoImageProcessor.from_pretrained(MODEL)

    @functools.lru_cache(maxsize=None)
    def converter_for(width: int, height: int) -> cudaipc.Converter:
        """It does what the processor did in training, but straight from the decoder's NV12."""
        shorter, longer = sorted((width, height))
        size = processor.size
        scale = min(size["shortest_edge"] / shorter, size["longest_edge"] / longer)
        return cudaipc.Converter(
            width=round(width * scale),
            height=round(height * scale),
            dtype="float32",
            mean=processor.image_mean,
            std=processor.image_std,
            antialias=True,
            device=device,
        )

    with cudaipc.Subscriber(address) as frames:
        for frame in frames:
            if frame.sequence % step:
                continue
            batch = converter_for(frame.width, frame.height)(frame)
            output = model(torch.from_dlpack(batch))
            [found] = processor.post_process_object_detection(output, threshold, [batch.shape[2:]])
            boxes = batch.to_frame(0, found["boxes"]).tolist()
            for label, score, box in zip(found["labels"].tolist(), found["scores"].tolist(), boxes):
                corners = " ".join(f"{at:.1f}" for at in box)
                name = model.config.id2label[label]
                print(f"{frame.sequence}: {name} {score:.3f} at {corners}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Finds objects in a stream with DETR.")
    parser.add_argument("address", nargs="?", default="/tmp/cam0")
    parser.add_argument("--threshold", type=float, default=0.9, help="the lowest score to print")
    parser.add_argument("--step", type=int, default=1, help="look at one frame in this many")
    options = parser.parse_args()
    if options.step < 1:
        parser.error("--step must be at least 1")
    with torch.inference_mode():
        detect(options.address, options.threshold, options.step)


if __name__ == "__main__":
    main()
