"""The coordinator's loop: train, evaluate and checkpoint, one round at a time."""

import secrets
from pathlib import Path
from typing import Any, cast

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedwarden.errors import FedwardenError
from fedwarden.figures import Evaluation
from fedwarden.instruction import ARRAYS, CONFIG, Instruction
from fedwarden.records import ClientSummary, Event, RoundRecord, RunSummary
from fedwarden.run_folder import MODEL
from fedwarden.server.attendance import Attendance, Names, Sample
from fedwarden.server.checkpoint import Checkpoint
from fedwarden.server.defence import build_defence, build_strategy
from fedwarden.server.evaluation import OwnData, by_hospitals
from fedwarden.server.orders import Order, new_orders
from fedwarden.server.origin import read_origin
from fedwarden.server.screen import Screen
from fedwarden.server.statements import add_notices
from fedwarden.server.store import RunStore, stored_edition
from fedwarden.server.terms import SCENE, as_stored, changes, terms_of
from fedwarden.settings import CoordinatorSettings
from fedwarden.strategies.flower.replies import to_record, views
from fedwarden.strategies.judgement.ledger import Ledger
from fedwarden.strategies.warden import Warden
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.models import build_model, get_weights

_ATTEMPTS = 3


class Coordinator:
    """Starts the run in `out`, or resumes it.

    `secret` seeds the sampling and Warden's sketches, so hospitals must not know it. Without one, a new
    run draws its own. `scene` is any further text that a resumed run must share. The run belongs to
    `federation`, whose server key signs it; without one it makes a key for itself.
    """

    def __init__(
        self,
        grid: Grid,
        settings: CoordinatorSettings,
        out: Path,
        screen: Screen,
        *,
        secret: int | None = None,
        scene: str = "",
        federation: Path | None = None,
    ) -> None:
        self._settings, self._screen, self._out = settings, screen, out
        self._attendance = Attendance(grid, settings, screen)
        self._task = load_task(settings.task, stored_edition(out), settings)
        self._own_data = OwnData(self._task, settings.eval_data) if settings.eval_data else None
        accuracy = self._own_data.accuracy if self._own_data else None
        build_strategy(settings)  # Bad options must not get into a checkpoint's terms.

        form, usual = get_weights(build_model(self._task, settings.seed)), self._task.training
        facts = self._facts(form, scene)

        def first() -> Checkpoint:
            drawn = secrets.randbits(63) if secret is None else secret
            state = Checkpoint(terms_of(settings, usual) | facts, drawn, form)
            if settings.start_from:
                origin = read_origin(settings.start_from, form, federation, scene)
                if origin.exclusions and settings.defence == "none":
                    raise FedwardenError(
                        'defence = "none" cannot keep the exclusions of the run before: '
                        f"to drop them, give --from {settings.start_from / MODEL}"
                    )
                state.model, state.origin = origin.model, origin.description
                state.carried = [order.model_dump() for order in origin.exclusions]
            return state

        self._store = RunStore(out, federation, screen.say)
        self._state = self._store.open(first, lambda stored: changes(stored, settings, usual, facts))
        self._settings = settings = as_stored(self._state.terms, settings, usual)
        self._defence = build_defence(settings, settings.training, self._state.secret, accuracy)
        if self._state.defence is not None:
            self._defence.load_state_dict(self._state.defence)
        self._ledger = Ledger()
        for record in self._store.folder.records():
            self._remember(record)

    def run(self) -> RunSummary:
        state, settings = self._state, self._settings
        summary = self._publish()
        if summary.finished:
            self._screen.say(f"The run in {self._out} has already finished. A new run needs another folder.")
            return summary
        if state.round:
            self._attendance.note([Event(kind="resumed", text=f"Resumed after round {state.round}.")])
            self._attendance.gather(min(state.attended, settings.hospitals or state.attended))
        else:
            if state.origin:
                self._attendance.note([Event(kind="note", text=f"Started from {state.origin}.")])
            self._attendance.gather(settings.hospitals or 0)
        with self._screen.progress(state.round, settings.rounds):
            while state.round < settings.rounds:
                record = self._play_round(state.round + 1)
                whole = record.model_copy(update={"events": self._attendance.take_events() + record.events})
                self._store.commit(whole)
                self._remember(whole)
                summary = self._publish()
                self._screen.round(record)
        return summary

    def _play_round(self, number: int) -> RoundRecord:
        state = self._state
        instruction = Instruction(
            task=self._settings.task,
            edition=self._task.edition,
            round=number,
            rounds=self._settings.rounds,
            seed=self._settings.seed,
            training=self._settings.training.in_round(number, self._settings.rounds),
        )
        present, replies = self._collect(instruction)
        self._follow_orders()
        arrays, _ = self._defence.aggregate_train(number, list(replies.values()))
        if arrays is not None:
            state.model = dict(views(arrays))
        record = self._defence.last_round.model_copy(deep=True)
        evaluation, notes = self._evaluate(instruction, present)
        record.notes += notes
        if evaluation:
            record.metrics |= evaluation.metrics()
        state.evaluation = evaluation.model_dump() if evaluation else None
        state.round, state.defence, state.attended = number, self._defence.state_dict(), len(present)
        return record

    def _collect(self, instruction: Instruction) -> tuple[Names, dict[int, Message]]:
        """Ask until a quorum answers, and give the hospitals that are still there with the replies."""
        number = instruction.round
        for attempt in range(_ATTEMPTS):
            present = self._attendance.gather()
            seed = f"{self._state.secret}/{number}/{attempt}"
            sample = Sample.draw(present, self._settings.participation, seed)
            arrays, config = to_record(self._state.model), instruction.as_config()
            asked = list(self._defence.configure_train(number, arrays, config, cast(Grid, sample)))
            if self._settings.warden.mode == "enforce":
                add_notices(asked, self._standings)
            replies = self._attendance.exchange(asked)
            if (shortfall := self._attendance.shortfall(present, sample, replies)) is None:
                failed = sample.names.keys() - {node for node in replies if replies[node].has_content()}
                return {node: present[node] for node in present.keys() - failed}, replies
            self._attendance.note(
                [Event(kind="note", text=f"Round {number} missed its quorum: {shortfall}.")]
            )
        raise FedwardenError(
            f"round {number} missed its quorum {_ATTEMPTS} times: {shortfall}. "
            "The same command resumes the run"
        )

    def _follow_orders(self) -> None:
        state = self._state
        given = new_orders(self._out, [Order(**order) for order in state.orders])
        for order in (*(Order(**order) for order in state.carried), *given):
            warden = cast(Warden, self._defence)
            warden.referee.name(order.node_id, order.name)
            (warden.exclude if order.action == "exclude" else warden.readmit)(order.node_id, order.reason)
        state.carried, state.orders = [], state.orders + [order.model_dump() for order in given]

    def _remember(self, record: RoundRecord) -> None:
        self._attendance.remember(record)
        self._ledger.add(record)

    def _excluded(self) -> set[int]:
        enforced = self._settings.warden.mode == "enforce"
        return {v.node_id for v in self._defence.verdicts() if v.excluded and (enforced or v.by_hand)}

    def _evaluate(self, instruction: Instruction, present: Names) -> tuple[Evaluation | None, list[str]]:
        if self._own_data:
            return self._own_data.evaluate(self._state.model), []
        excluded = self._excluded()
        content = RecordDict({ARRAYS: to_record(self._state.model), CONFIG: instruction.as_config()})
        asked = [Message(content, node, MessageType.EVALUATE) for node in present if node not in excluded]
        replies = self._attendance.exchange(asked)
        named = {present[node] or str(node): reply for node, reply in replies.items()}
        return by_hospitals(named, self._task)

    def _publish(self) -> RunSummary:
        stored = self._state.summary
        summary = RunSummary.model_validate_json(stored) if stored else self._summarise()
        self._store.publish(summary)
        self._standings = summary.clients
        return summary

    def _summarise(self) -> RunSummary:
        state, settings = self._state, self._settings
        verdicts = sorted(self._defence.verdicts(), key=lambda verdict: (verdict.name, verdict.node_id))
        clients = [ClientSummary(**verdict.model_dump()) for verdict in verdicts]
        for client in clients:
            if revocation := self._attendance.revoked.get(client.node_id):
                client.revoked, client.weight, client.reasons = True, 0.0, [revocation, *client.reasons]
        if settings.defence != "none":
            self._ledger.settle(clients)
        return RunSummary(
            finished=state.round == settings.rounds,
            rounds=state.round,
            task=settings.task,
            task_edition=self._task.edition,
            defence=settings.defence,
            mode=settings.warden.mode,
            origin=state.origin,
            seed=settings.seed,
            synthetic=settings.synthetic,
            classes=list(self._task.classes),
            clients=clients,
            **(state.evaluation or {}),
        )

    def _facts(self, model: dict[str, Any], scene: str) -> dict[str, Any]:
        source = self._settings.start_from
        return ({"start_from": str(source)} if source else {}) | {
            "task_edition": self._task.edition,
            "the model": f"{len(model)} arrays of {sum(array.size for array in model.values())} values",
            "eval_data": self._own_data.digest() if self._own_data else None,
            SCENE: scene,
        }
