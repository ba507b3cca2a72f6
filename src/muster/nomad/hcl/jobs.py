"""Turns the job blocks of a file into the API's JSON, as far as `muster` reads it."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from muster.model.variables import Variables
from muster.nomad.hcl.decoding import UNEVALUATED, Decoder
from muster.nomad.hcl.evaluation import Evaluator
from muster.nomad.hcl.schema import JOB, SHORTHANDS, Json
from muster.nomad.hcl.syntax import Block, Source, Statement
from muster.nomad.hcl.variables import define

_INSIDE_A_JOB = ("group", "task", "constraint", "network", "resources", "volume", "dynamic")


def jobs_in(source: Source, top: Sequence[Statement], variables: Variables) -> Iterator[Json]:
    blocks = [each for each in top if isinstance(each, Block)]
    if stray := next((each for each in blocks if each.name in _INSIDE_A_JOB), None):
        raise source.refusal(stray.at, f"a {stray.name} block stands outside any job block. Give the whole job")
    evaluator = Evaluator(in_template=source.is_template)
    define(evaluator, source, top, variables)
    decoder = Decoder(source, evaluator)
    for block in (each for each in blocks if each.name == "job"):
        yield _job(decoder.decode(block, JOB), source, block)


def _job(job: Json, source: Source, block: Block) -> Json:
    """A task outside any group is a group of its own."""
    groups = [{"Name": task["Name"], "Tasks": [task], UNEVALUATED: []} for task in job.pop("Tasks", [])]
    groups += job.pop("TaskGroups", [])
    if not groups and job[UNEVALUATED]:
        groups = [{"Name": "", UNEVALUATED: []}]
    for group in groups:
        # A scaling block's `min` only stands in for a missing count.
        own = [gap for gap in group[UNEVALUATED] if not (gap["Part"] == "min" and "Count" in group)]
        group[UNEVALUATED] = job[UNEVALUATED] + own
        # Volumes are looked up in the job's namespace.
        if any(mark in job.get("Namespace", "") for mark in ("${", "[[", "{{")) and group.pop("Volumes", None):
            gap = {"Family": "volume", "Part": "volume", "Name": "the namespace", "Reason": "it cannot be evaluated"}
            group[UNEVALUATED].append(gap | {"File": source.origin, "Line": source.line(block.at)})
        _inherit(job, group)
    for key in (UNEVALUATED, "Vault", "Secrets", "Migrate", "Update"):
        job.pop(key, None)
    job["TaskGroups"] = groups
    _respell(job)
    return job


def _inherit(job: Json, group: Json) -> None:
    for key in ("Migrate", "Update"):
        if key in job:
            group[key] = job[key] | group.get(key, {})
    vault, secrets = group.pop("Vault", job.get("Vault")), group.pop("Secrets", []) + job.get("Secrets", [])
    for task in group.get("Tasks", ()):
        task.setdefault("Vault", vault)
        task["Secrets"] = task.get("Secrets", []) + secrets
        task["Identities"] = [each for each in task.get("Identities", ()) if each.get("Name")]


def _respell(block: Json) -> None:
    """The API keeps constraints, ports and volumes in other forms than HCL does."""
    for value in block.values():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, dict):
                _respell(inner)
    if "Constraints" in block:
        block["Constraints"] = [_constraint(each) for each in block["Constraints"]]
    if "Volumes" in block:
        block["Volumes"] = {each["Name"]: each for each in sorted(block["Volumes"], key=itemgetter("Name"))}
    for port in block.pop("Ports", ()):
        block.setdefault("ReservedPorts" if port.get("Value", 0) > 0 else "DynamicPorts", []).append(port)


def _constraint(written: Json) -> Json:
    constraint = {key: value for key, value in written.items() if key not in SHORTHANDS and value}
    for name in filter(written.get, SHORTHANDS):
        constraint |= {"Operand": name, "LTarget" if name == "distinct_property" else "RTarget": written[name]}
    return constraint
