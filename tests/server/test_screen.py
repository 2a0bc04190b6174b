import io
import sys

from fedwarden.records import ClientRound, ClientSummary, Event, RoundRecord, RunSummary
from fedwarden.server.screen import Screen


def test_an_unusual_client_and_its_cut_are_shown_also_in_a_windows_code_page(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    entry = ClientRound(node_id=1, name="paced", status="used", clipped_to=0.4, unusual=True)
    record = RoundRecord(round=1, clients=[entry], events=[Event(kind="unusual", node_id=1, text="ΔU is 3.")])
    screen = Screen()
    with screen.progress(0, 1):
        screen.round(record)
    screen.verdicts(RunSummary(clients=[ClientSummary(node_id=1, name="paced", unusual=True)]), [record])
    shown = output.buffer.getvalue().decode("cp1252")
    assert "paced unusual cut to 40%" in shown
    assert r"[unusual] paced: \u0394U is 3." in shown
    assert "Its pull was cut in round 1, to as little as 40.0%." in shown
    assert "Unusual is no accusation. Innocent causes: patients" in shown
