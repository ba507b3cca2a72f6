"""Whatever is left out of a healthy cluster's files, no fault is proven."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster import api
from muster.model.finding import Certainty
from tests.kubernetes import builders, dumps, upgrades
from tests.labs.kubernetes import objects
from tests.nomad import printed

HOSTS = ("a", "b", "c")
READY = [{"type": kind, "status": "True", "lastTransitionTime": dumps.ago(500)} for kind in ("PodScheduled", "Ready")]


def kubernetes_workload(kind, name, hosts, **spec):
    count = len(hosts)
    status = {"replicas": count, "readyReplicas": count, "availableReplicas": count}
    yield dumps.with_meta(objects.workload(kind, name, replicas=count), creationTimestamp=dumps.ago(900)) | {
        "status": status
    }
    for index, host in enumerate(hosts):
        pod = builders.of(kind, name, builders.running(f"{name}-{index}", host, labels={"app": name}, **spec))
        yield dumps.with_meta(pod, creationTimestamp=dumps.ago(600)) | {"status": pod["status"] | {"conditions": READY}}
    allowed = {"expectedPods": count, "currentHealthy": count, "desiredHealthy": count - 1, "disruptionsAllowed": 1}
    yield objects.budget(name, minAvailable=count - 1) | {"status": allowed}


def kubernetes_fleet():
    for host in HOSTS:
        annotations = {"machine.openshift.io/machine": f"api/m-{host}"}
        yield dumps.with_meta(dumps.node(host, providerID=f"aws:///z/{host}"), annotations=annotations)
        yield dumps.lease(host)
        yield dumps.machine(f"m-{host}", host, spec={"providerID": f"aws:///z/{host}"})
        yield dumps.serving_csr(f"serving-{host}", host, decided=["Approved"], issued=True)
    yield upgrades.member("m1", "master", "Working", draining=5)
    yield from (upgrades.member("m2", "master"), upgrades.pool("master"), upgrades.pool("worker", updated=3))
    yield from (upgrades.version(), upgrades.operator("machine-config", upgrades.condition("Progressing")))
    yield dumps.machine("m-new", "new", joined=False, age=3)
    yield dumps.client_csr("joining", "new", age=1)
    yield dumps.serving_csr("renewing", "a", age=1)
    yield dumps.serving_csr("overtaken", "b", age=90)
    yield from kubernetes_workload("ReplicaSet", "web", HOSTS, affinity=objects.one_per_host("web"))
    yield from kubernetes_workload("StatefulSet", "db", HOSTS[:1], volumes=builders.mounting("data"))
    yield from (builders.storage_class(), builders.claim("data", "disk"), builders.volume("disk", on="a"))


def nomad_fleet():
    room = {"Cpu": {"CpuShares": 1000}, "Memory": {"MemoryMB": 1000}, "Disk": {"DiskMB": 10_000}}
    drivers = {"exec": {"Detected": True, "Healthy": True}}
    volumes = {"data": {"Name": "data", "Path": "/data"}}
    yield "nodes", printed.node("a", NodeResources=room, Drivers=drivers, HostVolumes=volumes)
    yield from (("nodes", printed.node(host, NodeResources=room, Drivers=drivers)) for host in HOSTS[1:])
    yield from nomad_job("web", HOSTS, Constraints=[{"Operand": "distinct_hosts"}])
    yield from nomad_job("db", HOSTS[:1], Volumes={"data": {"Name": "data", "Type": "host", "Source": "data"}})
    yield from nomad_job("logs", HOSTS, kind="system")


def nomad_job(name, hosts, kind="service", **fields):
    task = {"Name": "main", "Driver": "exec", "Resources": {"CPU": 100, "MemoryMB": 300}}
    group = {"Name": "app", "Count": 1 if kind == "system" else len(hosts), "Tasks": [task], **fields}
    yield "jobs", printed.job(name, Type=kind, Status="running", Datacenters=["dc1"], TaskGroups=[group])
    held = {"Tasks": {"main": {"Cpu": {"CpuShares": 100}, "Memory": {"MemoryMB": 300}}}}
    for index, host in enumerate(hosts):
        fields = {"JobID": name, "TaskGroup": "app", "Name": f"{name}.app[{index}]", "AllocatedResources": held}
        yield "allocations", printed.allocation(f"{name}-{host}", host, **fields)


def read_kubernetes(lists, singles, complete=False):
    return dumps.read(*(dumps.list_of(*items) for items in lists.values()), *singles, complete=complete)


def read_nomad(lists, singles, complete=False):
    return printed.read(**lists, **{f"single{place}": it for place, it in enumerate(singles)}, complete=complete)


def by_kind(pairs):
    kinds = {}
    for kind, item in pairs:
        kinds.setdefault(kind, []).append(item)
    return kinds


each_engine = pytest.mark.parametrize(
    ("fleet", "read"),
    [(by_kind((it["kind"], it) for it in kubernetes_fleet()), read_kubernetes), (by_kind(nomad_fleet()), read_nomad)],
    ids=["kubernetes", "nomad"],
)


@each_engine
def test_the_whole_fleet_is_healthy(fleet, read):
    diagnosis = api.check(read(fleet, [], complete=True))
    assert (diagnosis.findings, diagnosis.unknown) == ((), ())


@each_engine
@settings(max_examples=200)
@given(data=st.data())
def test_nothing_is_proven_from_what_was_left_out(fleet, read, data):
    """A kind that is not listed is there as some single objects, or not at all."""
    unlisted = data.draw(st.sets(st.sampled_from(sorted(fleet)), min_size=1), label="unlisted")
    lists = {kind: items for kind, items in fleet.items() if kind not in unlisted}
    thinned = [kind for kind in sorted(unlisted) if data.draw(st.booleans(), label=f"some of {kind}")]
    singles = [it for kind in thinned for it in fleet[kind] if data.draw(st.booleans())]
    if lists or singles:
        findings = api.check(read(lists, singles)).findings
        assert [it for it in findings if it.certainty is Certainty.PROVEN] == []
