"""`defence = "none"`: the plain strategy, with Warden's records but none of its judgement."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedwarden.instruction import ARRAYS, METRICS, SIZE
from fedwarden.records import ClientRound, RoundRecord, Verdict
from fedwarden.state_file import State
from fedwarden.strategies import inner_state
from fedwarden.strategies.admission import Admitted, Refused, admit, cast
from fedwarden.strategies.replies import (
    credit,
    read_model,
    sent_by,
    size_record,
    to_record,
    views,
    well_formed,
)


class Undefended:
    """Believes every reply that has the model's form."""

    def __init__(self, inner: Strategy) -> None:
        self.last_round = RoundRecord(round=0)
        self._inner = inner
        self._seen: dict[int, Verdict] = {}
        self._claimed: dict[str, int] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._sent = views(arrays)
        self._names = {node.node_id: node.name for node in grid.get_nodes()}
        self._instructions = list(self._inner.configure_train(server_round, arrays, config, grid))
        return self._instructions

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, None]:
        credited = credit(self._instructions, replies)
        contents, refused = well_formed(credited, ARRAYS)
        usable: dict[int, Admitted] = {}
        for node, content in contents.items():
            try:
                size = content.metric_records[size_record(content, SIZE)].get(SIZE)
                usable[node] = admit(read_model(content, ARRAYS), size, self._sent)
            except Refused as problem:
                refused[node] = str(problem)
        self._record(server_round, usable, refused)
        believed = [sent_by(node, credited[node], _content(reply)) for node, reply in usable.items()]
        arrays, _ = self._inner.aggregate_train(server_round, believed)
        model = self._sent if arrays is None else views(arrays)
        return to_record({key: cast(model[key], sent.dtype) for key, sent in self._sent.items()}), None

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

    def _record(self, number: int, usable: dict[int, Admitted], refused: dict[int, str]) -> None:
        total = sum(reply.size for reply in usable.values())
        self.last_round = RoundRecord(round=number)
        for node in sorted(message.metadata.dst_node_id for message in self._instructions):
            verdict = self._seen.setdefault(node, Verdict(node_id=node, name=self._names[node]))
            entry = ClientRound(node_id=node, name=verdict.name, status="absent")
            if node in refused:
                entry.status, entry.reason = "refused", refused[node]
            elif node in usable:
                entry.status = "used"
                entry.reported_size = verdict.reported_size = usable[node].size
                entry.weight = verdict.weight = usable[node].size / total
                self._claimed[str(node)] = self._claimed.get(str(node), 0) + usable[node].size
            self.last_round.clients.append(entry)


def _content(reply: Admitted) -> RecordDict:
    return RecordDict({ARRAYS: to_record(reply.arrays), METRICS: MetricRecord({SIZE: reply.size})})
