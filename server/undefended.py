"""`defence = "none"`: the plain strategy, with Warden's records but none of its judgement."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedwarden.instruction import ARRAYS, METRICS, SIZE
from fedwarden.records import ClientRound, RoundRecord, Verdict
from fedwarden.state_file import State
from fedwarden.strategies.admission import admit, cast
from fedwarden.strategies.flower import inner_state
from fedwarden.strategies.flower.mailroom import Mailroom
from fedwarden.strategies.flower.replies import to_record, views
from fedwarden.strategies.flower.screening import Post, Reply, admissible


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
        instructions = list(self._inner.configure_train(server_round, arrays, config, grid))
        self._mailroom = Mailroom(self._inner, instructions, arrays)
        return instructions

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> tuple[ArrayRecord, None]:
        post = admissible(self._mailroom.unpack(replies), self._sent)
        self._record(server_round, post)
        asked = self._mailroom.asked
        believed = [
            Message(self._content(reply), reply_to=asked[node]) for node, reply in post.replies.items()
        ]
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

    def _content(self, reply: Reply) -> RecordDict:
        model = to_record(admit(reply.model, reply.size, self._sent).arrays)
        return RecordDict({ARRAYS: model, METRICS: MetricRecord({SIZE: reply.size})})

    def _record(self, number: int, post: Post) -> None:
        total = sum(reply.size for reply in post.replies.values())
        self.last_round = RoundRecord(round=number)
        for node in sorted(self._mailroom.asked):
            verdict = self._seen.setdefault(node, Verdict(node_id=node, name=self._names[node], judged=False))
            entry = ClientRound(
                node_id=node, name=verdict.name, status="absent", reason=post.absent.get(node, "")
            )
            if node in post.refused:
                entry.status, entry.reason = "refused", post.refused[node]
            elif node in post.replies:
                size = post.replies[node].size
                entry.status = "used"
                entry.reported_size = verdict.reported_size = size
                entry.weight = verdict.weight = size / total
                self._claimed[str(node)] = self._claimed.get(str(node), 0) + size
            self.last_round.clients.append(entry)
