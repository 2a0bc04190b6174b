"""What the audit remembers of each recent client: its marks and its report, averaged over its rounds."""

from dataclasses import dataclass
from itertools import compress, islice

import numpy as np

from fedwarden.state_file import State
from fedwarden.strategies.detectors.evidence import CannotJudge
from fedwarden.strategies.detectors.geometry import median
from fedwarden.strategies.detectors.memory import recall, retain
from fedwarden.strategies.detectors.size_audit.blocks import FEWEST_WEIGHTS, choose_blocks, is_patterned
from fedwarden.strategies.detectors.size_audit.marks import LENGTHS, MARKS, MOST_PEERS, measure
from fedwarden.strategies.updates import Updates

_FEWEST_PEERS = 4
"""A line through the others needs three of them to show its scatter."""
_MEMORY = 12
"""The rounds that a mean spans: long enough to still the noise, and short enough to follow training."""
NEW_REPORT = np.log(1.5)
"""A report that moves further than this counts as much as all before it."""
GROWTH = 0.5
"""Under whole epochs, lengths grow about as this power of the size, as a random walk's do."""


@dataclass(frozen=True)
class Profiles:
    """A row for each of `clients`, who replied in this round, and then for the most recent absent peers."""

    clients: list[int]
    rounds: np.ndarray  # How many the means span.
    peers: np.ndarray
    sizes: np.ndarray  # Logs of the reports.
    marks: np.ndarray
    patterned: bool = True


def observe(state: State, updates: Updates) -> Profiles:
    """Fold a round into `state`."""
    layout = [[key, *array.shape] for key, array in updates.base.items()]
    if not state.get("blocks") or state["layout"] != layout:
        state.update(layout=layout, blocks=choose_blocks(updates), departures={}, files={}, level=None)
        state["patterned"] = any(is_patterned(updates, block) for block in state["blocks"])
    if not state["blocks"]:
        raise CannotJudge(f"The size audit needs a layer of {FEWEST_WEIGHTS} weights that clients change.")
    marks, known, peers = measure(state, updates)
    known &= peers[known].sum() > 1
    clients, files = list(compress(updates.clients, known)), state["files"]
    if clients:
        _fold_in(state, clients, peers[known], np.log(updates.sizes[known].astype(float)), marks[known])
    if not (clients := [client for client in clients if files[str(client)][0] > 1]):
        raise CannotJudge("The size audit needs three updates from a client, sent in rounds with others.")
    recent = islice(reversed(files.values()), known.sum(), MOST_PEERS + known.sum())
    absent = [file for file in recent if file[0] > 1 and file[1]][: max(0, MOST_PEERS - len(clients))]
    rows = np.array([*(files[str(client)] for client in clients), *absent])
    peers, marks = rows[:, 1] > 0, rows[:, 3:] + state["level"]
    if peers.sum() < _FEWEST_PEERS:
        raise CannotJudge(f"The size audit needs {_FEWEST_PEERS} trusted clients with three updates each.")
    return Profiles(clients, rows[:, 0], peers, rows[:, 2], marks, state["patterned"])


def _fold_in(state: State, clients: list, peers: np.ndarray, sizes: np.ndarray, marks: np.ndarray) -> None:
    """A file is the count of its rounds, whether it is a peer, its mean log size, and its mean marks."""
    new = np.column_stack([np.ones(len(clients)), peers, sizes, marks])
    files, known = recall(state["files"], clients, new)
    guess = np.outer(sizes - state.setdefault("size", median(sizes)), [name in LENGTHS for name in MARKS])
    files[~known, 2:] = np.column_stack([sizes, GROWTH * guess])[~known]
    # Marks drift as training goes on. What all share in a round is kept apart, so that the absent compare.
    shared = median((marks - files[:, 3:])[peers])
    rounds = np.minimum(files[:, 0] + 1, np.where(np.abs(sizes - files[:, 2]) > NEW_REPORT, 2, _MEMORY))
    level = shared if state["level"] is None else state["level"]
    state["level"] = level + (shared - level) / rounds.max()
    new[:, 3:] -= shared
    files += (new - files) / rounds[:, None]
    retain(state["files"], clients, np.column_stack([rounds, peers, files[:, 2:]]))
