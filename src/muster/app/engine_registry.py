"""Finds an engine by its name or from the environment, and gathers the codes that the engines' rules can give."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec.structs import replace

from muster.grouping import group_by
from muster.model.control import Rehearsal
from muster.model.engine import ConnectionOptions, Engine
from muster.model.errors import InputError
from muster.model.rule import Rule
from muster.model.snapshot import Snapshot
from muster.model.thresholds import Thresholds
from muster.operations.audit.provider_check import audit_rules
from muster.text.wording import closest_spelling, listed, quoted

ENGINE_NAMES = ("kubernetes", "nomad")


def engine_named(name: str) -> Engine:
    """Importing an engine takes a third of a command's start, so each waits until it is asked for."""
    if name == "kubernetes":
        from muster.engines.kubernetes import engine as kubernetes

        return kubernetes
    if name == "nomad":
        from muster.engines.nomad import engine as nomad

        return nomad
    raise InputError(f"There is no engine called {name}. Give --engine nomad or --engine kubernetes.")


def rehearsal_of(snapshot: Snapshot, thresholds: Thresholds) -> Rehearsal:
    return engine_named(snapshot.engine).rehearsal(snapshot, thresholds)


def pick_engine(engine: str | None, connection: ConnectionOptions) -> Engine:
    if connection.region is not None:
        # An unset variable in a script must not send a write to another region.
        if not connection.region.strip():
            raise InputError("--region is empty.")
        if engine not in (None, "nomad") or connection.kubeconfig or connection.context:
            raise InputError("--region is for Nomad. Choose a Kubernetes cluster with --context.")
        engine = "nomad"
    if connection.kubeconfig or connection.context:
        if engine not in (None, "kubernetes"):
            raise InputError(f"--kubeconfig and --context are for Kubernetes, not for --engine {engine}.")
        engine = "kubernetes"
    if engine is not None:
        return engine_named(engine)
    configured = {name: setting for name in ENGINE_NAMES if (setting := engine_named(name).configured_by(connection))}
    if len(configured) == 1:
        return engine_named(next(iter(configured)))
    found = " and ".join(f"{name.title()} (by {setting})" for name, setting in configured.items())
    problem = f"Both {found} are configured" if found else "No cluster is configured"
    hint = "" if found else " `muster demo` needs none."
    raise InputError(f"{problem}. Give --engine nomad, --engine kubernetes, or --from PATH to read files.{hint}")


@cache
def catalogue() -> Mapping[str, Sequence[Rule[Any]]]:
    """By code, in alphabetical order."""
    every = [replace(rule, source=name.title()) for name in ENGINE_NAMES for rule in engine_named(name).rules()]
    every += [replace(rule, source="Providers") for rule in audit_rules()]
    by_code = group_by(every, lambda rule: rule.code)
    return dict(sorted(by_code.items()))


def require_known_code(code: str, where: str = "") -> str:
    """The code itself. `where` begins the error for one that no rule gives."""
    if code in catalogue():
        return code
    near = closest_spelling(code, catalogue())
    likely = [near] if near else [known for known in catalogue() if code and code in known]
    advice = f"Near it: {listed(likely, 6)}. " if likely[1:] else "".join(f"Did you mean {known}? " for known in likely)
    raise InputError(f"{where}No finding has the code {quoted(code)}. {advice}`muster explain` lists them all.")
