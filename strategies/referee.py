"""A round's judgement on plain arrays: replies and sizes in, verdicts and weights out."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedwarden.records import ClientRound, Event, RoundRecord, Verdict
from fedwarden.state_file import State
from fedwarden.strategies.admission import Admitted, Refused, admit
from fedwarden.strategies.buffers import find_buffers, hold_to_peers
from fedwarden.strategies.detectors.evidence import Detector
from fedwarden.strategies.detectors.size_audit import start_afresh
from fedwarden.strategies.judgement.judging import judge_round
from fedwarden.strategies.judgement.migrations import STATE_FORMAT, upgraded
from fedwarden.strategies.judgement.repair import Checkpoint, Repairer
from fedwarden.strategies.judgement.scoring import Findings, Scorer, reference
from fedwarden.strategies.judgement.standing import Standing, verdicts
from fedwarden.strategies.judgement.voting import Votes
from fedwarden.strategies.judgement.weighing import shortened, weighed
from fedwarden.strategies.scan.one_pass import scan, sketch
from fedwarden.strategies.updates import Arrays, Updates
from fedwarden.warden_settings import WardenSettings

VOUCHED_ROUNDS = 5


@dataclass(frozen=True)
class Ruling:
    models: dict[int, Arrays]
    """The models to aggregate, by client. An array that needed no change is the caller's own object."""
    sizes: dict[int, int]
    """Their sizes, audited, capped and discounted."""
    record: RoundRecord
    repair: Checkpoint | None = None
    """When set, go on from this state, and aggregate nothing in this round."""

    @property
    def weights(self) -> dict[int, float]:
        total = sum(self.sizes.values())
        return {client: size / total for client, size in self.sizes.items()}


class Referee:
    """Warden's core, which knows nothing of Flower."""

    def __init__(
        self,
        settings: WardenSettings | None = None,
        *,
        seed: int | None = None,
        detectors: Sequence[Detector] = (),
        accuracy: Callable[[Arrays], float] | None = None,
    ) -> None:
        self.settings = settings or WardenSettings()
        self._seed = secrets.randbits(63) if seed is None else seed
        self._accuracy = accuracy
        self._scorer = Scorer(self.settings, detectors, has_server_data=accuracy is not None)
        self._repairer = Repairer()
        self._standings: dict[int, Standing] = {}
        self._events: list[Event] = []
        self._round = 0
        self._origin: np.ndarray | None = None

    def judge(
        self,
        round: int,
        sent: Arrays,
        replies: Mapping[int, tuple[Arrays, object]],
        *,
        refused: Mapping[int, str] | None = None,
        remarks: Mapping[int, str] | None = None,
        absent: Sequence[int] = (),
        carried: Any = None,
    ) -> Ruling:
        """Judge the (model, reported size) that each client returned for the model `sent`.

        `refused`, `remarks` and `absent` put on the record what the caller already knows of the replies.
        """
        self._round = round
        admitted, refusals = self._admit(sent, replies, remarks or {})
        buffers = find_buffers(sent, self.settings.buffers)
        hold_to_peers(list(admitted.values()), sent, buffers)
        trainable = {key: sent[key] for key in sent if key not in buffers and sent[key].size}
        findings, residuals = self._score(sent, trainable, admitted, carried)
        entries, events = judge_round(round, admitted, findings, self._standings, self.settings)
        record = RoundRecord(round=round, events=self._events + events, notes=findings.notes)
        self._events = []
        self._audit_afresh(record)
        repair = self._repair(events, findings, record)
        used = [] if repair else [client for client in admitted if entries[client].status == "used"]
        sizes = [self._standings[client].audited_size for client in used]
        discounts = [findings.discounts.get(client, 1.0) for client in used]
        shares = {client: findings.let_through.get(client, 1.0) for client in used}
        ruling = Ruling(
            {client: shortened(admitted[client].arrays, trainable, shares[client]) for client in used},
            dict(zip(used, weighed(sizes, discounts, self.settings.size_cap), strict=True)),
            record,
            repair,
        )
        weights = ruling.weights
        for client, entry in entries.items():
            entry.weight = self._standings[client].weight = weights.get(client, 0.0)
            self._standings[client].ever_used |= client in weights
            entry.clipped_to = shares.get(client, 1.0)
            if client in residuals:
                pull = entry.weight * entry.clipped_to * residuals[client]
                unexcused = (entry.suspicion or 0) * findings.allowances.get(client, 1)
                self._repairer.track(round, client, unexcused, pull)
        for client, why in (refusals | dict(refused or {})).items():
            standing = self._standing(client)
            standing.remark, standing.weight = f"Round {round}: reply refused: {why}.", 0.0
            entries[client] = ClientRound(node_id=client, name=standing.name, status="refused", reason=why)
        for client in absent:
            entries[client] = ClientRound(node_id=client, name=self._standing(client).name, status="absent")
        record.clients = [entries[client] for client in sorted(entries)]
        return ruling

    def verdicts(self) -> list[Verdict]:
        return verdicts(self._standings)

    def is_excluded(self, client: int) -> bool:
        return client in self._standings and self._standings[client].excluded

    def name(self, client: int, name: str) -> None:
        """Show `client` under `name`. No detector sees it."""
        self._standing(client).name = name

    def exclude(self, client: int, reason: str) -> None:
        """Keep `client` out until `readmit`."""
        standing = self._standing(client)
        standing.barred, standing.excluded_since = reason, standing.excluded_since or self._round + 1
        self._events.append(Event(kind="excluded", node_id=client, text=f"Excluded by hand: {reason}"))

    def readmit(self, client: int, reason: str) -> None:
        """Let `client` back in with its votes cleared.

        Where the tests had excluded it, its next updates are clipped but not held back: a hospital with
        patients unlike any other's stands out until the model has learned from it.
        """
        standing = self._standing(client)
        standing.vouched = VOUCHED_ROUNDS if standing.votes.excluded else 0
        standing.barred, standing.excluded_since, standing.votes = None, None, Votes()
        self._events.append(Event(kind="readmitted", node_id=client, text=f"Readmitted by hand: {reason}"))

    def state_dict(self) -> State:
        return {
            "format": STATE_FORMAT,
            "seed": self._seed,
            "round": self._round,
            "origin": self._origin,
            "standings": {str(client): s.model_dump() for client, s in self._standings.items()},
            "events": [event.model_dump() for event in self._events],
            "detectors": deepcopy(self._scorer.state),
            "repair": self._repairer.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        state = upgraded(state)
        self._seed, self._round, self._origin = state["seed"], state["round"], state["origin"]
        self._standings = {
            int(client): Standing.model_validate(s) for client, s in state["standings"].items()
        }
        self._events = [Event.model_validate(event) for event in state["events"]]
        self._scorer.state = deepcopy(state["detectors"])
        self._repairer = Repairer(state["repair"])

    def _standing(self, client: int) -> Standing:
        if client not in self._standings:
            self._standings[client] = Standing(name=f"node {client}")
        return self._standings[client]

    def _admit(
        self, sent: Arrays, replies: Mapping[int, tuple[Arrays, object]], remarks: Mapping[int, str]
    ) -> tuple[dict[int, Admitted], dict[int, str]]:
        admitted, refusals = {}, {}
        for client in sorted(replies):
            try:
                admitted[client] = admit(*replies[client], sent)
            except Refused as why:
                refusals[client] = str(why)
                continue
            self._standing(client).report(admitted[client].size)
            if client in remarks:
                admitted[client].remarks.append(remarks[client])
        return admitted, refusals

    def _score(
        self, sent: Arrays, trainable: Arrays, admitted: dict[int, Admitted], carried: Any
    ) -> tuple[Findings, dict[int, np.ndarray]]:
        """The detectors' findings, and the residuals' sketches where a repair may need them."""
        if not admitted:
            return Findings(notes=["No reply was usable, so the model stays as it is."]), {}
        if not trainable:
            return Findings(notes=["Warden cannot judge a model that has only buffers."]), {}
        models = [reply.arrays for reply in admitted.values()]
        trusted = np.array([not self._standings[client].excluded for client in admitted])
        found = scan(models, [trainable] * len(models), reference(trusted), self._seed)
        accuracy = self._accuracy
        updates = Updates(
            round=self._round,
            clients=list(admitted),
            sizes=np.array([reply.size for reply in admitted.values()]),
            trusted=trusted,
            base=trainable,
            models=models,
            norms=found.norms,
            sketches=found.sketches,
            seed=self._seed,
            accuracy=(lambda: accuracy(sent)) if accuracy else None,
        )
        position = sketch(trainable, self._seed)
        self._origin = position if self._origin is None else self._origin
        travelled = position - self._origin
        audited = {client: audit for client in admitted if (audit := self._standings[client].audit)}
        findings = self._scorer.score(updates, found, travelled, audited)
        if not self.settings.has("repair"):
            return findings, {}
        self._repairer.remember(self._round, sent, carried, travelled)
        return findings, dict(zip(admitted, found.residuals, strict=True))

    def _audit_afresh(self, record: RoundRecord) -> None:
        out = {client for client, standing in self._standings.items() if standing.votes.excluded}
        if start_afresh(self._scorer.state.get("size-audit", {}), out):
            record.notes.append("The size audit starts afresh, since the excluded clients had skewed it.")
            for client, standing in self._standings.items():
                if client not in out and standing.audit and standing.audit.by_shape:
                    standing.audit = None

    def _repair(self, events: list[Event], findings: Findings, record: RoundRecord) -> Checkpoint | None:
        just_out = {event.node_id for event in events if event.kind == "excluded"}
        excluded = {
            client: findings.triggers.get(client)
            for client, standing in self._standings.items()
            if standing.ever_used and client in just_out
        }
        checkpoint = self._repairer.repair(self._round, excluded)
        if checkpoint and checkpoint.round < self._round:
            text = f"The model went back to the start of round {checkpoint.round}."
            record.events.append(Event(kind="repaired", text=text))
        if checkpoint and checkpoint.edited:
            text = "The first layer was made blind to an input pattern that only an excluded client had."
            record.events.append(Event(kind="repaired", text=text))
        return checkpoint
