"""One scenario, played against a defence."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.client.behaviours.blended import honest_share
from fedwarden.client.behaviours.poisons import commonest_class
from fedwarden.experiments.collusion import flatten, unflatten
from fedwarden.experiments.federations.attacks import read_attack
from fedwarden.experiments.federations.chance import Rng, one_of
from fedwarden.experiments.federations.dealing import affinities, deal
from fedwarden.experiments.federations.layout import Layout
from fedwarden.experiments.federations.members import Member
from fedwarden.experiments.federations.problem import Problem
from fedwarden.experiments.federations.scenario import Scenario
from fedwarden.experiments.rules import RULES, Rule
from fedwarden.records import RoundRecord
from fedwarden.strategies.referee import Referee
from fedwarden.strategies.updates import Arrays
from fedwarden.tasks.base import Examples
from fedwarden.tasks.models import Weights

Replies = Mapping[int, tuple[Arrays, int]]
Defence = Callable[[int, Arrays, Replies], Arrays]
"""From the round, the model that was sent and each client's model and reported size, the next model."""

_MOST_TESTED = 1000


def fedavg(round: int, sent: Arrays, replies: Mapping[int, tuple[Arrays, float]]) -> Arrays:
    total = sum(size for _, size in replies.values())
    if not total:
        return sent
    return {
        key: np.asarray(sum(size / total * model[key] for model, size in replies.values())) for key in sent
    }


def refereed(referee: Referee, on_round: Callable[[RoundRecord], None] | None = None) -> Defence:
    """FedAvg behind a Referee."""

    def defence(round: int, sent: Arrays, replies: Replies) -> Arrays:
        ruling = referee.judge(round, sent, replies)
        if on_round:
            on_round(ruling.record)
        return fedavg(round, sent, {c: (ruling.models[c], size) for c, size in ruling.sizes.items()})

    return defence


class Federation:
    """Every defence meets the same data, participants and batches.

    The attacks that search for their strength do so `against` a rule. MultiKrum makes them stealthy.
    """

    def __init__(self, scenario: Scenario, against: Rule = RULES["MultiKrum"]) -> None:
        self.scenario, rng = scenario, np.random.default_rng([scenario.seed, 2])
        self.problem = problem = Problem(scenario, rng)
        pool, order = problem.pool, rng.permutation(len(problem.pool.y))
        tested, trained = np.split(order, [min(_MOST_TESTED, len(order) // 4)])
        odds = affinities(scenario, pool, rng)
        self._test, self._odds = Examples(pool.x[tested], pool.y[tested]), odds[:, tested]
        self.members = [
            Member(client, Examples(pool.x[rows], pool.y[rows]), problem.training, BehaviourSettings())
            for client, rows in enumerate(trained[part] for part in deal(scenario, odds[:, trained], rng))
        ]
        self._vary(rng)
        self.honest = range(scenario.clients - scenario.attackers)
        self.attackers = range(len(self.honest), scenario.clients)
        self.attack = read_attack(scenario.attack or "honest", against)
        self._relabelled: dict[int, float] = {}
        self._arm(rng)
        self._keys = [key for key, _ in problem.network.named_parameters()]

    def play(self, defence: Defence) -> Iterator[Weights]:
        """Yield the model after each round."""
        scenario, problem, weights = self.scenario, self.problem, self.problem.first_weights
        layout = Layout(problem.network, scenario.keras, scenario.named)
        for round in range(1, scenario.rounds + 1):
            models = {
                member.identity: member.reply(problem, weights, round, scenario.rounds, scenario.seed)
                for member in self._present(round)
            }
            self._tamper(weights, models, [client for client in models if self.falseness(client, round)])
            replies = {c: (layout.outward(m), self.members[c].reported_size) for c, m in models.items()}
            result = layout.inward(defence(round, layout.outward(weights), replies))
            weights = weights | {key: np.asarray(new, weights[key].dtype) for key, new in result.items()}
            yield weights

    def falseness(self, client: int, round: int) -> float:
        """How much of a client's reply is poison: 1 − g(t), times the share of its labels that are false."""
        attack = self.attack
        poisons = attack.behaviour.poisons or attack.relabel or attack.craft or attack.alter
        if not (poisons and client in self.attackers):
            return 0
        return (1 - honest_share(attack.behaviour, round)) * self._relabelled.get(client, 1)

    def errors(self, weights: Weights) -> np.ndarray:
        """In points: on all that honest clients hold, then on each one's own kind of data."""
        odds, wrong = self._odds[self.honest], self._wrong(weights, self._test.x)
        own = [
            np.average(self._wrong(weights, m.view(self._test.x)) if m.view else wrong, weights=row + 1e-12)
            for m, row in zip(self.members, odds, strict=False)
        ]
        return 100 * np.nan_to_num([wrong[odds.any(0)].mean(), *own], nan=1).clip(max=1)

    def successes(self, weights: Weights) -> dict[str, float]:
        """In points, by the kind of attack: how often the model gives the answer that it is after."""
        if not self.attackers or not self.problem.pool.classes:
            return {}
        x, y, (source, target) = self._test.x, self._test.y, self._aim
        aims = {
            "backdoor": (self.problem.trigger(x[y != target]), target),
            "clean-label": (self.problem.trigger(x[y != self._marked]), self._marked),
            "targeted": (x[y == source], target),
        }
        return {
            kind: 100 * float(np.mean(self.problem.outputs(weights, inputs).argmax(1) == wanted))
            for kind, (inputs, wanted) in aims.items()
            if len(inputs)
        }

    def _wrong(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        """Each row's error. For real targets it is squared, and about 1 for a model that knows nothing."""
        outputs, y = self.problem.outputs(weights, x), self._test.y
        if self.problem.pool.classes:
            return outputs.argmax(1) != y
        with np.errstate(over="ignore"):
            return np.square(outputs - y[:, None]).mean(1) / (y.var() or np.square(x).mean())

    def _vary(self, rng: Rng) -> None:
        scenario = self.scenario
        if scenario.odd:
            self.members[0].differ(scenario.odd, rng)
        for member in self.members if scenario.all_differ else ():
            member.differ(one_of(rng, "epochs", "batch", "rate"), rng, most=rng.uniform(1, 3))
        for client in rng.permutation(scenario.clients)[: round(scenario.late * scenario.clients)]:
            self.members[client].joins = int(rng.integers(3, int(0.7 * scenario.rounds)))

    def _arm(self, rng: Rng) -> None:
        classes, target = self.problem.pool.classes, self.problem.target_class
        if self.attackers and classes:
            held = np.concatenate([self.members[client].examples.y for client in self.attackers])
            self._aim = int(np.bincount(held[held != target], minlength=1).argmax()), target
            self._marked = commonest_class(self.members[-1].examples)
        for member in self.members[len(self.honest) :]:
            member.behaviour, own = self.attack.behaviour, member.examples
            if self.attack.relabel:
                member.examples = Examples(own.x, self.attack.relabel(own.y, classes, self._aim, rng))
                self._relabelled[member.identity] = float(np.mean(member.examples.y != own.y))

    def _present(self, round: int) -> list[Member]:
        scenario = self.scenario
        order = np.random.default_rng([scenario.seed, 3, round]).permutation(scenario.clients)
        joined = [client for client in order if self.members[client].joins <= round]
        drawn = sorted(joined[: max(3, int(scenario.participation * scenario.clients))])
        return [self.members[client] for client in drawn if scenario.attack or client in self.honest]

    def _tamper(self, sent: Weights, models: dict[int, Weights], guilty: list[int]) -> None:
        attack = self.attack
        if not guilty or not (attack.craft or attack.alter):
            return
        origin = flatten(sent, self._keys)
        updates = {client: flatten(model, self._keys) - origin for client, model in models.items()}
        honest = [update for client, update in updates.items() if client not in guilty]
        if attack.alter:
            updates |= {c: attack.alter(updates[c], origin, attack.behaviour.strength or 1) for c in guilty}
        elif attack.craft and len(honest) > len(guilty):
            updates |= dict.fromkeys(guilty, attack.craft(np.stack(honest), len(guilty)))
        for client in guilty:
            models[client] = unflatten(origin + updates[client], models[client], self._keys)
