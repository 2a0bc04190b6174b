"""Diagnoses by SNOMED CT code, and the words that label tables use for them."""

import re
from typing import NamedTuple

from fedwarden.errors import FedwardenError


class Diagnosis(NamedTuple):
    name: str
    codes: tuple[str, ...]
    """The first stands for all."""
    words: tuple[str, ...]
    """Its full name, then other names, among them SCP-ECG's as PTB-XL has them."""


def _table(text: str) -> tuple[Diagnosis, ...]:
    rows = (line.split("|") for line in text.strip().splitlines())
    return tuple(
        Diagnosis(n.strip(), tuple(c.split()), tuple(map(str.strip, w.split(",")))) for n, c, w in rows
    )


# Those of the 2021 PhysioNet Challenge's scored diagnoses that it has in at least 1,000 records.
DEFAULT = _table("""
NSR    | 426783006           | sinus rhythm, SR, NORM, normal, normal sinus rhythm, normal ECG
AF     | 164889003 49436004  | atrial fibrillation, AFIB
AFL    | 164890007 5370000   | atrial flutter, AFLT
SB     | 426177001           | sinus bradycardia, SBRAD
STach  | 427084000           | sinus tachycardia
SA     | 427393009           | sinus arrhythmia, SARRH
PR     | 10370003            | pacing rhythm, PACE, paced
PAC    | 284470004 63593006  | premature atrial contraction, SVPB, APB, supraventricular premature beats
PVC    | 427172004 17338001 164884008 | premature ventricular contraction, VPB, ventricular premature beats
IAVB   | 270492004           | first degree AV block, 1AVB, 1dAVb, 1st degree AV block
RBBB   | 59118001 713427006  | right bundle branch block, CRBBB, complete right bundle branch block
IRBBB  | 713426002           | incomplete right bundle branch block
LBBB   | 164909002 733534002 | left bundle branch block, CLBBB, complete left bundle branch block
LAnFB  | 445118002           | left anterior fascicular block, LAFB
NSIVCB | 698252002           | nonspecific intraventricular conduction disorder, IVCD
LAD    | 39732003            | left axis deviation
RAD    | 47665007            | right axis deviation
LQRSV  | 251146004           | low QRS voltages, LVOLT
LQT    | 111975006           | prolonged QT interval, LNGQT
QAb    | 164917005           | abnormal Q wave, QWAVE, Q wave abnormal
TAb    | 164934002           | abnormal T wave, NDT, NT_, LOWT, TAB_, T wave abnormal
TInv   | 59931005            | T wave inversion, INVT
""")
_FURTHER = _table("""
BBB    | 6374002   | bundle branch block
Brady  | 426627000 | bradycardia
LPR    | 164947007 | prolonged PR interval
PRWP   | 365413008 | poor R wave progression
LVH    | 164873001 | left ventricular hypertrophy, VCLVH
MI     | 164865005 | myocardial infarction, IMI, ASMI, ALMI, ILMI, LMI
STD    | 429622005 | ST depression, STD_
STE    | 164931005 | ST elevation, STE_
""")
PASSING = ("284470004", "427172004")
"""Premature beats, which one part of a record may show and another not."""


def _key(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold()).removesuffix("s")


_BY_KEY = {_key(key): one for one in DEFAULT + _FURTHER for key in (one.name, *one.codes, *one.words)}


def find(text: str) -> Diagnosis | None:
    """By any of its names, or by a code, which need not be one of those above."""
    code = re.fullmatch(r"([1-9]\d{5,17})(\.0)?", text.strip())
    if code:
        return _BY_KEY.get(code[1], Diagnosis(code[1], (code[1],), (code[1],)))
    return None if _key(text).isdecimal() else _BY_KEY.get(_key(text))


def named(text: str) -> tuple[Diagnosis, ...]:
    """A federation's own classes, from the part of the task's name after "ecg12:"."""
    chosen: dict[str, Diagnosis] = {}
    for word in filter(None, map(str.strip, text.split(","))):
        if (one := find(word)) is None:
            known = ", ".join(one.name for one in DEFAULT + _FURTHER)
            raise FedwardenError(f"unknown diagnosis {word!r}: give a SNOMED CT code, or one of {known}")
        if one.name in chosen:
            raise FedwardenError(f"the task names {one.name} twice, once as {word!r}")
        chosen[one.name] = one
    if not chosen:
        raise FedwardenError("name the diagnoses after the colon, such as ecg12:AF,RBBB,164873001")
    return tuple(chosen.values())
