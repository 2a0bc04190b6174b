"""Quality Inference (Pejó and Biczók, 2023): credit and blame for how a round changed the accuracy.

It needs labelled data on the server, a different sample of clients in each round, and many rounds.
"""

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.baselines.common import outlier_fence
from fedwarden.strategies.detectors.evidence import CannotJudge, Evidence
from fedwarden.strategies.updates import Updates


class QualityInference:
    """Scores −φ, the points that a client has lost. A round's points are given when the next begins."""

    name = "quality-inference"

    def score(self, state: State, updates: Updates) -> tuple[State, dict[int, Evidence]]:
        if updates.accuracy is None:
            raise CannotJudge("Quality Inference needs labelled data on the server, and there is none.")
        points = state.setdefault("points", {})
        clients = [str(client) for client in updates.clients]
        for client in clients:
            points.setdefault(client, 0)
        aggregated = [client for client, used in zip(clients, updates.trusted, strict=True) if used]
        latest = {"accuracy": updates.accuracy(), "aggregated": aggregated, "replies": len(clients)}
        rounds = state["rounds"] = [*state.get("rounds", [])[-2:], latest]
        _award(points, rounds)
        if len(rounds) == 1:
            raise CannotJudge("Quality Inference has not yet seen a round's effect on the accuracy.")
        if sum(past["replies"] == len(points) for past in rounds) >= 2:
            raise CannotJudge(
                "Quality Inference cannot tell clients apart when all take part in every round."
            )
        fence = outlier_fence(-np.array(list(points.values())))
        return state, {
            int(client): Evidence(
                float(-points[client]),
                fence,
                f"Quality Inference: it has {points[client]} points, under the limit of {-fence:.1f}.",
            )
            for client in clients
        }


def _award(points: dict[str, int], rounds: list[State]) -> None:
    """`rounds` ends with the one now beginning; each holds the accuracy from before its own training."""
    gains = np.diff([past["accuracy"] for past in rounds]).round(12)
    awards = []
    if len(gains) == 2 and gains[1] > gains[0]:
        awards += [(rounds[-2], 1), (rounds[-3], -1)]  # the Good and the Bad
    if len(gains) and gains[-1] < 0:
        awards.append((rounds[-2], -1))  # the Ugly
    for past, award in awards:
        for client in past["aggregated"]:
            points[client] += award
