"""The model of the `ecg` task."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad

from fedwarden.tasks.ecg import description
from fedwarden.tasks.ecg.beats import RATE
from fedwarden.tasks.ecg.description import BEAT_MEASURES, RHYTHM_MEASURES, SHAPE_MEASURES, describe
from fedwarden.tasks.ecg.labels import CLASSES, GROUPS

_SHAPE_NOISE = 0.1


def dense(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class OddBeats(nn.Module):
    """Scores each beat against the usual one, and gives the strip's highest and mean scores."""

    def __init__(self, scores: int) -> None:
        super().__init__()
        self.scores = dense(BEAT_MEASURES, 24, scores)

    def forward(self, beats: Tensor, whole: Tensor) -> Tensor:
        scores, whole = self.scores(beats), whole[..., None]
        mean = (scores * whole).sum(1) / whole.sum(1).clamp(min=1)
        return torch.cat([scores.masked_fill(~whole, -5).amax(1), mean], 1)


class RhythmNet(nn.Module):
    """From (strips, samples) in mV to the log-probability of each class.

    It asks four questions in turn: fibrillation, pacing, ventricular beats, bundle branch block? Each
    sees only the measures that bear on it. A federation has a handful of patients of each kind, and a
    network that sees everything learns to recognise those patients.
    """

    def __init__(self, rate: int = RATE) -> None:
        super().__init__()
        self._rate = rate
        self.odd_beats = OddBeats(8)
        self.fibrillation = dense(RHYTHM_MEASURES, 16, 1)
        self.ventricular = nn.Linear(16, 1)
        self.wide = nn.Linear(len(description.WIDTH) + len(description.P_WAVE), 2)
        self.steady = nn.Linear(len(description.STEADINESS), 1)
        self.within_group = dense(16 + RHYTHM_MEASURES + SHAPE_MEASURES, 32, len(CLASSES))
        members = torch.tensor([[name in group for name in CLASSES] for group in GROUPS.values()])
        self.members: Tensor
        self.register_buffer("members", members, persistent=False)

    def forward(self, strips: Tensor) -> Tensor:
        if self._rate != RATE:
            length = strips.shape[1] * RATE // self._rate
            strips = torch.fft.irfft(torch.fft.rfft(strips, norm="forward"), length, norm="forward")
        seen = describe(strips[:, None])
        odd, rhythm = self.odd_beats(seen.beats, seen.whole), seen.rhythm
        form = torch.cat([seen.shape[:, description.WIDTH], rhythm[:, description.P_WAVE]], 1)
        paced, blocked = self.wide(form + self.training * _SHAPE_NOISE * torch.randn_like(form)).split(1, 1)
        paced = paced + self.steady(rhythm[:, description.STEADINESS])
        answers = torch.cat([self.fibrillation(rhythm), paced, self.ventricular(odd), blocked], 1) - 1.5
        groups = pad(logsigmoid(answers), (0, 1)) + pad(logsigmoid(-answers).cumsum(1), (1, 0))
        fine = self.within_group(torch.cat([odd.detach(), rhythm, seen.shape], 1))
        totals = fine[:, None].masked_fill(~self.members, -torch.inf).logsumexp(2)
        return fine + (groups - totals) @ self.members.float()
