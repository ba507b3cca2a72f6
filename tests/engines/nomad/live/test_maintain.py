"""On real clients, `maintain` needs no `--accept` for allocations that wait for their own node."""

import pytest

from tests.engines.nomad.live.muster_user import MusterUser, counting, deploy, homes, running, service, system_job
from tests.labs.nomad import jobs
from tests.labs.nomad.lab import Lab
from tests.operations.real_conditions import maintain_unattended

pytestmark = pytest.mark.nomad


def test_blocked_allocations_return_to_their_own_nodes_before_the_next_wave():
    """With a system job to stop, each node also goes through a drain of Nomad's own."""
    with Lab() as lab:
        volume = {'host_volume "pg"': {"path": str(lab.folder)}}
        lab.wait_until_ready(*(lab.add_client(name, wait=False, **volume) for name in "abc"))
        database = deploy(lab, service("db", count=3, spread=True, Volumes=jobs.volumes("pg")))
        deploy(lab, system_job("logs"))
        before, operator = {alloc["Name"]: alloc for alloc in running(lab, database)}, MusterUser(lab)
        assert "--accept short:job/default/db" in operator.run("drain", "a", exits=1)
        with counting(lab, database) as counts:
            said = operator.run("maintain", *"abc", "--exec", "true", "--deadline", "2m")
        assert "job/default/db may run short while each of a, b and c is out" in said
        assert (min(counts), homes(lab, database)) == (2, list("abc"))
        for alloc in running(lab, database):
            assert alloc["ID"] != before[alloc["Name"]]["ID"]
            assert alloc["NodeName"] == before[alloc["Name"]]["NodeName"]


def test_nothing_is_cordoned_outside_the_window_or_while_a_gate_fails(tmp_path):
    with Lab() as lab:
        lab.add_client("a")
        journal = tmp_path / "journal"
        operator = MusterUser(lab, "--state", journal)
        maintain_unattended(
            operator,
            journal,
            operator.running,
            "a",
            tmp_path,
            lambda: lab.get("/v1/nodes")[0]["SchedulingEligibility"] != "eligible",
        )
