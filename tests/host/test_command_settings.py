import pytest
from click.testing import CliRunner

from lanewise.cli import main


@pytest.mark.parametrize("command", ["demo", "devices"])
@pytest.mark.parametrize("name", "DEVICE NUM_THREADS BOUNDS SANITIZE DUMP SKIP VERIFY".split())
def test_a_bad_setting_is_named_without_a_traceback(command, name):
    result = CliRunner().invoke(main, [command], env={f"LANEWISE_{name}": "nonsense"})
    assert isinstance(result.exception, SystemExit) and result.exit_code == 1
    assert f"LANEWISE_{name}" in result.output and "'nonsense'" in result.output
