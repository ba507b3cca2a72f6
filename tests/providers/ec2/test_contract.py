from contextlib import contextmanager

import pytest
from botocore.httpsession import URLLib3Session

from muster.providers.ec2.account import account_of
from muster.providers.ec2.provider import Ec2Provider
from muster.providers.ec2.settings import Ec2Template
from tests.labs.ec2 import edited, error, lost_reply
from tests.providers.contract import Contract, Faults, Lag, Protection


class Rig:
    calls = ((URLLib3Session, "send"),)

    def __init__(self, lab):
        self._lab = lab
        lab.new_version()

    def provider(self):
        return Ec2Provider(self._lab.settings)

    def node_group(self, name, cluster, edition):
        template = Ec2Template(launch_template="web", version=edition, subnets=tuple(self._lab.subnets))
        return self.provider().node_group(name, template, cluster)

    def mark(self, instance):
        self._lab.ec2.create_tags(Resources=[instance.split("/")[-1]], Tags=[{"Key": "muster:delete", "Value": ""}])

    def protect(self, instance):
        switch = {"Value": True}
        self._lab.ec2.modify_instance_attribute(InstanceId=instance.split("/")[-1], DisableApiTermination=switch)

    def unreachable(self):
        return self._lab.fault("*", error("Unavailable", 503))

    def lose_reply(self, call):
        with self._lab.fault("*", lost_reply):
            return call()

    def throttle(self, call):
        with self._lab.fault("*", error("RequestLimitExceeded", 503)):
            return call()

    def restart(self):
        account_of.cache_clear()

    def machine_count(self):
        reservations = self._lab.ec2.describe_instances()["Reservations"]
        return sum(machine["State"]["Name"] != "terminated" for found in reservations for machine in found["Instances"])

    def lagging(self):
        nothing = "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>"
        return self._lab.fault("DescribeInstances", edited(lambda _: nothing))


class GroupRig(Rig):
    def __init__(self, lab):
        self._lab = lab
        lab.group(size=0)

    def node_group(self, name, cluster, edition):
        return self.provider().node_group(name, Ec2Template(group="web"), cluster)

    @contextmanager
    def lagging(self):
        pending = edited(lambda body: body.replace("InService", "Pending"))
        with super().lagging(), self._lab.fault("DescribeAutoScalingGroups", pending):
            yield


class TestLaunchTemplate(Contract, Protection, Faults, Lag):
    @pytest.fixture
    def harness(self, lab):
        return Rig(lab)


class TestAutoScalingGroup(Faults, Lag):
    @pytest.fixture
    def harness(self, lab):
        return GroupRig(lab)
