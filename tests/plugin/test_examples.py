import re
import runpy
from pathlib import Path

import pytest
from plugin_rig import flowers_log

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["numpy", "pytorch"])
def test_the_one_line_stops_the_poisoner(name, tmp_path, monkeypatch, capsys):
    def final_loss(folder):
        monkeypatch.setattr("sys.argv", ["run_in_process.py", str(folder)])
        runpy.run_path(str(EXAMPLES / "run_in_process.py"))
        return float(re.search(r"round 10: loss ([\d.]+)", capsys.readouterr().out)[1])

    lines = (EXAMPLES / name / "app.py").read_text().splitlines(keepends=True)
    plain = [line for line in lines if "Warden" not in line]
    assert len(lines) - len(plain) == 2  # The import and the call.
    (tmp_path / "app.py").write_text("".join(plain))
    with flowers_log() as log:
        guarded = final_loss(EXAMPLES / name)
    assert any(re.match(r"Warden: (node )?104 ", line) for line in log)
    assert all("104 excluded:" in line for line in log if " excluded:" in line)
    assert guarded < 0.9 * final_loss(tmp_path)
