"""The ECG tasks as release 0.3 had them: a plain CNN, tested on every fifth minute of each record."""

from fedwarden.tasks.ecg.task import Ecg, SmallEcg


class FirstEcg(Ecg):
    tested_on = "the training patients"


class FirstSmallEcg(SmallEcg, FirstEcg):
    pass
