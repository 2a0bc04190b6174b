"""Default plug-in use, with real training on seeds that the fit never met."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from fedwarden import WardenSettings
from fedwarden.experiments.federations.federation import Federation, fedavg
from fedwarden.experiments.federations.scenario import draw
from fedwarden.strategies.detectors.evidence import CannotJudge
from fedwarden.strategies.detectors.size_audit import SizeAudit
from fedwarden.strategies.updates import Updates

pytest.importorskip("sklearn")

USUAL = {"clients": 10, "skew": "none", "spread": 1, "optimizer": "sgd", "pace": 1, "final_rate": 1}
USUAL |= {"epochs": 1, "batch": 16, "steps": 8, "rounds": 12}


def ever_flagged(setting, seed=2_000_000, **fixed):
    audit, state, flagged = SizeAudit(WardenSettings()), {}, set()

    def watching(round, sent, replies):
        models, sizes = zip(*replies.values(), strict=True)
        updates = Updates(
            round, list(replies), np.array(sizes), np.ones(len(sizes), bool), sent, models, seed
        )
        with suppress(CannotJudge):
            flagged.update(
                client for client, found in audit.score(state, updates)[1].items() if found.suspect
            )
        return fedavg(round, sent, replies)

    list(Federation(draw(Path(), seed, (("digits", "mlp"),), setting, **USUAL | fixed)).play(watching))
    return flagged


HONEST = {
    "dirichlet 0.1": {"skew": 0.1},
    "shards": {"skew": "shards"},
    "sole holder": {"skew": "sole"},
    "one giant": {"fixed_steps": True},
    "long converged": {"rounds": 100, "pace": 2},
    **{name: {} for name in ("other epochs", "other batch", "other rate", "own noise", "other gain")},
    "rotated inputs": {"keras": True},
}


@pytest.mark.parametrize("setting", HONEST)
def test_a_client_that_differs_is_no_liar(setting):
    assert not ever_flagged(setting, **HONEST[setting])


@pytest.mark.parametrize("method", ["simple", "batch", "augment"])
def test_each_way_to_overstate_is_found_among_peers_that_train_alike(method):
    assert ever_flagged("alike", attack=f"overstating:method={method}", attackers=1) == {9}
