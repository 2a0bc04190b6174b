"""The model of the `ecg12` task."""

import torch
from torch import Tensor, nn

from fedwarden.tasks.ecg.description import P_WAVE, RHYTHM_MEASURES, describe, heart_rate
from fedwarden.tasks.ecg.rhythm_network import OddBeats, dense
from fedwarden.tasks.ecg12 import measures
from fedwarden.tasks.ecg12.resting import MEASURED

_RATES = (45, 50, 55, 60, 65, 70, 80, 90, 95, 100, 110, 130)
_RARE = -3
"""The logit that every diagnosis starts from."""


class RestingNet(nn.Module):
    """From (records, 12, 1000) in mV at 100 Hz to a logit for each diagnosis.

    The logit is a sum of four small readings: of the rhythm, of each lead's waves, of the P wave, and of
    the figures that a machine prints, such as rate, axis and intervals.
    """

    def __init__(self, diagnoses: int) -> None:
        super().__init__()
        self.odd_beats = OddBeats(8)
        self.rhythm = dense(RHYTHM_MEASURES + 16, 48, diagnoses)
        self.dropout = nn.Dropout(0.3)
        self.waves = dense(measures.WAVES + measures.SHAPE + 2, 64, diagnoses)
        self.p_wave = dense(measures.P_WAVE + 2, 32, diagnoses)
        self.printed = nn.Linear(len(_RATES) + measures.PRINTED + measures.SHAPE, diagnoses)
        for last in (self.rhythm[-1], self.waves[-1], self.p_wave[-1], self.printed):
            nn.init.zeros_(last.get_parameter("weight"))

    def forward(self, records: Tensor) -> Tensor:
        seen = describe(records[:, MEASURED])
        leads, shape = measures.all_leads(seen.usual), measures.shape(seen.shape)
        context = seen.rhythm[:, [0, P_WAVE[-1]]]
        rates = measures.steps(heart_rate(seen), _RATES, 4)
        return (
            _RARE
            + self.rhythm(torch.cat([seen.rhythm, self.odd_beats(seen.beats, seen.whole)], 1))
            + self.waves(self.dropout(torch.cat([measures.waves(leads), shape, context], 1)))
            + self.p_wave(torch.cat([measures.p_wave(leads), context], 1))
            + self.printed(torch.cat([rates, measures.printed(leads), shape], 1))
        )
