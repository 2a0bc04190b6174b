"""Finding the beats of a whole batch of strips at once, so that a model can do it as its first step."""

from dataclasses import dataclass

import torch
from torch.nn.functional import max_pool1d, pad

RATE = 100
MOST_BEATS = 32
BEFORE, AFTER = 45, 55
"""The samples of a beat's window on either side of the middle of its QRS complex."""

_QRS_HZ = (5.0, 25.0)
_SMOOTHING_HZ = 5.0
_REFRACTORY = 20
_T_WAVE = 38


@dataclass(frozen=True)
class Beats:
    """The beats of each strip in order of time, followed by padding."""

    real: torch.Tensor
    """(strips, beats): false for padding."""
    seconds: torch.Tensor
    """(strips, beats)"""
    windows: torch.Tensor
    """(strips, beats, leads, BEFORE + AFTER), in mV."""


def find_beats(strips: torch.Tensor) -> Beats:
    """`strips` is (strips, leads, samples), in mV at RATE."""
    strength = _qrs_strength(strips)
    tall = strength * (strength == max_pool1d(strength[:, None], 2 * _REFRACTORY + 1, 1, _REFRACTORY)[:, 0])
    heights, places = tall.topk(MOST_BEATS)
    # Even the slowest heart beats five times in a strip, and up to three of the tallest may be artefacts.
    typical = heights[:, 3:6].mean(1, keepdim=True)
    # Near an edge, the complex that would mark a peak as its P or T wave may lie outside the strip.
    inner = (places >= _T_WAVE) & (places < strips.shape[2] - _REFRACTORY)
    real = heights > typical * torch.where(inner, 0.3, 0.6)
    gaps = places[:, :, None] - places[:, None]
    shadow = (heights[:, None] * ((gaps != 0) & (gaps.abs() < _T_WAVE))).amax(2)
    real &= heights > 0.5 * shadow
    places, order = torch.where(real, places, strips.shape[2]).sort()
    count = max(int(real.sum(1).max()), 5)
    real, places = real.gather(1, order)[:, :count], places[:, :count].clamp(1, strips.shape[2] - 2)
    left, top, right = (strength.gather(1, places + shift) for shift in (-1, 0, 1))
    middles = places + (0.5 * (right - left) / (2 * top - left - right).clamp(min=1e-9)).clamp(-0.5, 0.5)
    return Beats(real, middles / RATE, _windows(strips, middles))


def _qrs_strength(strips: torch.Tensor) -> torch.Tensor:
    """The smoothed power in the band of the QRS complex, as an amplitude."""
    length = strips.shape[2]
    hertz = torch.fft.rfftfreq(length, 1 / RATE, device=strips.device)
    low, high = _QRS_HZ
    band = (1 - torch.exp(-((hertz / low) ** 4))) * torch.exp(-((hertz / high) ** 2))
    power = torch.fft.irfft(torch.fft.rfft(strips) * band, length).square().sum(1)
    smooth = torch.fft.irfft(torch.fft.rfft(power) * torch.exp(-((hertz / _SMOOTHING_HZ) ** 2)), length)
    return smooth.clamp(min=0).sqrt()


def _windows(strips: torch.Tensor, middles: torch.Tensor) -> torch.Tensor:
    """Cut between samples, or equal beats would differ by where the samples happened to fall."""
    every = pad(strips, (BEFORE, AFTER), "replicate").unfold(2, BEFORE + AFTER + 1, 1).transpose(1, 2)
    cut = every[torch.arange(len(strips), device=strips.device)[:, None], middles.long()]
    return torch.lerp(cut[..., :-1], cut[..., 1:], middles.frac()[..., None, None])
