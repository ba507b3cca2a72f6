"""On a real control plane, `maintain` needs no `--accept` for pods that wait for their own node."""

import signal
from contextlib import nullcontext

import pytest

from tests.engines.kubernetes.builders import claim_spec, storage_class, volume
from tests.engines.kubernetes.live.operations.fleets import is_cordoned, serving
from tests.labs.kubernetes import incidents, objects
from tests.operations.real_conditions import maintain_unattended

pytestmark = pytest.mark.kubernetes

WORKERS = incidents.WORKERS


def test_pods_that_run_one_to_a_host_or_on_local_volumes_come_back_before_the_next_wave(lab, operator):
    incidents.add_machine_set(lab, "workers", WORKERS)
    database = objects.workload("StatefulSet", "db", replicas=3)
    database["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
    lab.create(storage_class(), *(volume(f"disk-{node}", node, local={"path": "/mnt/disk"}) for node in WORKERS))
    lab.create(database, objects.workload("Deployment", "router", replicas=3, affinity=objects.one_per_host("router")))
    lab.create(objects.budget("router", maxUnavailable=1))
    for app in ("db", "router"):
        lab.wait_until_ready(app, 3)
    assert "--accept short:statefulset/default/db" in operator.run("drain", WORKERS[0], exits=1)

    lab.kubelets.ready_after, counts = 1, []

    def count(*_):
        counts.extend(len(serving(lab, app)) for app in ("db", "router"))

    def after_an_eviction(moment, path):
        return count() or (moment == "after" and path.partition("?")[0].endswith("/eviction"))

    maintain = ("maintain", *WORKERS, "--exec", "true", "--deadline", "2m")
    assert operator.start(*maintain, killed=after_an_eviction).wait(120) == -signal.SIGKILL
    assert operator.start("resume", killed=count).wait(300) == 0
    assert min(counts) == 2
    assert (serving(lab, "db"), serving(lab, "router")) == (WORKERS, WORKERS)
    assert not any(is_cordoned(lab, node) for node in WORKERS)


def test_nothing_is_cordoned_outside_the_window_or_while_a_gate_fails(lab, operator, tmp_path):
    incidents.add_machine_set(lab, "workers", WORKERS)
    node, journal = WORKERS[0], tmp_path / "journal"
    maintain_unattended(
        operator,
        journal,
        lambda *words: nullcontext(operator.start(*words)),
        node,
        tmp_path,
        lambda: is_cordoned(lab, node),
    )
