"""`defence = "none"`: the plain strategy, with Warden's records but none of its judgement."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedwarden.records import ClientRound, RoundRecord, Verdict
from fedwarden.server.plain import Plain
from fedwarden.state_file import State
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.replies import usable


class Undefended:
    """Believes every reply that has the model's form."""

    def __init__(self, inner: Strategy) -> None:
        self.last_round = RoundRecord(round=0)
        self._inner = Plain(inner)
        self._seen: dict[int, Verdict] = {}
        self._claimed: dict[str, float] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._names = {node.node_id: node.name for node in grid.get_nodes()}
        return self._inner.configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, None]:
        result = self._inner.aggregate_train(server_round, replies)
        self._record(server_round)
        return result

    def verdicts(self) -> list[Verdict]:
        total = sum(self._claimed.values()) or 1
        for node, verdict in self._seen.items():
            verdict.reported_share = verdict.audited_share = self._claimed.get(str(node), 0) / total
        return list(self._seen.values())

    def state_dict(self) -> State:
        seen = [verdict.model_dump() for verdict in self._seen.values()]
        return {"inner": inner_state.capture(self._inner), "seen": seen, "claimed": self._claimed}

    def load_state_dict(self, state: State) -> None:
        inner_state.restore(self._inner, state["inner"])
        self._seen = {verdict["node_id"]: Verdict(**verdict) for verdict in state["seen"]}
        self._claimed = state["claimed"]

    def _record(self, number: int) -> None:
        total = sum(reply.size for reply in usable(self._inner.replies))
        self.last_round = RoundRecord(round=number)
        for verdict in self._seen.values():
            verdict.weight = 0
        for reply in sorted(self._inner.replies, key=lambda reply: reply.client):
            node, reason = reply.client, "".join(reply.remarks)
            verdict = self._seen.setdefault(node, Verdict(node_id=node, name=self._names[node], judged=False))
            entry = ClientRound(node_id=node, name=verdict.name, status=reply.status, reason=reason)
            if reply.status == "used":
                entry.reported_size = verdict.reported_size = reply.size
                entry.weight = verdict.weight = reply.size / total
                self._claimed[str(node)] = self._claimed.get(str(node), 0) + reply.size
            self.last_round.clients.append(entry)
