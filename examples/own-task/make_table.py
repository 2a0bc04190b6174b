"""Write 5,000 made-up hospital stays: python make_table.py FOLDER."""

import sys
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
age, days, earlier = rng.integers(30, 96, 5000), rng.geometric(0.2, 5000), rng.poisson(1, 5000)
readmitted = (age - 65) / 12 + (days - 5) / 4 + (earlier - 1) + rng.normal(0, 0.7, 5000) > 0

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
with (folder / "stays.csv").open("x") as table:
    rows = np.column_stack([age, days, earlier, np.where(readmitted, "yes", "no")])
    np.savetxt(table, rows, "%s", ",", header="age,days_in_hospital,earlier_stays,readmitted", comments="")
