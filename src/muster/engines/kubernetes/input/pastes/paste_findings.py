"""Runs every rule for pasted rows, and folds their faults together."""

from collections.abc import Iterable, Iterator

from muster.engines.common.findings import RuleResults, apply_rules
from muster.engines.common.rule_discovery import declared_rules
from muster.engines.kubernetes.input.pastes import paste_rules
from muster.engines.kubernetes.input.pastes.object_rules import object_faults
from muster.engines.kubernetes.input.pastes.paste_context import CodedFault, PasteRuleContext
from muster.engines.kubernetes.input.pastes.paste_rules import partly_described_faults, refusal_faults
from muster.engines.kubernetes.input.pastes.pod_rules import pod_faults
from muster.grouping import group_by
from muster.model.finding import Severity, Unknown
from muster.model.rule import Fault, Rule


def findings_of_rows(context: PasteRuleContext) -> RuleResults:
    results = [*partly_described_faults(context), *_declared(context), *refusal_faults(context), *pod_faults(context)]
    by_subject = group_by(_faults(results), lambda coded: coded[1].subject)
    results += object_faults(context, {subject: [code for code, _ in own] for subject, own in by_subject.items()})
    faults = _faults(results)
    rules = (_reporting(code, fault) for code, fault in faults)
    explained = {fault.subject for _, fault in faults}
    unknown = (result for result in results if isinstance(result, Unknown))
    kept = (entry for entry in unknown if entry.subject not in explained)
    return apply_rules(rules, None)[0], tuple(dict.fromkeys(kept))


def _declared(context: PasteRuleContext) -> Iterator[CodedFault | Unknown]:
    for rule in declared_rules(paste_rules.__name__):
        for result in rule.evaluate(context):
            yield result if isinstance(result, Unknown) else (rule.code, result)


def _faults(results: Iterable[CodedFault | Unknown]) -> list[CodedFault]:
    return [result for result in results if not isinstance(result, Unknown)]


def _reporting(code: str, fault: Fault) -> Rule[None]:
    return Rule(code, Severity.WARNING, lambda _: (fault,))
