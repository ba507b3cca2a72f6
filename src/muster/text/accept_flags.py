"""How a refusal tells the operator to take a risk."""

from muster.model.accepted_risks import acceptance_of
from muster.text.wording import shell

OVERRIDE = "To go on anyway:"
"""In a refusal, it comes between the reason and the `--accept` flags. The report splits refusals at it."""


def accept_flag(risk: str, subject: str) -> str:
    """The flag by which the operator takes a risk."""
    return shell("--accept", acceptance_of(risk, subject))


def unless_machine_is_off(node: str) -> str:
    """For a remedy whose command needs a second source."""
    return f"The command is refused unless a provider shows it off, or you add {shell('--machine-is-off', node)}."
