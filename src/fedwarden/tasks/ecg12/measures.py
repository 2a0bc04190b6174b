"""What is measured on the usual beat of twelve leads. Times are in samples of 10 ms."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from fedwarden.tasks.ecg.beats import BEFORE
from fedwarden.tasks.ecg.description import SHAPE_MEASURES
from fedwarden.tasks.ecg12.resting import FROM_I_AND_II, LEADS, MEASURED

WAVES, SHAPE, P_WAVE, PRINTED = 5 * len(LEADS), SHAPE_MEASURES, 26, 30

_I, _II, _AVR, _AVF, _V1, _V2, _V6 = map(LEADS.index, ("I", "II", "aVR", "aVF", "V1", "V2", "V6"))
_AXES = (-60, -45, -30, -15, 0, 15, 30, 60, 90, 110)
_P_TO_QRS, _QRS_DURATIONS = (9, 12, 14, 16, 18, 21), (9, 11, 13, 15)


def all_leads(usual: Tensor) -> Tensor:
    """From the eight measured leads, each from its level just before the QRS complex."""
    leads = torch.cat([usual[:, :2], usual.new_tensor(FROM_I_AND_II) @ usual[:, :2], usual[:, 2:]], 1)
    return leads - _between(leads, -12, -7).mean(2, keepdim=True)


def shape(one_lead_scale: Tensor) -> Tensor:
    """Over eight leads a complex spreads wider and varies more than in one."""
    return torch.cat([one_lead_scale[:, :3], (one_lead_scale[:, 3:4] + 4) / 3, one_lead_scale[:, 4:]], 1)


def steps(values: Tensor, edges: Sequence[float], width: float) -> Tensor:
    """On which side of each edge a value lies, from -1 to 1: diagnoses are defined by such limits."""
    return torch.tanh((values[:, None] - values.new_tensor(edges)) / width)


def waves(leads: Tensor) -> Tensor:
    """In each lead: the complex's direction by height and by area, its end, the T wave, and its height."""
    qrs = _between(leads, -7, 10)
    top, bottom, area = qrs.amax(2), qrs.amin(2), qrs.abs().sum(2) + 0.1
    height = top - bottom + 0.05
    late, t_wave = _between(leads, 4, 10).sum(2), _between(leads, 17, 37).mean(2)
    found = [2 * (top + bottom) / height, 2 * qrs.sum(2) / area, 4 * late / area, 0.7 * (10 * t_wave).asinh()]
    return torch.cat([*found, height.log()], 1)


def p_wave(leads: Tensor) -> Tensor:
    """When anything moves before the complex, and the course of the wave along the atria's axis."""
    smooth = avg_pool1d(_between(leads[:, [_I, _II, _AVF, _AVR, _V1, _V2, _V6]], -37, -9), 3, 1)
    speed = (smooth[..., 2:] - smooth[..., :-2]).norm(dim=1)
    wave = _between(leads[:, _II] - leads[:, _AVR], -37, -5)
    wave = (wave - wave.median(1, keepdim=True).values)[:, :28]
    courses = [
        1.5 * (speed / (speed.mean(1, True) + 0.003) - 1),
        2 * wave / (wave.abs().amax(1, True) + 0.03),
    ]
    return avg_pool1d(torch.cat(courses, 1), 2)


def printed(leads: Tensor) -> Tensor:
    """The axis, the time from P wave to complex, its duration, and signs of a late right ventricle."""
    qrs = _between(leads, -7, 10)
    net = qrs.amax(2) + qrs.amin(2)
    axis = (torch.atan2(1.15 * net[:, _AVF], net[:, _I]).rad2deg() + 120) % 360 - 120
    late = [
        _between(leads[:, [_I, _AVR, _V1, _V2, _V6]], 3, 9).mean(2),
        _between(leads[:, [_V1]], 0, 11).amax(2),
        _between(leads[:, [_V1]], 2, 11).amax(2),
        _between(leads[:, [_I, _V6]], 2, 11).amin(2),
    ]
    speed = leads[:, MEASURED].diff().norm(dim=1)
    moving = (speed / (0.1 * _between(speed, -9, 9).amax(1, True) + 1e-6)).clamp(max=1)
    before, after = (
        side.cummin(1).values.square().sum(1)
        for side in (_between(moving, -15, 0).flip(1), _between(moving, 0, 17))
    )
    peak, height = _p_peak(leads, before)
    intervals = [steps(-peak - before, _P_TO_QRS, 2), steps(before + after, _QRS_DURATIONS, 1.5)]
    return torch.cat([steps(axis, _AXES, 15), (8 * torch.cat(late, 1)).asinh(), *intervals, height], 1)


def _p_peak(leads: Tensor, onset: Tensor) -> tuple[Tensor, Tensor]:
    """The time and the log height of the likeliest bump that ends before the complex begins."""
    wave = avg_pool1d(leads[:, _II] - leads[:, _AVR] + leads[:, _AVF] / 2, 3, 1, 1)
    bumps = (wave[:, 5:-5] - (wave[:, :-10] + wave[:, 10:]) / 2).clamp(min=0)
    times = torch.arange(bumps.shape[1], device=leads.device) + 5.0 - BEFORE
    bumps = bumps * ((times < -onset[:, None] - 5.5) & (times > -37)) * (-(((times + 17) / 20) ** 2)).exp()
    tallest = bumps.amax(1, keepdim=True)
    votes = (bumps / (tallest + 1e-4)) ** 6
    return (votes * (times + BEFORE)).sum(1) / (votes.sum(1) + 1e-6) - BEFORE, (tallest + 0.02).log() + 2


def _between(beat: Tensor, start: int, stop: int) -> Tensor:
    """Counted from the middle of the QRS complex."""
    return beat[..., BEFORE + start : BEFORE + stop]
