import re
from pathlib import Path

from plugin_rig import (
    ATTACKER,
    BareGrid,
    Clients,
    excluded,
    first_model,
    parameters,
    reasons,
    record,
    run_legacy,
)

PAGE = Path(__file__).parents[2] / "docs" / "plugin.md"


def test_every_snippet_runs_and_catches_the_attacker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"grid": BareGrid(Clients(ATTACKER)), "arrays": record(first_model()), "parameters": parameters()}
    for snippet in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(snippet, names)
        assert excluded(names["strategy"]) == [ATTACKER], snippet
    assert "Its bias moved" in reasons(names["strategy"], ATTACKER)
    assert (tmp_path / "runs" / "first" / "report.html").exists()

    legacy = names["server_fn"](None).strategy
    run_legacy(legacy, attacker=ATTACKER)
    assert excluded(legacy) == [ATTACKER]
