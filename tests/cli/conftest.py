import pytest
from commands import Result, plant

from nearfit.cli import run


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plant(300, 0).to_csv("train.csv", index=False)
    plant(100, 1).to_csv("new.csv", index=False)
    return lambda line, *more: Result(run([*line.split(), *more]), *capfd.readouterr())
