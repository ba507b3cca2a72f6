"""One story of `maintain --window` and `--gate`, for each real engine."""

from datetime import UTC, datetime, timedelta

from tests.command import muster
from tests.labs.processes import wait_for


def window_in(hours):
    """It lasts two hours."""
    start = datetime.now(UTC) + timedelta(hours=hours)
    return f"{start:%a %H:%M}-{start + timedelta(hours=2):%H:%M} UTC"


def maintain_unattended(operator, journal, running, node, folder, is_cordoned):
    """`running` gives a context manager for a command in the background."""
    log, healthy = folder / "log", folder / "healthy"
    maintain = ("maintain", node, "--exec", f"echo patch >> {log}")
    gate = ("--gate", f'echo "$MUSTER_NODES" >> {log}; test -e {healthy} || ! echo unwell # s3cret')

    def ops():
        return muster("ops", "--json", "--state", journal)

    def cancel_when_it_says(words, *arguments):
        with running(*maintain, *arguments) as process:
            wait_for(lambda: words in ops().stdout, words, timeout=120)
            assert not is_cordoned()
            operator.run("cancel", ops().json["operations"][-1]["id"])
            assert process.wait(60) == 1

    cancel_when_it_says("put off the next wave until", "--window", window_in(3), *gate)
    cancel_when_it_says("run the gates", "--gate", "sleep 600")
    assert not log.exists()

    said = operator.run(*maintain, "--window", window_in(-1), *gate, "--deadline", "4s", exits=1)
    assert ("gate 1 | unwell" in said, "Gate 1 exited with status 1" in said, is_cordoned()) == (True, True, False)
    log.unlink()
    healthy.touch()
    said += operator.run("resume", "--deadline", "2m")
    assert (log.read_text().split(), is_cordoned()) == ([node, "patch"], False)
    assert "s3cret" not in said + ops().stdout
