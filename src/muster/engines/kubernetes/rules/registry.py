"""The rules of this package, derived from their declarations."""

from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes.rules.context import RuleContext
from muster.model.rule import Rule

_STORAGE = ("claim-unbound", "volume-pins-pod", "volume-in-use", "volume-mount-failed", "volume-attached-elsewhere")
_REFUSALS = ("pods-never-created",)
_ADMISSION_KINDS = (
    "resourcequota", "clusterresourcequota", "limitrange", "serviceaccount", "priorityclass", "runtimeclass",
    "validatingadmissionpolicy", "validatingadmissionpolicybinding",
    "mutatingadmissionpolicy", "mutatingadmissionpolicybinding",
)  # fmt: skip
_WEBHOOK_KINDS = ("validatingwebhookconfiguration", "mutatingwebhookconfiguration")
CODES_OF_KIND = {
    **dict.fromkeys(("persistentvolumeclaim", "persistentvolume", "storageclass"), _STORAGE),
    **dict.fromkeys(_ADMISSION_KINDS, _REFUSALS),
    **dict.fromkeys(_WEBHOOK_KINDS, (*_REFUSALS, "webhook-down", "webhook-deadlock")),
}
"""For kinds that fail only through the pods that need them, the faults of a pod in which they can have a part."""
_CHECKED_THROUGH = {"nodepool": "node", "nodegroup": "node", "machinedeployment": "machineset"}


def rules() -> tuple[Rule[RuleContext], ...]:
    return declared_rules(__package__)


def codes_about(kind: str) -> list[str]:
    """A kind that no rule names is a workload, and is checked through its pods."""
    if kind in CODES_OF_KIND:
        return [rule.code for rule in rules() if rule.code in CODES_OF_KIND[kind]]
    kinds = {kind, _CHECKED_THROUGH.get(kind, kind)}
    named = [rule.code for rule in rules() if not kinds.isdisjoint(rule.about)]
    return named or [rule.code for rule in rules() if "pod" in rule.about]
