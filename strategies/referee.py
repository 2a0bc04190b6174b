"""A round's judgement on plain arrays: replies and sizes in, verdicts and weights out."""

import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from fedwarden.records import ClientRound, Event, RoundRecord, Verdict
from fedwarden.state_file import State
from fedwarden.strategies.admission import Admitted, Refused, admit
from fedwarden.strategies.buffers import find_buffers, hold_to_peers
from fedwarden.strategies.detectors.evidence import Detector
from fedwarden.strategies.detectors.registry import names
from fedwarden.strategies.judgement.ledger import Ledger
from fedwarden.strategies.judgement.migrations import STATE_FORMAT, upgraded
from fedwarden.strategies.judgement.odds import Odds, shipped
from fedwarden.strategies.judgement.panel import COMBINED, Hearing, Panel
from fedwarden.strategies.judgement.roll import Roll
from fedwarden.strategies.judgement.sizes import cap_sizes
from fedwarden.strategies.judgement.standing import Standing
from fedwarden.strategies.judgement.suspicion import Case, open_cases
from fedwarden.strategies.judgement.weighing import shortened
from fedwarden.strategies.updates import Arrays, Updates
from fedwarden.warden_settings import WardenSettings

_DISTRUSTED = 0.25
"""A client that is bounded to less than this share of the usual length does not say what is usual."""
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Ruling:
    models: dict[int, Arrays]
    """The models to aggregate, by client. An array that needed no change is the caller's own object."""
    sizes: dict[int, float]
    """Their sizes, audited, capped and cut."""
    shares: dict[int, float]
    """How much of each update is in `models`."""
    record: RoundRecord
    repair: None = None
    """Always None: Warden never edits a model."""

    @property
    def weights(self) -> dict[int, float]:
        total = sum(self.sizes.values())
        return {client: size / total for client, size in self.sizes.items()}


class Referee:
    """Warden's core, which knows nothing of Flower. `odds` takes the place of the fit that is shipped."""

    def __init__(
        self,
        settings: WardenSettings | None = None,
        *,
        seed: int | None = None,
        detectors: Sequence[Detector] = (),
        accuracy: Callable[[Arrays], float] | None = None,
        odds: Odds | None = None,
    ) -> None:
        self.settings = settings or WardenSettings()
        self._seed = secrets.randbits(63) if seed is None else seed
        self._accuracy, self._odds = accuracy, odds or shipped()
        self._panel = Panel(self.settings, detectors, has_server_data=accuracy is not None)
        self._roll, self._ledger = Roll(self.settings, {}, []), Ledger()
        self._weights: dict[int, float] = {}
        self._round = 0
        self._form: int | None = None  # Of the arrays that the detectors' histories are about.

    def judge(
        self,
        round: int,
        sent: Arrays,
        replies: Mapping[int, tuple[Arrays, object]],
        *,
        refused: Mapping[int, str] | None = None,
        remarks: Mapping[int, str] | None = None,
        absent: Sequence[int] = (),
        origins: Mapping[int, Arrays] | None = None,
    ) -> Ruling:
        """Judge the (model, reported size) that each client returned for the model `sent`.

        `refused`, `remarks` and `absent` put on the record what the caller already knows of the replies.
        `origins` has what a client was sent in place of `sent`, as one object for each such model.
        """
        self._round = round
        own = {client: (origins or {}).get(client, sent) for client in sorted(replies)}
        admitted, refusals = self._admit(replies, own)
        buffers = find_buffers(sent, self.settings.buffers)
        if self.settings.mode == "enforce":
            hold_to_peers(
                list(admitted.values()), sent, buffers, [own[c] for c in admitted] if origins else ()
            )
        keys = [key for key in sent if sent[key].size and key not in buffers]
        trainable = {id(model): {key: model[key] for key in keys} for model in [sent, *own.values()]}
        starts = {client: trainable[id(own[client])] for client in admitted}
        # The matrices are small, and BLAS's idle threads would spin on the cores that the scan needs.
        with _thread_pools().limit(limits=1, user_api="blas"):
            cases, hearing = self._hear(sent, trainable[id(sent)], starts, admitted)
        entries, kept = self._roll.decide(round, cases, hearing.rejected)
        for client, reply in admitted.items():
            if said := [*reply.remarks, *filter(None, [(remarks or {}).get(client)])]:
                remark = self._roll.standings[client].remark = f"Round {round}: {'; '.join(said)}."
                entries[client].reason = f"{entries[client].reason} {remark}".strip()
        entries |= self._unheard(refusals | dict(refused or {}), absent)
        events, self._roll.events = self._roll.events, []
        clients = [entries[client] for client in sorted(entries)]
        record = RoundRecord(
            round=round, clients=clients, events=events, notes=list(dict.fromkeys(hearing.notes))
        )
        return self._rule(record, admitted, starts, kept)

    def verdict(self, client: int) -> Verdict | None:
        """One client's standing, without its share of the reward, which depends on all."""
        standing = self._roll.standings.get(client)
        return standing.verdict(client, self._weights.get(client, 0.0)) if standing else None

    def verdicts(self) -> list[Verdict]:
        found = list(filter(None, map(self.verdict, sorted(self._roll.standings))))
        self._ledger.settle(found)
        return found

    def is_excluded(self, client: int) -> bool:
        return client in self._roll.standings and self._roll.standings[client].excluded

    def name(self, client: int, name: str) -> None:
        """Show `client` under `name`. No detector sees it."""
        self._roll.standings[client].name = name

    def exclude(self, client: int, reason: str) -> None:
        """Keep `client` out until `readmit`."""
        self._roll.exclude(client, reason, self._round + 1)

    def readmit(self, client: int, reason: str) -> None:
        """Let `client` back in. Where that overrules a finding, no test excludes it again."""
        self._roll.readmit(client, reason)

    def state_dict(self) -> State:
        return {
            "format": STATE_FORMAT,
            "seed": self._seed,
            "round": self._round,
            "form": self._form,
            "standings": {str(client): one.as_state() for client, one in self._roll.standings.items()},
            "weights": {str(client): weight for client, weight in self._weights.items()},
            "events": [event.model_dump() for event in self._roll.events],
            "ledger": self._ledger.state_dict(),
            "detectors": deepcopy(self._panel.state),
        }

    def load_state_dict(self, state: State) -> None:
        state = upgraded(state)
        self._seed, self._round, self._form = state["seed"], state["round"], state["form"]
        standings = {int(client): Standing.from_state(one) for client, one in state["standings"].items()}
        self._roll = Roll(self.settings, standings, [Event.model_validate(one) for one in state["events"]])
        self._weights = {int(client): weight for client, weight in state["weights"].items()}
        self._ledger.load_state_dict(state["ledger"])
        self._panel.state = deepcopy(state["detectors"])

    def _admit(
        self, replies: Mapping[int, tuple[Arrays, object]], origins: Mapping[int, Arrays]
    ) -> tuple[dict[int, Admitted], dict[int, str]]:
        admitted, refusals = {}, {}
        for client, origin in origins.items():
            try:
                admitted[client] = admit(*replies[client], origin)
            except Refused as why:
                refusals[client] = str(why)
            else:
                self._roll.report(client, admitted[client].size)
        return admitted, refusals

    def _hear(
        self, sent: Arrays, base: Arrays, starts: Mapping[int, Arrays], admitted: Mapping[int, Admitted]
    ) -> tuple[dict[int, Case], Hearing]:
        if not (admitted and base):
            why = "Warden cannot judge a model that has only buffers."
            why = why if admitted else "No reply was usable, so the model stays as it is."
            return {client: Case({}) for client in admitted}, Hearing({}, notes=[why])
        form = zlib.crc32(repr([(key, array.shape) for key, array in base.items()]).encode())
        if self._form not in (None, form):
            self._panel.state = {}
        self._form, standings = form, [self._roll.standings[client] for client in admitted]
        updates, hearing = self._panel.hear(
            Updates(
                round=self._round,
                clients=list(admitted),
                sizes=np.array([reply.size for reply in admitted.values()]),
                trusted=np.array([not s.excluded and (s.allowed or 1) > _DISTRUSTED for s in standings]),
                base=base,
                models=[reply.arrays for reply in admitted.values()],
                seed=self._seed,
                accuracy=partial(self._accuracy, sent) if self._accuracy else None,
                origins=None if all(start is base for start in starts.values()) else list(starts.values()),
            )
        )
        for client, evidence in hearing.evidence.items():
            for finding in (evidence[name] for name in names("size") if name in evidence):
                self._roll.audit(client, finding)
                hearing.notes += [finding.reason] if finding.threshold is None else []
        memory, grown = self._panel.state.setdefault(COMBINED, {}), self.settings.has("size-allowance")
        cases = open_cases(self._odds, memory, hearing.evidence, self._roll.standings, updates.peers, grown)
        return cases, hearing

    def _unheard(self, refusals: Mapping[int, str], absent: Sequence[int]) -> dict[int, ClientRound]:
        entries = {}
        for client in [*refusals, *absent]:
            standing = self._roll.standings[client]
            entry = entries[client] = ClientRound(
                node_id=client, name=standing.shown_as(client), status="absent"
            )
            if client in refusals:
                entry.status, entry.reason = "refused", refusals[client]
                standing.remark = f"Round {self._round}: reply refused: {entry.reason}."
        return entries

    def _rule(
        self,
        record: RoundRecord,
        admitted: Mapping[int, Admitted],
        starts: Mapping[int, Arrays],
        kept: Mapping[int, float],
    ) -> Ruling:
        if self.settings.mode == "observe":
            sizes, shares = (
                {client: reply.size for client, reply in admitted.items()},
                dict.fromkeys(admitted, 1.0),
            )
        else:
            # Capped before the cut too, so that a cut bites on a huge report.
            cap = cap_sizes if self.settings.size_cap else list
            capped = cap([self._roll.standings[client].audited_size for client in kept])
            cuts = [
                size if part == 1 else size * part for size, part in zip(capped, kept.values(), strict=True)
            ]
            sizes = dict(zip(kept, cap(cuts), strict=True))
            shares = {entry.node_id: entry.clipped_to for entry in record.clients if entry.node_id in kept}
        models = {
            client: shortened(admitted[client].arrays, starts[client], shares[client]) for client in sizes
        }
        ruling = Ruling(models, sizes, shares, record)
        self._weights = ruling.weights
        for entry in record.clients:
            entry.weight = self._weights.get(entry.node_id, 0.0)
        self._ledger.add(record)
        return ruling
