import json
from typing import NamedTuple

import pytest

from graphexec.cli import main
from tests.small_models import layer


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder of its own, which holds layer.onnx."""
    monkeypatch.chdir(tmp_path)
    layer("layer.onnx")
    return lambda *arguments: Outcome(main(arguments), *capsys.readouterr())
