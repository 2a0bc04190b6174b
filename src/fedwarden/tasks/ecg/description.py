"""A strip as a cardiologist reads it: the usual beat, how each beat differs from it, and the rhythm.

Nearly every measure is a ratio within the strip. Those carry over to new patients, where the raw
signal mostly tells a network who the patient is.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fedwarden.tasks.ecg.beats import BEFORE, RATE, Beats, find_beats

BEAT_MEASURES, RHYTHM_MEASURES, SHAPE_MEASURES = 21, 20, 7
WIDTH = [1, 3, 6]
"""Among the shape measures: how wide and how lopsided the QRS complex is."""
P_WAVE, STEADINESS = [10, 13], [6, 7, 12]
"""Among the rhythm measures: the P wave's size and constancy, and what a pacemaker keeps even."""

_P, _QRS, _T = (
    slice(BEFORE - 28, BEFORE - 7),
    slice(BEFORE - 10, BEFORE + 11),
    slice(BEFORE + 11, BEFORE + 36),
)
_TINY = 1e-6


@dataclass(frozen=True)
class Description:
    usual: Tensor
    """(strips, leads, samples): the mean of the commonest kind of beat, in mV."""
    shape: Tensor
    """(strips, SHAPE_MEASURES), of the usual beat."""
    beats: Tensor
    """(strips, beats, BEAT_MEASURES)"""
    whole: Tensor
    """(strips, beats): false for padding, and for a beat that the strip's edge cuts."""
    rhythm: Tensor
    """(strips, RHYTHM_MEASURES)"""


@torch.no_grad()
def describe(strips: Tensor) -> Description:
    """`strips` is (strips, leads, samples), in mV at 100 Hz. Each measure is of the order of one."""
    found = find_beats(strips)
    whole = found.real & (found.seconds > 0.15) & (found.seconds < strips.shape[2] / RATE - 0.25)
    gaps, paired = found.seconds.diff(), found.real[:, 1:]
    typical = _quantiles(gaps, paired, [0.5], 1.0)
    relative = torch.where(paired, gaps / typical, 1).clamp(0.2, 3).log()
    before, after = (torch.nn.functional.pad(relative, side) for side in ((1, 0), (0, 1)))

    qrs = _unit(_centred(found.windows[..., _QRS]))
    likeness = qrs @ qrs.mT
    # Early beats count for less, or in bigeminy the ectopic beat would be the usual one half of the time.
    votes = torch.sigmoid((likeness - 0.88) * 40) * (whole * (3 * before).clamp(max=0.3).exp())[:, None]
    weights = votes[torch.arange(len(votes)), (votes.sum(2) * whole).argmax(1)]
    weights = weights / (weights.sum(1, keepdim=True) + _TINY)
    usual = (weights[:, None] @ found.windows.flatten(2)).view(len(strips), 1, *found.windows.shape[2:])

    shapes, shape = _shape(found.windows), _shape(usual)
    against = _against(found.windows, usual)
    neighbours = _unlike(likeness.diagonal(1, 1, 2)) * paired
    beats = [
        3 * before, 3 * after, 3 * (before + after), (3 * before).abs(), typical.log().expand_as(before),
        torch.nn.functional.pad(neighbours, (1, 0)), torch.nn.functional.pad(neighbours, (0, 1)),
    ]  # fmt: skip
    measures = torch.cat([torch.stack(beats, 2), against, 2 * (shapes - shape)[..., :5], shapes[..., 1:4]], 2)
    alike = whole & (against[..., 0] < 0.8)
    rhythm = _rhythm(found, relative, alike, against, weights, usual)
    rhythm = torch.cat([2 * typical.log(), rhythm], 1)
    return Description(usual[:, 0], _stressed(shape[:, 0]), measures.clamp(-6, 6), whole, rhythm.clamp(-6, 6))


def heart_rate(seen: Description) -> Tensor:
    """Beats a minute, from the typical interval and the mean of all intervals against it."""
    return 60 / (seen.rhythm[:, 0] / 2 + seen.rhythm[:, 18] / 5).exp()


def _stressed(shape: Tensor) -> Tensor:
    """The spread of the usual complex parts normal from wide within a small part of its range."""
    return torch.cat([shape[:, :3], 4 * (shape[:, 3:4] + 0.7), shape[:, 4:]], 1)


def _shape(windows: Tensor) -> Tensor:
    """Height, three kinds of width, and the T wave's size and direction, whatever the lead's polarity."""
    level = windows[..., BEFORE - 14 : BEFORE - 8].mean(3, keepdim=True)
    qrs, t_wave = windows[..., _QRS] - level, windows[..., _T] - level
    slopes = qrs.diff()
    size, steep, bent, t_size = (_size(part) for part in (qrs, slopes, slopes.diff(), t_wave))
    speed = slopes.square().sum(2).sqrt()
    share = speed / (speed.sum(2, keepdim=True) + _TINY)
    offsets = torch.arange(share.shape[2], device=share.device) - (share.shape[2] - 1) / 2
    spread = (share * offsets.square()).sum(2)
    discord = (qrs.mean(3) * t_wave.mean(3)).sum(2) / (size * t_size)
    return torch.stack(
        [
            size.log() + 1,
            2 * (size / steep).log() - 1,
            2 * (steep / bent).log(),
            2 * (spread + 1).log() - 5.5,
            (t_size / size).log() + 1,
            2 * discord,
            (share * offsets).sum(2),
        ],
        2,
    )


def _against(windows: Tensor, usual: Tensor) -> Tensor:
    """How the QRS complex, the T wave and the P wave of each beat differ from the usual beat's."""
    height = _size(_centred(usual[..., _QRS]))
    measures = []
    for part, level in ((_QRS, _centred), (_T, _centred), (_P, _levelled)):
        own, other = level(windows[..., part]), level(usual[..., part])
        measures += [
            _unlike((_unit(own) * _unit(other)).sum(2)),
            (_size(own - other) / height + 0.03).log() + 2,
        ]
    return torch.stack(measures, 2)


def _rhythm(
    found: Beats, relative: Tensor, alike: Tensor, against: Tensor, weights: Tensor, usual: Tensor
) -> Tensor:
    """How uneven the intervals are, and whether one P wave comes before every usual beat."""
    paired = found.real[:, 1:]
    plain = alike[:, 1:] & alike[:, :-1]
    plain = torch.where(plain.sum(1, keepdim=True) >= 3, plain, paired)
    # Bigeminy and trigeminy repeat after two and three beats. Fibrillation never does.
    changes = [
        _quantiles((relative[:, lag:] - relative[:, :-lag]).abs(), paired[:, lag:], levels, 0.0)
        for lag, levels in ((1, [0.25, 0.5, 1.0]), (2, [0.5]), (3, [0.5]))
    ]
    apart = (relative[:, :, None] - relative[:, None]).abs()
    pairs = torch.triu(plain[:, :, None] & plain[:, None], 1)
    changes += [_quantiles(apart.flatten(1), pairs.flatten(1), [0.15, 0.35, 0.6], 0.0)]
    changes += [_quantiles(relative.diff().abs(), plain[:, 1:] & plain[:, :-1], [0.5], 0.1)]
    unevenness = (torch.cat(changes, 1) + 0.004).log() + 3

    p_waves, p_wave = _levelled(found.windows[..., _P]), _levelled(usual[..., _P])
    height, p_size = _size(_centred(usual[..., _QRS])), _size(p_wave)
    scatter = _quantiles(_size(p_waves - p_wave), alike, [0.5], 0.1)
    directions = _unit(p_waves)
    chance = weights.square().sum(1, keepdim=True)
    agreement = ((weights[:, None] @ directions).square().sum(2) - chance) / (1 - chance).clamp(min=0.1)
    beats = found.real.sum(1, keepdim=True).clamp(min=1)
    atria = [(p_size / height).log() + 2.5, (scatter / height + 0.005).log() + 3, (p_size / scatter).log()]
    return torch.cat(
        [
            unevenness,
            *atria,
            3 * agreement - 1.5,
            _quantiles(against[..., 4], alike, [0.25], 1.0),
            3 * _quantiles(relative, paired, [0.0, 1.0], 0.0),
            3 * (1 - alike.sum(1, keepdim=True) / beats),
            5 * _mean(relative, paired),
            _quantiles(against[..., 1], alike, [0.5], 1.0),
        ],
        1,
    )


def _quantiles(values: Tensor, counted: Tensor, levels: list[float], otherwise: float) -> Tensor:
    """Of each row's counted values, or `otherwise` where a row has none."""
    count = counted.sum(1, keepdim=True)
    places = ((count - 1).clamp(min=0) * values.new_tensor(levels)).round().long()
    ordered = torch.where(counted, values, torch.inf).sort().values
    return torch.where(count > 0, ordered.gather(1, places), otherwise)


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum(1, keepdim=True) / counted.sum(1, keepdim=True).clamp(min=1)


def _centred(waves: Tensor) -> Tensor:
    return waves - waves.mean(3, keepdim=True)


def _levelled(waves: Tensor) -> Tensor:
    """Without the slope, which is the tail of the T wave before, or drift."""
    ramp = torch.linspace(-1, 1, waves.shape[3], device=waves.device)
    return _centred(waves) - (waves @ ramp)[..., None] * (ramp / ramp.square().sum())


def _size(waves: Tensor) -> Tensor:
    """The root mean square over time, of all leads together."""
    return (waves.square().sum((2, 3)) / waves.shape[3] + _TINY).sqrt()


def _unit(waves: Tensor) -> Tensor:
    return torch.nn.functional.normalize(waves.flatten(2), dim=2)


def _unlike(correlation: Tensor) -> Tensor:
    """0 for equal shapes, about 0.8 at a correlation of 0.9, and 2 for unrelated ones."""
    return torch.log1p((1 - correlation).clamp(min=0) / 0.02) / 2
