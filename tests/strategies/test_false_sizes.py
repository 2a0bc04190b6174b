"""An overstater stays in unless it also poisons."""

import numpy as np

from fedwarden import Referee, WardenSettings

SIZES = np.geomspace(100, 600, 9).astype(int)


class Federation:
    """Updates grow with the root of the size. Client 4 has its own `along` and `claim`, as multiples."""

    def __init__(self, **settings):
        self.rng, self.round = np.random.default_rng(0), 0
        self.referee = Referee(WardenSettings(**settings), seed=0)

    def play(self, rounds, along, claim):
        signs = np.where(np.arange(9) == 4, along, 1)[:, None]
        reports = np.where(np.arange(9) == 4, claim, 1) * SIZES
        for _ in range(rounds):
            self.round += 1
            steps = 0.35 * signs * self.rng.normal(size=3000) + self.rng.normal(size=(9, 3000))
            steps *= np.sqrt(SIZES)[:, None]
            replies = {client: ({"w": steps[client]}, int(reports[client])) for client in range(9)}
            self.referee.judge(self.round, {"w": np.zeros(3000)}, replies)
        return self.referee.verdicts()[4]


def test_a_false_size_alone_excludes_nobody():
    verdict = Federation(same_training=True).play(8, along=1, claim=10)
    assert verdict.overstated and not verdict.excluded


def test_a_tiny_client_that_overstates_is_allowed_its_noise():
    rng, referee = np.random.default_rng(0), Referee(WardenSettings(same_training=True), seed=0)
    true_sizes = np.where(np.arange(9) == 4, SIZES // 10, SIZES)
    for round in range(1, 9):
        steps = (np.linspace(-2.5, 2.5, 3000) + rng.normal(size=(9, 3000))) * np.sqrt(true_sizes)[:, None]
        replies = {client: ({"w": steps[client]}, int(SIZES[client])) for client in range(9)}
        referee.judge(round, {"w": np.zeros(3000)}, replies)
    verdict = referee.verdicts()[4]
    assert verdict.overstated and not verdict.excluded
