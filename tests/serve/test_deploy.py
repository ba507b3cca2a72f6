import os
import subprocess

import pytest

from tests.labs.nomad.lab import Lab
from tests.labs.programs import program
from tests.labs.versions import nomad_has
from tests.paths import ROOT

DEPLOY = ROOT / "deploy" / "serve"


def run(*words, **variables):
    done = subprocess.run(words, env={**os.environ, **variables}, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.nomad
@pytest.mark.skipif(not nomad_has("variables"), reason="The job keeps its secrets and its journal in variables.")
def test_nomad_finds_the_job_valid():
    with Lab() as lab:
        variables = ["-var", "image=muster:0.1.0", "-var", "address=https://nomad.example.com:4646"]
        code, said = run(
            program("nomad"),
            "job",
            "validate",
            *variables,
            DEPLOY / "muster.nomad.hcl",
            CHECKPOINT_DISABLE="1",
            **lab.environment,
        )
    assert (code, said.strip()) == (0, "Job validation successful")


@pytest.mark.systemd
def test_systemd_has_nothing_to_say_of_the_unit():
    """It only warns of an unknown key, and exits 0."""
    assert run("systemd-analyze", "verify", DEPLOY / "muster.service") == (0, "")
