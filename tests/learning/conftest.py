import gc

import pytest
from typer.testing import CliRunner

from velocheck.cli import build_app

pytest.importorskip("numpy")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs velocheck in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    app, thresholds = build_app(), gc.get_threshold()

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    yield run
    gc.set_threshold(*thresholds)
