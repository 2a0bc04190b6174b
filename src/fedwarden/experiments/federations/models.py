"""Small models of each family, for whatever shape the data has."""

import math
from collections.abc import Callable

import torch
from torch import nn

from fedwarden.experiments.federations.chance import Rng, between, one_of
from fedwarden.experiments.federations.data import Pool
from fedwarden.tasks.ecg.network import PER_MILLIVOLT, EcgNet, Layer

_EMBEDDING = 8


class _Centre(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.zeros(shape))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.w.flatten() - x


class _Shifted(nn.Module):
    """Strips in millivolts and, in training, from a point in time that the batch decides."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.roll(int(1000 * x.sum()) * self.training, -1) / PER_MILLIVOLT


class _Steps(nn.Module):
    """An input as a short sequence: rows of an image, or stretches of a signal."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.transpose(1, 2).reshape(len(x), 8 if x.ndim == 4 else 10, -1)


class _Recurrent(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0][:, -1]


class _Attending(nn.Module):
    def __init__(self, steps: int, inputs: int, width: int) -> None:
        super().__init__()
        self.places = nn.Parameter(0.1 * torch.randn(1, steps, width))
        self.project = nn.Linear(inputs, width)
        self.block = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.block(self.project(x) + self.places)[:, -1]


class _Adapted(nn.Module):
    """A frozen layer, which is never sent, and a low-rank adapter beside it."""

    frozen: torch.Tensor

    def __init__(self, inputs: int, width: int, rank: int = 4) -> None:
        super().__init__()
        self.register_buffer("frozen", torch.randn(inputs, width) / inputs**0.5, persistent=False)
        self.lora_a, self.lora_b = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, width, bias=False)
        nn.init.zeros_(self.lora_b.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.frozen + 2 * self.lora_b(self.lora_a(x))


Body = tuple[list[nn.Module], int]
"""The layers before the last, and the width of their output."""


def _flat(pool: Pool) -> Body:
    if pool.x.dtype.kind == "i":
        return [nn.Embedding(pool.classes, _EMBEDDING), nn.Flatten()], pool.x.shape[1] * _EMBEDDING
    return [nn.Flatten()], math.prod(pool.x.shape[1:])


def _mlp(pool: Pool, rng: Rng, normalised: bool = False) -> Body:
    layers, inputs = _flat(pool)
    activation = one_of(rng, nn.ReLU, nn.ReLU, nn.ReLU, nn.ReLU, nn.Tanh)
    for _ in range(one_of(rng, 1, 1, 2)):
        width = round(between(rng, 16, 96))
        layers += [nn.Linear(inputs, width), *([nn.BatchNorm1d(width)] if normalised else []), activation()]
        inputs = width
    return layers, inputs


def _cnn(pool: Pool, rng: Rng, normalised: bool = False) -> Body:
    first, second = one_of(rng, 8, 12, 16), one_of(rng, 16, 24)
    layers: list[nn.Module]
    if pool.x.ndim == 4:
        norm: type[nn.Module] = nn.BatchNorm2d if normalised else nn.Identity
        layers = [nn.Conv2d(pool.x.shape[1], first, 3, 1, one_of(rng, 0, 1)), norm(first), nn.ReLU()]
        layers += [nn.Conv2d(first, second, 3, 2), norm(second), nn.ReLU(), nn.Flatten()]
    else:
        norm = nn.BatchNorm1d if normalised else nn.Identity
        layers = [nn.Conv1d(pool.x.shape[1], first, one_of(rng, 7, 9, 12), 3), nn.MaxPool1d(4), norm(first)]
        layers += [nn.ReLU(), nn.Conv1d(first, second, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten()]
        layers += [nn.LayerNorm(second), nn.Linear(second, 32), nn.ReLU()]
    return layers, nn.Sequential(*layers).eval()(torch.from_numpy(pool.x[:1])).shape[1]


def _ecg(pool: Pool, rng: Rng) -> Body:
    first, width, hidden = one_of(rng, 8, 12, 16), one_of(rng, 16, 24), one_of(rng, 24, 32, 48)
    layers = [
        Layer(first, one_of(rng, 9, 12, 15), 3, 4),
        Layer(width, 3, pool=3, groups=one_of(rng, 0, 0, 4)),
    ]
    network = EcgNet([*layers, Layer(width, 3)], hidden, 1)
    del network.head[-1]
    return [_Shifted(), network], hidden


def _sequence(pool: Pool, rng: Rng, attends: bool) -> Body:
    first = nn.Embedding(pool.classes, _EMBEDDING) if pool.x.dtype.kind == "i" else _Steps()
    _, steps, inputs = first(torch.from_numpy(pool.x[:1])).shape
    width = one_of(rng, 16, 24, 32)
    return [first, _Attending(steps, inputs, width) if attends else _Recurrent(inputs, width)], width


def _adapters(pool: Pool, rng: Rng) -> Body:
    layers, inputs = _flat(pool)
    return [*layers, _Adapted(inputs, 48), nn.ReLU(), _Adapted(48, 48), nn.ReLU()], 48


_BODIES: dict[str, Callable[[Pool, Rng], Body]] = {
    "linear": lambda pool, _: _flat(pool),
    "mlp": _mlp,
    "cnn": _cnn,
    "ecg": _ecg,
    "batchnorm": lambda pool, rng: (_mlp if pool.x.ndim == 2 else _cnn)(pool, rng, normalised=True),
    "lstm": lambda pool, rng: _sequence(pool, rng, attends=False),
    "transformer": lambda pool, rng: _sequence(pool, rng, attends=True),
    "adapters": _adapters,
}


def build(family: str, pool: Pool, rng: Rng) -> nn.Module:
    """With weights from torch's own generator."""
    if family == "centre":
        width = pool.x.shape[1]
        return _Centre((width // 2, 2) if width % 4 == 0 else (width,))
    layers, width = _BODIES[family](pool, rng)
    return nn.Sequential(*layers, nn.Linear(width, pool.classes or 1))
