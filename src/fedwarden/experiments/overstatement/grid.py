"""The runs that make up the experiment."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Literal

from fedwarden.errors import FedwardenError
from fedwarden.strict import StrictModel

Profile = Literal["cpu", "paper"]
Study = Literal["all-sizes", "smallest", "median", "on-top", "dirichlet", "clean"]

# MIT-BIH is mitbih/ from `fedwarden data get`, and mitdb/ from PhysioNet.
_FOLDERS = {"cifar10": ["cifar10"], "shakespeare": ["shakespeare"], "ecg": ["mitbih", "mitdb"]}
_METHODS = {
    "cifar10": ("simple", "batch", "augment"),
    "shakespeare": ("simple", "batch"),
    "ecg": ("simple", "batch", "augment"),
}
_FACTORS = (2, 10)
_ROUNDS = {"cpu": 20, "paper": 50}
_EPOCHS = {"cpu": 1, "paper": 5}


class Run(StrictModel):
    """An overstater holds 1/M of its share and reports it all; in `on-top` it reports M times its share."""

    profile: Profile
    study: Study
    dataset: str
    clients: int = 20
    attackers: int = 4
    method: str = "none"
    factor: int = 1
    spread: float = 10
    rounds: int
    epochs: int
    seed: int

    @property
    def task(self) -> str:
        name = self.dataset if self.profile == "paper" else f"{self.dataset}-small"
        return f"{name}-0.3" if self.dataset == "ecg" else name

    @property
    def words(self) -> set[str]:
        counts = f"N={self.clients} attackers={self.attackers} M={self.factor}"
        return {self.study, self.dataset, self.method, *counts.split()}


def plan(
    profile: Profile,
    only: Sequence[str] = (),
    rounds: int | None = None,
    repeats: int = 1,
    first_seed: int = 100,
    epochs: int | None = None,
) -> list[Run]:
    """The runs that match all the words of any one of `only`. Each has a seed of its own."""
    cells, rounds, epochs = list(_cells()), rounds or _ROUNDS[profile], epochs or _EPOCHS[profile]
    runs = [
        Run(profile=profile, rounds=rounds, epochs=epochs, seed=seed, **cell)
        for seed, cell in enumerate(cells * repeats, first_seed)
    ]
    wanted = [set(words.split()) for words in only]
    for words in wanted:
        if not any(words <= run.words for run in runs):
            known = " ".join(sorted(set().union(*(run.words for run in runs))))
            raise FedwardenError(f"no run matches {' '.join(sorted(words))!r}; the words are: {known}")
    return [run for run in runs if not wanted or any(words <= run.words for words in wanted)]


def _cells() -> Iterator[dict[str, Any]]:
    yield from _papers_grid("all-sizes")
    for dataset, clients in product(("cifar10", "shakespeare"), (20, 50)):
        yield _cell("clean", dataset, clients=clients, attackers=0)
    for clients, spread in product((5, 20), (1, 10)):
        yield _cell("clean", "ecg", clients=clients, attackers=0, spread=spread)
    for method, factor in product((*_METHODS["cifar10"], "rescale"), _FACTORS):
        yield _cell("dirichlet", "cifar10", method=method, factor=factor)
        yield _cell("all-sizes", "ecg", method=method, factor=factor)
        yield _cell("on-top", "ecg", method=method, factor=factor, clients=5, attackers=1, spread=1)
    yield _cell("dirichlet", "cifar10", attackers=0)
    for dataset, factor in product(("cifar10", "shakespeare"), _FACTORS):
        yield _cell("all-sizes", dataset, method="rescale", factor=factor)
    yield from _papers_grid("smallest")
    for study, method, factor in product(("median", "on-top"), _METHODS["cifar10"], _FACTORS):
        yield _cell(study, "cifar10", method=method, factor=factor)


def _papers_grid(study: str) -> Iterator[dict[str, Any]]:
    for clients, share, dataset in product((20, 50), (0.2, 0.05), ("cifar10", "shakespeare")):
        for method, factor in product(_METHODS[dataset], _FACTORS):
            attackers = int(clients * share)
            yield _cell(study, dataset, clients=clients, attackers=attackers, method=method, factor=factor)


def _cell(study: str, dataset: str, **more: Any) -> dict[str, Any]:
    # Shakespeare's roles have their own unequal sizes.
    return {"study": study, "dataset": dataset, "spread": 1 if dataset == "shakespeare" else 10} | more


def folder_of(dataset: str, data: Path) -> Path:
    folders = [data / name for name in _FOLDERS[dataset]]
    if found := next(filter(Path.is_dir, folders), None):
        return found
    raise FedwardenError(f"the {dataset} runs need the folder {folders[0]}")
