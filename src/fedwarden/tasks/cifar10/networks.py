"""ResNet-56 (He et al. 2016, section 4.2) and a small CNN."""

import torch
from torch import nn


def resnet56(classes: int) -> nn.Module:
    widths = [16] + [width for width in (16, 32, 64) for _ in range(9)]
    return nn.Sequential(
        *_normed_convolution(3, 16),
        nn.ReLU(),
        *map(_Block, widths[:-1], widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, classes),
    )


def small_cnn(classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 16, 4, stride=4),
        nn.ReLU(inplace=True),
        nn.Conv2d(16, 32, 3),
        nn.MaxPool2d(2),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.Linear(32 * 3 * 3, 64),
        nn.ReLU(inplace=True),
        nn.Linear(64, classes),
    )


def _normed_convolution(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)]


class _Block(nn.Module):
    """A block that widens also halves the image; its shortcut subsamples and pads with zeros."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stride, self.added = outputs // inputs, outputs - inputs
        self.residual = nn.Sequential(
            *_normed_convolution(inputs, outputs, self.stride),
            nn.ReLU(),
            *_normed_convolution(outputs, outputs),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = x
        if self.added:
            shortcut = nn.functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))
        return torch.relu(self.residual(x) + shortcut)
