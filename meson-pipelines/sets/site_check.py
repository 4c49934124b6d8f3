"""Checks the camera site: `boxes PREVIEW_ADDRESS`, or `sync PICTURE_ADDRESS SOUND_ADDRESS`."""

import sys

import numpy as np
from site_detector import detect, luma

import cudaipc

SIDES = ("x", "y", "width", "height")
MILLISECOND, SAMPLE, FRAME = 1_000_000, 125_000, 20_000_000


def check_boxes(address: str) -> None:
    """The ball moves with every frame, so a box fits no frame but its own."""
    checked = 0
    for frame in cudaipc.Subscriber(address, ignore_eos=True):
        for box in frame.metas.get("region-of-interest", []):
            [ball] = detect(frame)
            if any(box[side] != ball[side] for side in SIDES):
                sys.exit(f"The box {box} is on a frame with {ball}.")
            checked += 1
        if checked == 50:
            print(f"{address}: {checked} boxes are on their own frames.")
            return


def check_sync(picture_address: str, sound_address: str) -> None:
    """The camera swaps black and white, and beeps, on every second."""
    pictures = [(it.pts or 0, luma(it)[0, 0] > 128) for it in cudaipc.Subscriber(picture_address)]
    flashes = [
        now
        for (before, was_white), (now, is_white) in zip(pictures, pictures[1:])
        if was_white != is_white and abs(now - before - FRAME) < 2 * MILLISECOND
    ]
    beeps, heard = [], []
    for sound in cudaipc.Subscriber(sound_address, media="any"):
        start, loud = sound.pts or 0, np.flatnonzero(np.abs(np.asarray(sound)) > 1000)
        beeps += [start + int(sample) * SAMPLE for sample in loud[:1]]
        heard.append(start)
    # A process may have been killed between a flash and its beep.
    flashes = [it for it in flashes if any(0 < start - it < 2 * FRAME for start in heard)]
    flashes = [it for it in flashes if any(0 < it - start < 2 * FRAME for start in heard)]
    offsets = [min(abs(beep - flash) for beep in beeps) / MILLISECOND for flash in flashes]
    print(f"{len(offsets)} flashes are at most {max(offsets):.1f} ms from their beeps.")
    if max(offsets) > 5:
        sys.exit(f"That is over 5 ms: {offsets}")


if __name__ == "__main__":
    if sys.argv[1] == "boxes":
        check_boxes(*sys.argv[2:])
    else:
        check_sync(*sys.argv[2:])
