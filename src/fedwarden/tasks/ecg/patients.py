"""Whose a record is, and which patients are held out."""

import hashlib
import re

import numpy as np

HELD_OUT = 0.2

_NOBODY = {
    "",
    "0",
    "x",
    "-",
    "?",
    "na",
    "n/a",
    "nan",
    "none",
    "null",
    "unknown",
    "anon",
    "anonymous",
    "anonymized",
}
# CPSC 2021; PTB-XL's two rates; a folder for each patient, as in PTB, MIMIC and Icentia11k.
_CONVENTIONS = (
    r"(?:^|/)(data_\d+)_\d+$",
    r"(?:^|/)(\d+)_[lh]r$",
    r"^(?:.*/)?((?:patient|subject)[ _-]?\d+|p\d{5,})/",
)


def plain_id(text: str) -> str:
    """Empty for a placeholder. A spreadsheet drops leading zeros, and pandas adds ".0"."""
    plain = re.sub(r"^0*(\d+)(\.0)?$", r"\1", text.strip(" ^").casefold())
    return "" if plain in _NOBODY else plain


def by_convention(name: str) -> str:
    """The patient that a public database means by a record's path, or nothing."""
    if re.search(r"(?:^|/)20[12]$", name):  # two records of one man in MIT-BIH
        return "201"
    return next((found[1].casefold() for rule in _CONVENTIONS if (found := re.search(rule, name, re.I))), "")


def patient_number(patient: str) -> int:
    return int.from_bytes(hashlib.sha256(patient.encode(errors="surrogateescape")).digest()[:8]) >> 1


def held_out(numbers: np.ndarray) -> np.ndarray:
    """Which of these patient numbers are for testing.

    The number alone decides, so a patient stays on one side in every run and as a folder grows. Only
    where that leaves a side empty does one patient change sides, and a lone patient is trained on.
    """
    test = numbers < HELD_OUT * 2**63
    if len(numbers):
        test = (test | (numbers == numbers.min())) & (numbers != numbers.max())
    return test
