import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden import Referee, WardenSettings

SCALES = st.sampled_from([0, 1e-38, 1e-20, 1e-3, 1, 1e8, 1e15])


@pytest.mark.filterwarnings("error")
@given(
    honest_scale=SCALES,
    odd_scale=SCALES,
    odd_size=st.sampled_from([1, 10, 2**63 - 1]),
    clients=st.integers(1, 7),
    shape=st.sampled_from([(), (2,), (4, 3), (6, 2, 20)]),
    seed=st.integers(0, 99),
)
def test_any_finite_replies_give_finite_scores_and_weights(
    honest_scale, odd_scale, odd_size, clients, shape, seed
):
    rng = np.random.default_rng(seed)
    referee = Referee(
        WardenSettings(baselines={"foolsgold": "observe", "std-num-dagmm": "observe"}), seed=seed
    )
    sent = {"w": np.zeros(shape, np.float32)}
    for round in range(1, 6):
        scales = [odd_scale] + [honest_scale] * (clients - 1)
        replies = {
            client: (
                {"w": np.asarray(scale * rng.normal(size=shape), np.float32)},
                10 if client else odd_size,
            )
            for client, scale in enumerate(scales)
        }
        ruling = referee.judge(round, sent, replies)
        assert all(math.isfinite(s.value) for entry in ruling.record.clients for s in entry.scores.values())
        assert all(np.isfinite(model["w"]).all() for model in ruling.models.values())
        assert ruling.repair or sum(ruling.weights.values()) == pytest.approx(1)
    if clients > 3 and odd_scale > max(1e6 * honest_scale, 1e-10) and odd_size < 100:
        assert referee.verdicts()[0].excluded
