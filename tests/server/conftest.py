import pytest


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the page takes longer than these tests' whole runs."""
    monkeypatch.setattr("fedwarden.server.app.write_report", lambda folder: folder)
