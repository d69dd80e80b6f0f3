import pytest


@pytest.fixture(autouse=True)
def findings_are_saved_aside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
