import pytest

from tests.cli.test_node_operations import NOMAD
from tests.command import muster

MAINTAIN = ("maintain", "queue-1", "--exec", "true", *NOMAD)


def test_a_rehearsal_shows_the_window_and_neither_waits_nor_runs_a_gate(tmp_path):
    conditions = ("--window", "sat 2am-4am Asia/Tokyo", "--gate", f"touch {tmp_path}/s3cret; false")
    outcome = muster(*MAINTAIN, *conditions, "--json", "-v")
    (operation,) = outcome.json["operations"]
    assert (operation["status"], list(tmp_path.iterdir())) == ("done", [])
    assert "Each wave begins only within Sat 02:00-04:00 Asia/Tokyo, and after a pass of 1 gate." in operation["plan"]
    assert any(line.startswith("The first window opens on Sat ") for line in operation["plan"])
    assert "does not wait for a window, and runs no gate" in outcome.stderr
    assert "s3cret" not in outcome.stdout + outcome.stderr


@pytest.mark.parametrize(("words", "complaint"), [(("--window", "9-5"), "two ways"), (("--gate", " "), "is empty")])
def test_a_bad_window_or_gate_is_a_usage_error(words, complaint):
    outcome = muster(*MAINTAIN, *words)
    assert (outcome.exit_code, complaint in outcome.stderr) == (2, True)
