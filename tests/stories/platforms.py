"""Where the machines run. Each has a `provider` and a `template` for muster.toml, and knows what is `left` on it."""

from contextlib import contextmanager

from muster.providers.process.provider import ProcessProvider
from tests.labs.cloud import Cloud
from tests.labs.gce import ZONES, GceLab
from tests.labs.processes import programs_under
from tests.stories.clusters import booting

_ACTIVE_DOMAINS = 1


@contextmanager
def processes(cluster):
    platform = Processes(cluster)
    try:
        yield platform
    finally:
        for instance in platform.left():
            platform.cut_power(instance)


@contextmanager
def cloud(cluster):
    with Cloud() as platform, booting(cluster, platform):
        yield platform


@contextmanager
def ec2(cluster, *, group):
    # moto is slow to import.
    from tests.labs.ec2 import Ec2Lab

    with Ec2Lab() as lab, booting(cluster, platform := Ec2(lab, group)):
        yield platform


@contextmanager
def gce(cluster, *, kind):
    with GceLab() as lab, booting(cluster, platform := Gce(lab, kind)):
        yield platform


class Processes:
    def __init__(self, cluster):
        self._folder = cluster.folder / "machines"
        self._folder.mkdir()
        self._provider = ProcessProvider(self._folder)
        self.provider = {"kind": "process", "folder": str(self._folder)}
        self.template = cluster.process_template()

    def left(self):
        """Those that have a disk or a process."""
        used = (folder for folder in self._folder.iterdir() if (folder / "disk").exists() or programs_under(folder))
        return {f"{self._provider.scope}/{folder.name}" for folder in used}

    def cut_power(self, instance):
        self._provider.stop(instance)


class Ec2:
    def __init__(self, lab, group):
        self._lab = lab
        self.provider = {"kind": "ec2", "region": lab.settings.region, "endpoint_url": lab.settings.endpoint_url}
        self.template = {"group": "web"} if group else {"launch_template": "web", "subnets": lab.subnets}
        lab.launch_template()
        if group:
            lab.group(size=0)

    def running(self):
        return {key: key.rpartition("/")[2] for key, state in self._states().items() if state == "running"}

    def left(self):
        return {key for key, state in self._states().items() if state != "terminated"}

    def _states(self):
        reservations = self._lab.ec2.describe_instances()["Reservations"]
        return {
            f"aws:///{instance['Placement']['AvailabilityZone']}/{instance['InstanceId']}": instance["State"]["Name"]
            for reservation in reservations
            for instance in reservation["Instances"]
        }


class Gce:
    """`kind` is "template", or that of a group: "zonal" or "regional"."""

    def __init__(self, lab, kind):
        self.lab, self.provider, self._ids = lab, lab.provider, {}
        lab.template()
        self.template = {
            "template": {"instance_template": "web", "zones": ZONES},
            "zonal": {"group": "web", "zone": ZONES[0]},
            "regional": {"group": "web"},
        }[kind]
        if kind != "template":
            lab.group(zone=self.template.get("zone"), instanceLifecyclePolicy={"defaultActionOnFailure": "DO_NOTHING"})

    def release(self):
        """Changes the set's template."""
        self.lab.template("web-2")
        if self.lab.groups:
            self.lab.set_template("web", "web-2")
        else:
            self.template["instance_template"] = "web-2"

    def running(self):
        """One that was recreated since the last call is left out once, so that it gets a new agent."""
        instances = dict(self.lab.instances).items()
        before, self._ids = self._ids, {key: found["id"] for key, found in instances if found["status"] == "RUNNING"}
        return {key: key.rpartition("/")[2] for key, number in self._ids.items() if before.get(key, number) == number}

    def left(self):
        return set(self.lab.states())


class Libvirt:
    def __init__(self, rig, uri):
        self._host = rig.host
        self._scope = rig.provider().scope
        self.provider = {"kind": "libvirt", "uri": uri, "host": "hv1", "domain_type": "test"}
        self.template = {"pool": "images", "base_volume": "base-1", "network": "nodes", "user_data": "{{id}}"}

    def running(self):
        return self._domains(flags=_ACTIVE_DOMAINS)

    def left(self):
        return set(self._domains(flags=0))

    def _domains(self, flags):
        return {f"{self._scope}/{domain.UUIDString()}": domain.name() for domain in self._host.listAllDomains(flags)}
