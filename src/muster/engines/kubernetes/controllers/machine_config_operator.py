"""How far OpenShift's machine config operator has got with each node and pool.

See pkg/controller/common/layered_node_state.go, pkg/controller/node and pkg/helpers in its source.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.objects.metadata import Condition
from muster.engines.kubernetes.objects.node import Node
from muster.engines.kubernetes.objects.openshift_upgrade import MACHINE_CONFIG, ConfigPool

_REQUIRED = f"operator.{MACHINE_CONFIG}required-for-upgrade"
_STEPS = (("desiredConfig", "currentConfig"), ("desiredImage", "currentImage"), ("desiredDrain", "lastAppliedDrain"))
"""What is asked of a node, and what it has reached. Only a pool with a layered image has the images."""
_UNFIT = ("DiskPressure", "NetworkUnavailable")


@dataclass(frozen=True)
class NodeUpdate:
    """What the operator has written on one node."""

    node: Node

    def annotation(self, key: str) -> str:
        return self.node.metadata.annotations.get(MACHINE_CONFIG + key, "")

    @property
    def is_degraded(self) -> bool:
        return self.annotation("state") in ("Degraded", "Unreconcilable")

    @property
    def is_draining(self) -> bool:
        wanted = self.annotation("desiredDrain")
        return wanted.startswith("drain-") and wanted != self.annotation("lastAppliedDrain")

    @property
    def has_drained(self) -> bool:
        return self.annotation("desiredDrain").startswith("drain-") and not self.is_draining

    @property
    def is_under_way(self) -> bool:
        is_behind = any(self.annotation(wanted) not in ("", self.annotation(done)) for wanted, done in _STEPS)
        return is_behind or self.annotation("state") in ("Working", "Rebooting")

    @property
    def unfit_conditions(self) -> list[Condition]:
        """Those that count it against its pool's maxUnavailable even while it is Ready."""
        conditions = self.node.status.conditions
        return [condition for condition in conditions if condition.type in _UNFIT and condition.status != "False"]

    @property
    def pool(self) -> str:
        """A config is called rendered-POOL-HASH."""
        config = self.annotation("desiredConfig") or self.annotation("currentConfig")
        return config.removeprefix("rendered-").rpartition("-")[0] if config.startswith("rendered-") else ""


def node_updates(cluster: Cluster) -> Iterator[NodeUpdate]:
    return (update for update in map(NodeUpdate, cluster.nodes) if update.annotation("state") or update.is_under_way)


def pool_of(update: NodeUpdate, pools: Sequence[ConfigPool]) -> ConfigPool | None:
    """Of the pools that select a node, master comes first and worker last. The node's config may be another pool's.

    Only for a node that no pool is seen to select, as when its labels were not captured, does its config tell.
    """
    if rival_pools(update.node, pools):
        return None
    found = _selecting(update.node, pools) or [pool for pool in pools if pool.name == update.pool]
    return min(found, key=lambda pool: {"master": 0, "worker": 2}.get(pool.name, 1), default=None)


def rival_pools(node: Node, pools: Sequence[ConfigPool]) -> list[ConfigPool]:
    """The custom pools that select a node, if there are several. The operator then leaves it out of every pool."""
    custom = [pool for pool in _selecting(node, pools) if pool.name not in ("master", "worker")]
    return custom if len(custom) > 1 else []


def _selecting(node: Node, pools: Sequence[ConfigPool]) -> list[ConfigPool]:
    """Here an empty selector matches nothing, and no pool has a Windows node."""
    labels = node.metadata.labels
    if labels.get("kubernetes.io/os") == "windows":
        return []
    selectors = ((pool, pool.spec.node_selector) for pool in pools)
    return [pool for pool, selector in selectors if selector and selector.requirements and selector.matches(labels)]


def pool_members(pool: ConfigPool, cluster: Cluster) -> list[NodeUpdate]:
    return [update for update in node_updates(cluster) if pool_of(update, cluster.config_pools) is pool]


def holds_upgrade(pool: ConfigPool) -> bool:
    """An upgrade waits for all the nodes of a required pool, and for any other while it is degraded, even if paused."""
    is_required = pool.metadata.name == "master" or _REQUIRED in pool.metadata.labels
    said = any(condition.type == "Degraded" and condition.status == "True" for condition in pool.status.conditions)
    return is_required or said or bool(pool.status.degraded_machine_count)


def max_unavailable(pool: ConfigPool) -> int:
    """The operator rounds a percentage down, and takes less than one for one."""
    limit = str(pool.spec.max_unavailable)
    number = int(limit.removesuffix("%")) if limit.removesuffix("%").isdecimal() and len(limit) < 10 else 1
    return max(1, number * pool.status.machine_count // 100 if limit.endswith("%") else number)


def pool_progress(pool: ConfigPool) -> str:
    return f"{pool.status.updated_machine_count:,} of {pool.status.machine_count:,} nodes are updated"
