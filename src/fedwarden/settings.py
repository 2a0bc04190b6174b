"""What the commands and the two Flower apps can be told."""

import re
import sys
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fedwarden.behaviour_settings import BehaviourSettings
from fedwarden.errors import FedwardenError
from fedwarden.record_settings import RecordSettings
from fedwarden.strict import StrictModel
from fedwarden.training_settings import TrainingSettings
from fedwarden.warden_settings import WardenSettings

MAX_SIMULATED_CLIENTS = 1000
SIMULATION = "simulation."
"""Marks the keys of a run config that are a `Cast`, for the clients of Flower's simulation."""


def _lowered(given: Any) -> Any:
    return given.strip().lower() if isinstance(given, str) else given


def _whole_path(path: Path) -> Path:
    try:
        return path.expanduser().absolute()
    except RuntimeError:
        raise ValueError("there is no such user's home folder") from None


Place = Annotated[Path, AfterValidator(_whole_path)]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]
Port = Annotated[int, Field(ge=0, le=65535)]
Count = Annotated[int, Field(ge=0, le=MAX_SIMULATED_CLIENTS)]
StrategyName = Literal[
    "fedavg", "fedprox", "fedavgm", "fedadam", "fedyogi", "fedadagrad", "fedmedian", "fedtrimmedavg"
]


class RunSettings(StrictModel):
    """What every run has, whoever its clients are."""

    task: str = "ecg"
    rounds: int = Field(default=50, ge=1, le=1_000_000)
    seed: int = Field(default=0, ge=0, lt=2**63)
    defence: Annotated[Literal["warden", "none"], BeforeValidator(_lowered)] = "warden"
    strategy: Annotated[StrategyName, BeforeValidator(_lowered)] = "fedavg"
    strategy_options: dict[str, float] = Field(default={})
    participation: float = Field(default=1.0, gt=0, le=1)
    quorum: int | None = Field(default=None, ge=1)
    deadline: Seconds = 600
    wait: Seconds = 86400
    out: Place | None = None
    start_from: Place | None = None
    training: TrainingSettings = TrainingSettings()
    """Only the keys that were given count: the others are the task's."""
    warden: WardenSettings = WardenSettings()

    def training_from(self, defaults: TrainingSettings) -> TrainingSettings:
        return defaults.model_copy(update=self.training.model_dump(exclude_unset=True))


class CoordinatorSettings(RunSettings, RecordSettings):
    """The ServerApp's run config."""

    hospitals: int | None = Field(default=None, ge=1)
    eval_data: Place | None = None
    synthetic: bool = False


class Cast(RecordSettings):
    """Who the simulated clients are, and the data that is dealt out to them."""

    data: Place | None = None
    sites: Place | None = None
    """Each subfolder is one honest hospital."""
    clients: Count | None = None
    honest: Count | None = None
    blended: Count = 1
    overstating: Count = 0
    others: tuple[BehaviourSettings, ...] = ()
    spread: float = Field(default=1.0, ge=1, le=1000)
    dirichlet: float | None = Field(default=None, gt=0)

    def site_folders(self) -> dict[str, Path]:
        """By hospital's name, which is the folder's in the letters that a certificate can hold."""
        if self.sites is None:
            return {}
        try:
            folders = sorted(
                path for path in self.sites.iterdir() if path.is_dir() and path.name[0] not in "._"
            )
        except OSError as error:
            raise FedwardenError(f"sites: cannot read {self.sites}: {error.strerror}") from None
        if not folders:
            raise FedwardenError(f"sites: {self.sites} has no subfolder; to deal one folder out, use --data")
        if self.data or self.spread != 1 or self.dirichlet:
            raise FedwardenError("sites come with their own data: leave out data, spread and dirichlet")
        if self.honest not in (None, len(folders)):
            raise FedwardenError(f"honest = {self.honest}, but {self.sites} has {len(folders)} subfolders")
        named: dict[str, Path] = {}
        for number, folder in enumerate(folders, start=1):
            plain = unicodedata.normalize("NFKD", folder.name).encode("ascii", "ignore").decode()
            name = re.sub(r"[^\w.-]+", "-", plain).strip("._-")[:50] or "site"
            named[f"{name}-{number}" if name in (*named, "server") else name] = folder
        return named

    def behaviours(self) -> list[BehaviourSettings]:
        """One for each client, with the poisoners last, as a `Partition` has them."""
        blended = 0 if self.sites and "blended" not in self.model_fields_set else self.blended
        unusual = [
            *[BehaviourSettings(kind="overstating")] * self.overstating,
            *self.others,
            *[BehaviourSettings(kind="blended")] * blended,
        ]
        honest = len(self.site_folders()) or self.honest
        if honest is None:
            honest = 4 if self.clients is None else max(0, self.clients - len(unusual))
        if self.clients not in (None, honest + len(unusual)):
            raise FedwardenError(
                f"clients = {self.clients}, but {honest} honest, {blended} blended, "
                f"{self.overstating} overstating and {len(self.others)} others make {honest + len(unusual)}"
            )
        cast = sorted([BehaviourSettings()] * honest + unusual, key=lambda behaviour: behaviour.poisons)
        if all(behaviour.poisons for behaviour in cast):
            raise FedwardenError("at least one client must not poison: the test set is theirs")
        return cast


class DemoSettings(Cast, RunSettings):
    preset: Annotated[Literal["baselines"] | None, BeforeValidator(_lowered)] = None
    report_port: Port = 0


class SiteSettings(RecordSettings):
    """The ClientApp's node config: what a hospital decides for itself."""

    data: Place
    task: str = "ecg"
    behaviour: BehaviourSettings = BehaviourSettings()
    identity: int = Field(default=0, ge=0)
    max_epochs: int = Field(default=10, ge=1)
    max_steps: int = Field(default=10_000, ge=1)
    max_batch_size: int = Field(default=1024, ge=1)

    @staticmethod
    def simulated(data: Path, task: str, behaviour: BehaviourSettings, identity: int) -> "SiteSettings":
        """A client that the server's own user runs, and which therefore needs no limits of its own."""
        limits = dict.fromkeys(("max_epochs", "max_steps", "max_batch_size"), sys.maxsize)
        return SiteSettings(data=data, task=task, behaviour=behaviour, identity=identity, **limits)
