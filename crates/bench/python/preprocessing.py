"""What a model's input costs without the converter: NV12 to letterboxed RGB, in tuned PyTorch."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch.nn.functional import interpolate

PAD = 114 / 255
# BT.709 with a limited range: from Y, U and V in levels to R, G and B from 0 to 1.
MATRIX = ((1.1644, 0.0, 1.7927), (1.1644, -0.2132, -0.5329), (1.1644, 2.1124, 0.0))
BLACK = (16.0, 128.0, 128.0)


class TunedPyTorch:
    """Stacks the planes, scales them, and converts colour last, on the fewest pixels."""

    def __init__(self, out: torch.Tensor) -> None:
        self.out = out.fill_(PAD)
        matrix = torch.tensor(MATRIX) / 255
        self.matrix = matrix.to(out)
        self.offset = (-matrix @ torch.tensor(BLACK)).to(out)[:, None]

    def __call__(self, lumas: Sequence[torch.Tensor], chromas: Sequence[torch.Tensor]) -> None:
        """Writes a row of `out` for each frame, which must be wider than it is high."""
        count, side = len(lumas), self.out.shape[-1]
        height = round(side * lumas[0].shape[0] / lumas[0].shape[1])
        planes = torch.stack(list(lumas))[:, None], torch.stack(list(chromas)).permute(0, 3, 1, 2)
        scaled = [interpolate(it.to(self.out), (height, side), mode="bilinear") for it in planes]
        yuv = torch.cat(scaled, dim=1).flatten(2)
        rgb = torch.baddbmm(self.offset, self.matrix.expand(count, 3, 3), yuv).clamp_(0, 1)
        top = (side - height) // 2
        self.out[:count, :, top : top + height] = rgb.unflatten(2, (height, side))
