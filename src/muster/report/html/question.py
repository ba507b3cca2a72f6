"""What a report says of its question: the command, the source, and each option in words. It holds no secret."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import fields, replace

from muster.app.engine_registry import engine_named
from muster.app.offered_commands import forecast_command
from muster.app.wiring import Context
from muster.model.diagnosis import Diagnosis, IgnoreRule
from muster.model.finding import Severity
from muster.model.forecast import Prediction
from muster.model.thresholds import Thresholds
from muster.model.what_if import WhatIf
from muster.text.secret_redaction import shown_value, without_secrets
from muster.text.source_options import without_secret_value
from muster.text.wording import counted, format_duration, listed, muster_command

_REQUIREMENT = re.compile(r"([^\s,=!()]+)(\s*(?:!=|==?)\s*|\s+(?:not)?in\s*\()((?<=\()[^)]*|[^,]*)")


class Question(Struct, frozen=True):
    command: str
    terms: Mapping[str, Sequence[str]]
    """Sentences, under their headings."""


class CheckOptions(Struct, frozen=True, kw_only=True):
    namespaces: Sequence[str]
    selector: str | None
    codes: Sequence[str]
    severity: Severity
    only_new: bool


def check_question(context: Context, options: CheckOptions, diagnosis: Diagnosis) -> Question:
    selector = options.selector and _shown_selector(options.selector)
    least = options.severity.value if options.severity is not Severity.INFO else None
    filters = [
        *((("--namespace", name), f"Findings that touch the namespace {name}.") for name in options.namespaces),
        *([(("--selector", selector), f"Findings that touch the nodes with {selector}.")] if selector else []),
        *((("--code", code), f"Findings with the cause or effect {code}.") for code in options.codes),
        *([(("--severity", least), f"Findings of severity {least} or worse.")] if least else []),
        *([(("--only-new",), "Findings that the files bring or make worse.")] if options.only_new else []),
    ]
    command = context.source.added_to(muster_command("check", *(word for words, _ in filters for word in words)))
    hidden = [f"{item.finding.code} of {item.finding.subject} is hidden." for item in diagnosis.ignored]
    terms = {"Only": [sentence for _, sentence in filters], "Ignores": [*_ignores(context), *hidden]}
    return _question(context, diagnosis.engine, command, terms)


def forecast_question(context: Context, what_if: WhatIf, prediction: Prediction) -> Question:
    what_if = replace(what_if, selector=what_if.selector and _shown_selector(what_if.selector))
    nodes = [
        what_if.nodes and f"{listed(what_if.nodes, len(what_if.nodes))}.",
        what_if.selector and f"Those with {what_if.selector}.",
        what_if.group and f"Those of the {what_if.group_key} {what_if.group}.",
    ]
    deadline = f"{format_duration(what_if.deadline)}." if what_if.deadline else "None."
    terms = {
        "Nodes": [sentence for sentence in nodes if sentence] or ["All."],
        "Adds": [f"{counted(what_if.add_nodes, 'node')} like {what_if.like}."] if what_if.add_nodes else [],
        "Deadline": [] if what_if.fail else [deadline],
        "System jobs": ["Left running."] if what_if.ignore_system else [],
    }
    return _question(context, prediction.engine, forecast_command(context.source, what_if), terms)


def diff_question(context: Context, engine: str, old: str) -> Question:
    command = context.source.added_to(muster_command("diff", on=[old]))
    return _question(context, engine, command, {"Compared with": [_path(old)], "Ignores": _ignores(context)})


def _question(context: Context, engine: str, command: str, own: Mapping[str, Sequence[str]]) -> Question:
    source, thresholds = context.source, context.thresholds
    changed = [
        f"{field.name} is {format_duration(value)}."
        for field in fields(Thresholds)
        if field.name != "owners" and (value := getattr(thresholds, field.name)) != field.default
    ]
    terms = {
        "Source": _source(context, engine),
        "Ages as of": [source.now.strftime("%Y-%m-%d %H:%M:%S %Z")] if source.now else [],
        "As if applied": list(map(_path, source.with_files)),
        "Variables": [*(f"`{without_secret_value(given)}`" for given in source.var), *map(_path, source.var_file)],
        "Configuration": [_path(source.config)] if source.config else [],
        "Thresholds": changed,
    }
    return Question(command, {**terms, **own})


def _source(context: Context, engine: str) -> list[str]:
    source = context.source
    if source.paths:
        whole = "Taken to hold the whole cluster: what is not there does not exist."
        return [*map(_path, source.paths), *([whole] if source.complete else [])]
    named = f", through the context {source.context}" if source.context else ""
    live = f"The live cluster at {engine_named(engine).address(context.connection)}{named}."
    return [live, *(["The nodes' own addresses were probed."] if source.probe else [])]


def _ignores(context: Context) -> list[str]:
    def sentence(rule: IgnoreRule) -> str:
        what = " of ".join(filter(None, (rule.code or "Any finding", rule.subject)))
        return f"{what}: {without_secrets(rule.reason)}"

    return list(map(sentence, context.settings.ignore))


def _path(path: str) -> str:
    return "Standard input." if path == "-" else f"`{path}`"


def _shown_selector(selector: str) -> str:
    return _REQUIREMENT.sub(lambda found: found[1] + found[2] + shown_value(found[1], found[3]), selector)
