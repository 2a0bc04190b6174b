"""A 1-D CNN for strips."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

PER_MILLIVOLT = 4.0  # brings a typical strip to unit variance


class Layer(NamedTuple):
    channels: int
    kernel: int
    stride: int = 1
    pool: int = 1
    groups: int = 0
    """For GroupNorm, or 0 for none. BatchNorm's statistics would differ from hospital to hospital."""


class EcgNet(nn.Module):
    """Convolutions over time, their mean and maximum over the strip, and two dense layers.

    The input is (strips, samples). The convolutions are Conv2d of height one, because only those run
    channels-last, which trains about twice as fast on a CPU.
    """

    def __init__(self, layers: Sequence[Layer], hidden: int, classes: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        width = 1
        for channels, kernel, stride, pool, groups in layers:
            padding = (kernel - stride + 1) // 2
            self.features.append(nn.Conv2d(width, channels, (1, kernel), (1, stride), (0, padding)))
            if pool > 1:
                self.features.append(nn.MaxPool2d((1, pool)))
            if groups:
                self.features.append(nn.GroupNorm(groups, channels))
            self.features.append(nn.ReLU(inplace=True))
            width = channels
        self.head = nn.Sequential(
            nn.LayerNorm(2 * width), nn.Linear(2 * width, hidden), nn.ReLU(), nn.Linear(hidden, classes)
        )

    def forward(self, strips: torch.Tensor) -> torch.Tensor:
        channels_last = (strips * PER_MILLIVOLT).reshape(len(strips), 1, -1, 1).permute(0, 3, 1, 2)
        found = self.features(channels_last)
        peaks = nn.functional.max_pool2d(found, (1, found.shape[3])).flatten(1)
        return self.head(torch.cat([found.mean((2, 3)), peaks], 1))
