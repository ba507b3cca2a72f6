"""Ghost nodes: Nomad lists them as ready, but their machine is gone or another machine answers in its place.

A node stays ready for as long as anything sends heartbeats under its ID, such as a machine cloned from its disk. So
these rules compare independent sources: probes sent through the servers, a direct connection to the node's address,
Consul's view of its host, and allocations that it never started. Each can also fail for harmless reasons, such as a
firewall. A dead agent is therefore proven only when repeated probes fail and a second source agrees, and a clone only
when the answers contradict the node's record or each other, or when logs prove it. The rest is suspected.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from itertools import pairwise

from muster.engines.nomad.cluster import SHORT_ID, Cluster
from muster.engines.nomad.objects.allocation import Allocation
from muster.engines.nomad.objects.node import Node
from muster.engines.nomad.objects.pasted_evidence import DuplicateNodeId
from muster.engines.nomad.objects.probe import ConsulStatus, DialResult, Probe, ProbeOutcome
from muster.engines.nomad.objects.timestamps import NANOSECONDS
from muster.engines.nomad.rules.context import (
    RuleContext,
    client_api_command,
    fix_command,
    job_subjects,
    status_command,
)
from muster.engines.nomad.selected_keys import SelectedKeys
from muster.model.finding import Certainty, Remedy, Severity, Unknown
from muster.model.rule import Fault, rule
from muster.text.accept_flags import unless_machine_is_off
from muster.text.wording import counted, format_duration, listed, quoted, shell

ORDER = 10
_UPTIME_SLACK = 10
_META_SHOWN = 3
_NOT_DIALLED = "A ghost is not ruled out: a clone can answer for a dead node. --probe would settle that."
_NO_PROBES = (
    "Files cannot rule out a ghost: a ready node whose machine is gone. `muster check --engine nomad` asks each node."
)
_CHECK_LAG = timedelta(seconds=30)
"""Consul checks a client every 10 s, so it may not yet know that one is back."""


@rule("cloned-identity", Severity.CRITICAL, about=["node"])
def another_machine_has_node_id(context: RuleContext) -> Iterator[Fault]:
    """Another machine has this node's ID, and answers in its place.

    A single change of name or address is not reported, nor is an address that a firewall hides with its neighbours.
    """
    cluster = context.cluster
    closed = _closed_addresses(cluster)
    logged = {clone.node_id: clone for clone in cluster.pasted.clones}
    for node, probe in _probed(cluster):
        proof = [*_meta_differences(cluster, node, probe), *_uptime_jumps(probe)]
        hint = _outside_evidence(cluster, node, closed) if probe.answered else []
        if not proof and (not hint or node.id in logged):
            continue
        logged.pop(node.id, None)
        name = cluster.node_name(node)
        summary = f"Another machine {'answers' if proof else 'seems to answer'} for {name}, under the same node ID."
        advice = _clone_advice(cluster.node_subject(node))
        if not proof and node.id not in closed and probe.is_seen(ConsulStatus.HOST_GONE):
            advice = f"If its host is on, restart Consul there. If not, there is a copy. {advice}"
            summary = f"Either the Consul agent on {name} has stopped, or another machine answers under its node ID."
            hint.append("`muster check --probe` tells the two apart.")
        yield Fault(
            cluster.node_subject(node),
            summary,
            (f"Stats for the ID {node.id} come through the server.", *proof, *hint),
            Remedy(advice, confirm=client_api_command(node, "metadata" if probe.other_meta else "stats")),
            Certainty.PROVEN if proof else Certainty.SUSPECTED,
            severity=None if proof else Severity.WARNING,
            related=job_subjects(_work_on(cluster, node)),
        )
    yield from (_logged_twice(cluster, clone) for clone in logged.values())


def ghosts_not_ruled_out(cluster: Cluster, node: Node) -> tuple[str, ...]:
    """A clone with the same meta answers just as the node would. Only the node's own address tells them apart."""
    if node.status != "ready":
        return ()
    if (probe := cluster.probe_by_node_id.get(node.id)) is None:
        return "cloned-identity", "ready-but-dead"
    is_own_agent_up = probe.address is DialResult.CONNECTED or probe.is_seen(ConsulStatus.AGENT_UP)
    return () if is_own_agent_up else ("cloned-identity",)


def ghost_notes(cluster: Cluster, nodes: Iterable[Node], asked: Collection[str]) -> list[str]:
    """Says what would settle whether any of these is a ghost. `asked` holds the targets of `why` that it concerns."""
    doubtful = (node for node in nodes if not node.pasted and ghosts_not_ruled_out(cluster, node))
    if not cluster.probes:
        return [_NO_PROBES] if any(doubtful) else []
    probes = [probe for node in doubtful if (probe := cluster.probe_by_node_id.get(node.id)) and probe.answered]
    if any(probe.address is None for probe in probes):
        command = shell("muster", "why", *asked, "--engine", "nomad", "--probe")
        return [_NOT_DIALLED, f"Run next: {command}"] if asked else [_NOT_DIALLED]
    closed = _closed_addresses(cluster) if probes else {}
    if hidden := sum(probe.node_id not in closed for probe in probes):
        return [f"A ghost is not ruled out: the addresses of {counted(hidden, 'node')} cannot be reached from here."]
    return []


def _clone_advice(subject: str) -> str:
    return (
        "Find the machine that was copied from it, and drain the node. On that machine, stop Nomad and delete "
        "client-id and secret-id from the data directory. Then purge the record, and fix the image. "
        f"A purge alone does not last: the copy registers again. `{fix_command(subject)}` prints each command."
    )


def _logged_twice(cluster: Cluster, clone: DuplicateNodeId) -> Fault:
    """A pasted list has only the start of each ID, and logs may come with no node at all."""
    read = cluster.node_by_id.get(clone.node_id) or cluster.node_by_id.get(clone.node_id[:SHORT_ID])
    node = read or Node(id=clone.node_id)
    caveat = () if clone.is_proven else ("One machine that was renamed or moved could have written both.",)
    subject = cluster.node_subject(read) if read else f"node/{clone.node_id}"
    return Fault(
        subject,
        f"Two machines {'hold' if clone.is_proven else 'seem to hold'} the node ID {clone.node_id}.",
        (f"The logs of {listed(clone.hosts)} each report it as their own.", *clone.quotes, *caveat),
        Remedy(_clone_advice(subject), confirm=client_api_command(node, "metadata")),
        Certainty.PROVEN if clone.is_proven else Certainty.SUSPECTED,
        severity=None if clone.is_proven else Severity.WARNING,
        related=job_subjects(_work_on(cluster, node)),
    )


@rule("ready-but-dead", Severity.WARNING, about=["node"])
def ready_node_has_dead_agent(context: RuleContext) -> Iterator[Fault | Unknown]:
    """A node is ready, but its agent does not answer or starts no allocations.

    An old status time is not reported, nor is an idle ineligible node, or a probe that the token may not make.
    """
    cluster = context.cluster
    closed = _closed_addresses(cluster)
    answering = sum(probe.answered for probe in cluster.probes)
    undecided: list[tuple[Node, Probe]] = []
    for node in (node for node in cluster.nodes if node.status == "ready"):
        probe = cluster.probe_by_node_id.get(node.id)
        outside = _outside_evidence(cluster, node, closed)
        if probe and probe.answered:
            if outside:
                yield _dead_agent_fault(cluster, node, outside, Certainty.SUSPECTED)
            continue
        signs = [*_probe_failures(probe, answering), *_unstarted_work(context, node)]
        if not probe and (error := cluster.pasted.stats_errors.get(node.id)):
            signs.append(f"`nomad node status` could not fetch its stats: {error}")
        if signs or (probe and probe.is_seen(ConsulStatus.HOST_GONE) and outside):
            is_corroborated = probe and probe.misses and signs and len(signs + outside) > 1
            is_proven = is_corroborated and not (probe and probe.is_seen(ConsulStatus.AGENT_UP))
            evidence = [*signs, *outside, *_signs_of_life(probe)]
            yield _dead_agent_fault(cluster, node, evidence, Certainty.PROVEN if is_proven else Certainty.SUSPECTED)
        elif probe:
            undecided.append((node, probe))
    yield from _unknown_liveness(context, undecided)
    yield from _consul_unread(context)


def _outside_evidence(cluster: Cluster, node: Node, closed: dict[str, str]) -> list[str]:
    """Evidence from outside Nomad that no agent runs on the machine that the record describes."""
    probe = cluster.probe_by_node_id.get(node.id)
    if probe is None or probe.is_seen(ConsulStatus.AGENT_UP):
        return []
    evidence = [closed[node.id]] if node.id in closed else []
    if probe.consul is None or probe.address is DialResult.CONNECTED:
        return evidence
    member, settled = quoted(probe.consul.member), cluster.age(node.status_updated_at)
    is_just_back = probe.answered and settled is not None and settled < _CHECK_LAG
    if probe.is_seen(ConsulStatus.HOST_GONE):
        evidence.append(f"Consul has lost its host too: the member {member} has failed.")
    elif probe.is_seen(ConsulStatus.AGENT_DOWN) and not is_just_back:
        evidence.append(f"Its host is on, and Consul's check of the Nomad agent there fails, on the member {member}.")
    return evidence


def _signs_of_life(probe: Probe | None) -> Iterator[str]:
    if probe and probe.is_seen(ConsulStatus.AGENT_UP):
        yield "Consul's check of its agent still passes, so it may only be cut off from the servers."
    elif probe and probe.is_seen(ConsulStatus.HOST_UP):
        yield "Consul still hears from its host."


def _consul_unread(context: RuleContext) -> Iterator[Unknown]:
    """One entry for each failure, and one for each node that was asked about."""
    for node, probe in _probed(context.cluster):
        if probe.consul and probe.consul.failure:
            subject = context.cluster.node_subject(node)
            about = subject if subject in context.asked else "cluster"
            needs = "what Consul sees of Nomad's clients"
            yield Unknown(about, needs, shell("consul", "members"), probe.consul.failure)


def _probed(cluster: Cluster) -> Iterator[tuple[Node, Probe]]:
    for node in cluster.nodes:
        if node.status == "ready" and (probe := cluster.probe_by_node_id.get(node.id)):
            yield node, probe


def _meta_differences(cluster: Cluster, node: Node, probe: Probe) -> Iterator[str]:
    if not probe.other_meta:
        return
    recorded, selection = node.meta or {}, SelectedKeys(cluster)
    for key, value in sorted(probe.other_meta.items())[:_META_SHOWN]:
        if selection.shows(f"meta.{key}", value, recorded.get(key, "")):
            own = quoted(recorded[key]) if key in recorded else "none"
            yield f"The agent that answers has meta.{key} {quoted(value)}, where the record has {own}."
        else:
            own = "another value" if key in recorded else "none"
            yield f"The agent that answers has meta.{key}, where the record has {own}."


def _uptime_jumps(probe: Probe) -> Iterator[str]:
    for (before, then), (after, now) in pairwise(probe.uptimes):
        passed = abs(now - then) + _UPTIME_SLACK
        # Uptime that falls to no more than the time between the samples is a reboot.
        if abs(after - before) > passed and after > passed:
            yield f"Its uptime jumped from {before:,} s to {after:,} s between two samples."
            return


def _closed_addresses(cluster: Cluster) -> dict[str, str]:
    """Evidence by node ID. A closed address means nothing where a firewall may hide its neighbours too."""
    dialled = [(node, probe) for node, probe in _probed(cluster) if probe.address]
    opened = Counter(_neighbourhood(node) for node, probe in dialled if probe.address is DialResult.CONNECTED)
    closed = [(node, probe) for node, probe in dialled if probe.address is not DialResult.CONNECTED]
    hidden = Counter(_neighbourhood(node) for node, probe in closed if probe.answered)
    return {
        node.id: f"Its own address {node.http_addr} "
        + ("refuses connections" if probe.address is DialResult.REFUSED else "cannot be reached")
        + f", unlike that of {counted(peers, 'other node')} in {node.datacenter}."
        for node, probe in closed
        if (peers := opened[_neighbourhood(node)]) >= max(1, hidden[_neighbourhood(node)])
    }


def _neighbourhood(node: Node) -> tuple[str, str, bool]:
    host = node.host
    return node.datacenter, node.pool, host.startswith("127.") or host in ("::1", "localhost")


def _probe_failures(probe: Probe | None, answering: int) -> Iterator[str]:
    if probe and answering and probe.keeps_missing:
        how = "the server has no path to it" if probe.misses[-1].outcome is ProbeOutcome.NO_PATH else "no reply came"
        others = counted(answering, "other node")
        yield f"Its stats were asked for {len(probe.misses)} times and {how}, while {others} answered."


def _unstarted_work(context: RuleContext, node: Node) -> Iterator[str]:
    """Allocations that it never started, or that were placed and lost since it last became ready."""
    allocations = context.cluster.allocations_on(node)
    unstarted = [
        allocation.create_time
        for allocation in allocations
        if (allocation.client_status == "pending" and allocation.is_wanted and not allocation.task_states)
        or (allocation.client_status == "lost" and 0 < node.status_updated_at < allocation.create_time // NANOSECONDS)
    ]
    if not unstarted:
        return
    # An allocation that it started later shows that the agent was alive then.
    started = (allocation for allocation in allocations if allocation.client_status not in ("pending", "lost"))
    alive = max((allocation.create_time for allocation in started), default=0)
    since = [created for created in unstarted if created > alive]
    waited = context.cluster.age(max(min(since) / NANOSECONDS, node.status_updated_at)) if since else None
    if waited and waited >= context.thresholds.replica_pending:
        yield f"It has not started {counted(len(since), 'allocation')} in {format_duration(waited)}."


def _dead_agent_fault(cluster: Cluster, node: Node, evidence: list[str], certainty: Certainty) -> Fault:
    subject = cluster.node_subject(node)
    work = _work_on(cluster, node)
    is_proven = certainty is Certainty.PROVEN
    return Fault(
        subject,
        f"{cluster.node_name(node)} is ready, but its own agent {'is' if is_proven else 'seems'} dead.",
        (*evidence, *([f"Nomad still relies on it for {counted(len(work), 'allocation')}."] if work else [])),
        Remedy(
            "Restart the agent if its host is on. Garbage collection skips a ready node, so if the host is off, "
            f"purge the record and check that it stays away. {unless_machine_is_off(cluster.node_name(node))}",
            fix_command(subject),
            confirm=client_api_command(node, "stats") if node.id in cluster.probe_by_node_id else status_command(node),
        ),
        certainty,
        severity=Severity.CRITICAL if work and is_proven else None,
        related=job_subjects(work),
        because=(("cloned-identity", subject),),
    )


def _work_on(cluster: Cluster, node: Node) -> list[Allocation]:
    return [allocation for allocation in cluster.allocations_on(node) if allocation.is_wanted]


def _unknown_liveness(context: RuleContext, undecided: list[tuple[Node, Probe]]) -> Iterator[Unknown]:
    """One entry for them all, and one for each that was asked about."""
    for node, probe in undecided:
        subject = context.cluster.node_subject(node)
        if subject in context.asked or len(undecided) == 1:
            command = client_api_command(node, "stats")
            yield Unknown(subject, "whether its agent is alive", command, _why_unanswered(probe))
    if len(undecided) > 1:
        node, probe = undecided[0]
        needs = f"whether the agents of {counted(len(undecided), 'ready node')} are alive"
        yield Unknown("cluster", needs, client_api_command(node, "stats"), _why_unanswered(probe))


def _why_unanswered(probe: Probe) -> str:
    if not probe.samples:
        return "the time for probes ran out; raise --timeout"
    return probe.samples[-1].failure or "no answer came, and the fault may lie with the servers"
