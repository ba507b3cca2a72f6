"""Nodes that Nomad knows to be down."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from muster.engines.nomad.cluster import Cluster, Kind
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.probe import instance_of
from muster.engines.nomad.rules.context import RuleContext, fix_command, job_subjects, last_event, status_command
from muster.grouping import group_by
from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.wording import counted, format_duration, listed

ORDER = 20


@rule("superseded-node", Severity.WARNING, about=["node"])
def node_registered_again(context: RuleContext) -> Iterator[Fault]:
    """A machine registered again under a new node ID, and its old record still exists.

    Two live hosts with the same name are not reported, nor is a reused address alone.
    """
    cluster = context.cluster
    for old, new in superseded_pairs(cluster):
        shared = f"the address {old.host}" if old.host == new.host else f"the provider ID {instance_of(old)}"
        yield Fault(
            cluster.node_subject(old),
            f"{old.name} registered again under a new ID, and its old record is left behind.",
            (
                f"{cluster.node_name(old)} and {cluster.node_name(new)} share the name and {shared}.",
                f"The older record is down, and the newer is {new.status}.",
            ),
            Remedy(
                "Purge the old record only. Keep the client's data directory across restarts, so it keeps its ID.",
                fix_command(cluster.node_subject(old)),
                status_command(old),
            ),
            Certainty.SUSPECTED if old.pasted or new.pasted else Certainty.PROVEN,
        )


@rule("node-down", Severity.WARNING, about=["node"])
def node_is_down(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A node stopped sending heartbeats while it had work, and has been down for longer than a reboot takes.

    A node without work that only waits for garbage collection is not reported.
    """
    cluster = context.cluster
    superseded = {old.id for old, _ in superseded_pairs(cluster)}
    for node in cluster.nodes:
        subject = cluster.node_subject(node)
        if not node.is_silent or node.id in superseded:
            continue
        away = cluster.age(node.status_updated_at)
        # A disconnected node is within the absence that its jobs allow.
        is_overdue = node.status == "down" and (away is None or away >= context.thresholds.node_down)
        work = _interrupted_work(cluster, node)
        if is_overdue and not work and not cluster.is_complete(Kind.ALLOCATIONS):
            unread = cluster.unread(Kind.ALLOCATIONS)
            yield Unknown(subject, "whether it went down with work on it", unread.command, unread.reason)
        if is_overdue and work:
            yield _down_fault(cluster, node, away, work, Severity.WARNING)
        elif subject in context.asked:
            yield _down_fault(cluster, node, away, work, Severity.INFO)


def superseded_pairs(cluster: Cluster) -> Iterable[tuple[Node, Node]]:
    known = [node for node in cluster.nodes if node.name and node.host]
    # A Compute Engine group repairs an instance by making another of its name, which may get another address.
    on_gce = (node for node in known if _gce_number(node) and instance_of(node))
    recreated = _replaced(group_by(on_gce, lambda node: (node.name, instance_of(node))).values())
    pairs = {old.id: (old, new) for old, new in recreated if _gce_number(old) != _gce_number(new)}
    # Datacenters may use the same private addresses.
    rejoined = _replaced(group_by(known, lambda node: (node.datacenter, node.name, node.host)).values())
    return ({old.id: (old, new) for old, new in rejoined} | pairs).values()


def _replaced(machines: Iterable[Sequence[Node]]) -> Iterator[tuple[Node, Node]]:
    for records in machines:
        newest = max(records, key=_recency)
        yield from ((old, newest) for old in records if old.status == "down" and _recency(old) < _recency(newest))


def _gce_number(node: Node) -> str | None:
    return (node.attributes or {}).get("unique.platform.gce.id")


def _recency(node: Node) -> tuple[int, bool]:
    """A paste does not show which record is the newer, but only that one can be ready."""
    return node.create_index, node.pasted is not None and node.status == "ready"


def _interrupted_work(cluster: Cluster, node: Node) -> list[Allocation]:
    allocations = cluster.allocations_on(node)
    work = [allocation for allocation in allocations if allocation.is_live or allocation.client_status == "lost"]
    if node.scheduling_eligibility != "ineligible":
        return work
    # A drain may leave system jobs running until the machine is switched off.
    return [allocation for allocation in work if not ((job := cluster.job_of(allocation)) and job.is_system)]


def _down_fault(
    cluster: Cluster, node: Node, away: timedelta | None, work: list[Allocation], severity: Severity
) -> Fault:
    evidence = last_event(node)
    if work:
        evidence.append(f"It went silent with {counted(len(work), 'allocation')}, of {listed(job_subjects(work))}.")
    elif cluster.is_complete(Kind.ALLOCATIONS):
        evidence.append("It has no work on it. Nomad collects such a record by itself, by default after 24 h.")
    subject = cluster.node_subject(node)
    state = f"has been {node.status} for {format_duration(away)}" if away else f"is {node.status}"
    advice = "Repair the agent or its host. Once you know that the host is off, `muster fix` can purge the record."
    return Fault(
        subject,
        f"{cluster.node_name(node)} {state}.",
        (f"Its status is {node.status}: the servers get no heartbeat from it.", *evidence),
        Remedy(advice, confirm=status_command(node)),
        severity=severity,
        because=(("disconnected-forever", subject), ("mass-unreachable", subject)),
    )
