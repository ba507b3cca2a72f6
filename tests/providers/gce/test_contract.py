import pytest
from requests.adapters import HTTPAdapter

from muster.providers.gce.provider import GceProvider
from muster.providers.gce.settings import GceTemplate
from tests.labs.gce import ZONES, error, lost_reply, throttled
from tests.providers.contract import Contract, Faults, Lag, Protection


class Rig:
    calls = ((HTTPAdapter, "send"),)

    def __init__(self, lab):
        self._lab = lab
        self.restart()

    def restart(self):
        self._provider = GceProvider(self._lab.settings)
        self._lab.forget_request_ids()

    def provider(self):
        return self._provider

    def node_group(self, name, cluster, edition):
        return self._provider.node_group(name, GceTemplate(instance_template=f"web-{edition}", zones=ZONES), cluster)

    def mark(self, instance):
        self._lab.instances[instance]["labels"]["muster-delete"] = ""

    def protect(self, instance):
        self._lab.instances[instance]["deletionProtection"] = True

    def unreachable(self):
        return self._lab.fault("*", error(503, "backendError"))

    def lose_reply(self, call):
        with self._lab.fault("*", lost_reply):
            return call()

    def throttle(self, call):
        with self._lab.fault("*", throttled):
            return call()

    def machine_count(self):
        return len(self._lab.instances)

    def lagging(self):
        return self._lab.lagging()


class GroupRig(Rig):
    def __init__(self, lab, zone):
        super().__init__(lab)
        self._template = GceTemplate(group=lab.group(zone=zone)["name"], zone=zone)

    def node_group(self, name, cluster, edition):
        return self._provider.node_group(name, self._template, cluster)


class TestInstanceTemplate(Contract, Protection, Faults, Lag):
    @pytest.fixture
    def harness(self, lab):
        lab.template("web-1")
        lab.template("web-2")
        return Rig(lab)


class TestManagedGroup(Faults, Lag):
    @pytest.fixture(params=[ZONES[1], None], ids=["zonal", "regional"])
    def harness(self, lab, request):
        return GroupRig(lab, request.param)
