"""How OpenShift replaces a control-plane Machine.

A ControlPlaneMachineSet keeps one Machine at each index, which is the number that ends the Machine's name. Under
RollingUpdate it adds a replacement, one index at a time, and deletes the old Machine once the new one is Ready. Under
OnDelete it adds one when a person deletes the old. Either way the etcd operator's pre-drain hook then holds the old
Machine, still in service, until its etcd member is removed.

The set itself need not be read. Only an Active one owns its Machines, and only an Active one has its conditions copied
to its ClusterOperator. While it is Degraded it creates and deletes nothing.

The sources are controller.go, updates.go and cluster_operator.go in pkg/controllers/controlplanemachineset of
openshift/cluster-control-plane-machine-set-operator, and machinedeletionhooks.go of openshift/cluster-etcd-operator.
"""

from collections.abc import Iterable, Sequence

from muster.engines.kubernetes.objects.machine import Machine

OPERATOR = "control-plane-machine-set"
ETCD_HOOK = "EtcdQuorumOperator"


def is_managed(machine: Machine) -> bool:
    owner = machine.metadata.controller
    return owner is not None and owner.kind == "ControlPlaneMachineSet"


def has_etcd_hook(machine: Machine) -> bool:
    return any(hook.name == ETCD_HOOK for hook in machine.hooks.pre_drain)


def replacements_of(old: Machine, machines: Iterable[Machine]) -> list[Machine]:
    """The newer control-plane Machines of its index that are to stay."""
    index = old.name.rpartition("-")[2]
    return [
        new
        for new in machines
        if new.is_control_plane and not new.is_deleting and new.metadata.age_order > old.metadata.age_order
        if index.isdecimal() and new.name.endswith(f"-{index}")
    ]


def being_replaced(machines: Iterable[Machine]) -> list[Machine]:
    """The control-plane Machines whose etcd members may be removed at any moment."""
    members = [machine for machine in machines if machine.is_control_plane]
    return [
        old
        for old in members
        if (old.is_deleting and old.node_name)
        or (is_managed(old) and any(new.status.phase != "Failed" for new in replacements_of(old, members)))
    ]


def awaits_its_turn(old: Machine, machines: Sequence[Machine]) -> bool:
    """Whether it gets no replacement yet, because one that was replaced before it has not gone."""
    earlier = (other for other in machines if other.is_control_plane and other.is_deleting and not has_etcd_hook(other))
    is_surge_used = any(replacements_of(other, machines) for other in earlier)
    return is_managed(old) and is_surge_used and not replacements_of(old, machines)
