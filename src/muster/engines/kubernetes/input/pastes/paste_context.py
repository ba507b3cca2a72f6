"""What the rules for pastes are given: the pasted rows, and whatever was read as objects beside them."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import TypeAlias

from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.input.pastes.node_reader import lease_of, partial_node
from muster.engines.kubernetes.input.pastes.pasted_rows import (
    AnyRow,
    NodeRow,
    ObjectRow,
    PastedRows,
    RequestRow,
)
from muster.engines.kubernetes.objects.kinds import KINDS
from muster.grouping import group_by
from muster.model.rule import Fault
from muster.model.thresholds import Thresholds
from muster.text.wording import shell

CodedFault: TypeAlias = tuple[str, Fault]
"""A fault whose code is not known before its message has been looked up."""


@dataclass(frozen=True)
class PasteRuleContext:
    rows: PastedRows
    cluster: Cluster
    """What was read as objects, beside the paste."""
    thresholds: Thresholds

    def seems_to_lack(self, node: str | None) -> bool:
        if not node or node in self.cluster.node_named or f"node/{node}" in self.rows.by_subject:
            return False
        return bool(self.rows.node_list or (self.cluster.nodes and self.cluster.is_complete("Node")))

    @cached_property
    def partly_described(self) -> Cluster:
        """The nodes whose description is too short for the cluster itself. Nothing else is known there."""
        rows = [
            row
            for row in self.rows.nodes
            if (row.conditions or row.created) and row.name not in self.cluster.node_named
        ]
        leases = tuple(lease_of(row) for row in rows if row.renewed)
        cluster = Cluster(nodes=tuple(map(partial_node, rows)), leases=leases, missing_kinds=dict.fromkeys(KINDS))
        ages = (
            row.created + row.age
            for row in rows
            if row.created and row.age and row.created.year < 9000 and row.age.days < 36500
        )
        now = self.cluster.now or max(filter(None, (*cluster.observations(), *ages)), default=None)
        return dataclasses.replace(cluster, now=now)

    @cached_property
    def down(self) -> set[str]:
        return {row.name for row in self.rows.nodes if row.is_ready is False}

    @cached_property
    def replica_sets(self) -> Mapping[tuple[str | None, str], Sequence[ObjectRow]]:
        """By the namespace and the name of their Deployment."""
        rows = (row for row in self.rows.others if row.kind == "replicaset")
        return group_by(rows, lambda row: (row.namespace, row.name.rpartition("-")[0]))

    @cached_property
    def free_volumes(self) -> Sequence[ObjectRow]:
        return [row for row in self.rows.others if (row.kind, row.state) == ("persistentvolume", "Available")]

    @cached_property
    def namespaces_with_pending_pods(self) -> set[str | None]:
        return {pod.namespace for pod in self.rows.pods if pod.status == "Pending" or pod.refusal}

    def has_passed(self, row: NodeRow, time: datetime | None) -> bool:
        """Whether a later time is known, by which the full rules can tell how long something has lasted."""
        cluster = self.cluster if row.name in self.cluster.node_named else self.partly_described
        return cluster.since(time) > timedelta(0)


def command_for(verb: str, resource: str | None, row: AnyRow, *flags: str) -> str:
    namespace = None if isinstance(row, NodeRow | RequestRow) else row.namespace
    return shell(
        "kubectl", verb, *filter(None, (resource, row.name)), *(("-n", namespace) if namespace else ()), *flags
    )
