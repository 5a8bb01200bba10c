from pyramatch.config.presets import METHODS
from pyramatch.config.settings import CONSTRAINTS
from tests.cli.parsing import split_rows


def test_every_method_and_setting_is_listed(run_cli):
    status, stdout, _ = run_cli("methods")
    assert status == 0
    assert {row[0] for row in split_rows(stdout) if row} >= {*METHODS, *CONSTRAINTS}
    assert "pooling=signed-max" in stdout
