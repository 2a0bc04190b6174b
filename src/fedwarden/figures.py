"""How good a model is, as summary.json stores it and the screen and the report show it."""

from typing import Literal

from pydantic import BaseModel

FEWEST_PATIENTS = 5
"""A class with fewer test patients than this counts as untested."""

TestedOn = Literal["new patients", "the training patients", "held-out examples", "all its records"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class ClassFigures(BaseModel):
    name: str
    support: int
    """Test examples that have it."""
    patients: int | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    auroc: float | None = None
    tested: bool = True


class Figures(BaseModel):
    measure: Literal["accuracy", "mean AUROC"]
    value: float | None
    """None where no diagnosis has enough patients."""
    interval: tuple[float, float] | None = None
    """At 95%, for other patients like these."""
    baseline: float
    """What always answering the commonest class gives."""
    tested_on: TestedOn
    support: int
    patients: int | None = None
    classes: list[ClassFigures] = []
    grouped: "Figures | None" = None
    """The same over the task's groups of classes."""
    hospitals: dict[str, "Figures"] = {}

    @property
    def result(self) -> str:
        if self.value is None:
            return "too few patients"
        interval = " ({} to {})".format(*map(self.written, self.interval)) if self.interval else ""
        return self.written(self.value) + interval

    @property
    def headline(self) -> str:
        support = counted(self.support, "test example")
        support += "" if self.patients is None else f" of {counted(self.patients, 'patient')}"
        rival = "always the commonest class" if self.measure == "accuracy" else "chance"
        return (
            f"{self.measure} on {self.tested_on}: {self.result}, from {support}; "
            f"{rival} gives {self.written(self.baseline)}"
        )

    @property
    def untested(self) -> list[str]:
        return [one.name for one in self.classes if not one.tested]

    def written(self, value: float) -> str:
        return f"{value:.1%}" if self.measure == "accuracy" else f"{value:.3f}"


class Evaluation(BaseModel):
    """Its fields are those of a run's summary."""

    test_error: float | None
    macro_f1: float | None
    confusion: list[list[int]]
    figures: Figures

    def metrics(self) -> dict[str, float]:
        """For a round's record."""
        figures = self.figures
        found = {
            "test_error": self.test_error,
            "group_accuracy": figures.grouped.value if figures.grouped else None,
            "macro_f1": self.macro_f1,
            "mean_auroc": figures.value if figures.measure == "mean AUROC" else None,
        }
        return {name: value for name, value in found.items() if value is not None}
