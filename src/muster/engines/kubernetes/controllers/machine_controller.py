"""What OpenShift's Machine controller does when the Node that it must drain is gone.

Up to OpenShift 4.3 it fails to fetch the Node and tries again for ever, unless the Machine is excluded from draining.
Since 4.4 a missing Node counts as drained, so a Machine that stays shows that the controller itself is not working, and
no annotation helps. See drainNode in pkg/controller/machine/drain_controller.go of openshift/machine-api-operator, and
in controller.go before it. Which pods it waits for is in `drainers.py`.
"""

from muster.engines.kubernetes.controllers.openshift_release import ReleaseRange
from muster.engines.kubernetes.objects.machine import Machine
from muster.engines.kubernetes.objects.metadata import find_condition

SKIPS_LOST_NODES = (4, 4)
ASSUMED_RELEASE = "OpenShift 4.3 or older"
"""For a release that is unknown. Only there can anything but the controller be the cause."""


def skips_missing_node(release: ReleaseRange, machine: Machine) -> bool | None:
    """None if nothing tells. The conditions of lifecycle hooks are written only by much later controllers."""
    stated = release.at_least(SKIPS_LOST_NODES)
    return True if stated is None and find_condition(machine.conditions, "Drainable") else stated
