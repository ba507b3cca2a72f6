"""Replaces the names in a cluster's records, and keeps those that Kubernetes and its operators act on."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from msgspec.structs import replace

from muster.engines.common.host_paths import anonymous_path
from muster.engines.common.known_messages import RecognisedMessage, recognise
from muster.engines.kubernetes.actions.node_locks import LOCK_ANNOTATION
from muster.engines.kubernetes.cluster import Cluster
from muster.engines.kubernetes.controllers.machine_drain_rules import LABEL_BEHAVIORS
from muster.engines.kubernetes.controllers.node_pools import ROLE_LABEL_PREFIX
from muster.engines.kubernetes.controllers.operators import OPERATORS
from muster.engines.kubernetes.messages import progress
from muster.engines.kubernetes.messages.catalogue import CATALOGUE
from muster.engines.kubernetes.objects.cluster_api import DRAIN_LABEL
from muster.engines.kubernetes.objects.csr import CSR
from muster.engines.kubernetes.objects.devices import CLASS_RESOURCE_PREFIX
from muster.engines.kubernetes.objects.local_volumes import NODE_ANNOTATIONS
from muster.engines.kubernetes.objects.node import SCALING_DOWN_KEY
from muster.engines.kubernetes.objects.openshift_upgrade import RelatedObject
from muster.engines.kubernetes.saving import fields
from muster.engines.kubernetes.saving.redaction import with_label_values, with_new_request, with_tolerations_changed
from muster.engines.kubernetes.selected_keys import SELECTOR_PAIR
from muster.snapshot.pseudonyms import Pseudonyms
from muster.snapshot.record_rewriter import RecordRewriter, each_field

_PUBLIC = re.compile(fields.PUBLIC_DOMAINS)
_HOOK = re.compile(fields.HOOK_ANNOTATIONS)
_OF_A_ROLE_OR_PLATFORM = re.compile(r".*\.io/(?:os|arch|out-of-service|cluster-api-machine-(?:role|type))")
_MEANINGFUL_SUFFIX = re.compile(r"(?<![^\W_])(?:zone|region|not-ready)$")
_IN_QUOTA = re.compile(r"(requests\.|limits\.)(.+)")
_OF_CLASS = re.compile(r"(.+)(\.(?:storageclass\.storage|deviceclass\.resource)\.k8s\.io/.+)")
_COUNTED = ("count/pods", "count/persistentvolumeclaims", "count/resourceclaims.resource.k8s.io")
_NAME_IN_LOCK = re.compile(r'("(?:holder|doomed)": ?")([^"\\]*(?:\\.[^"\\]*)*)')
_DATA_IN_LOCK = re.compile(r'(?<="data":\[)(?:"[^"\\]*(?:\\.[^"\\]*)*",?)+')
_WORKLOADS_IN_LOCK = re.compile(r'("workloads": ?\[)([^\]]*)')


@lru_cache(maxsize=4096)
def _recognised(text: str) -> RecognisedMessage | None:
    """Every node has the same few messages."""
    return recognise((*CATALOGUE, *progress.MESSAGES), text)


@cache
def _fixed_words(pattern: str) -> frozenset[str]:
    """`[Ff]ailed` gives "failed", and `secrets?` both "secret" and "secrets"."""
    plain = re.sub(r"\[[A-Z]([a-z])\]", r"\1", re.sub(r"\\[a-zA-Z]|\?P<\w+>", " ", pattern)).lower()
    return frozenset(re.findall("[a-z0-9]{2,}", f"{plain} {plain.replace('s?', '')}"))


class Anonymiser:
    def __init__(self, names: Pseudonyms) -> None:
        self._names = names

    def rewriter(self) -> RecordRewriter:
        names = self._names
        return RecordRewriter(
            each_field("Text.NAME Log.origin,writer", names.name)
            | each_field("Text.KEYWORD,LABEL_VALUE Log.lines Operand.name,version", None)
            | each_field("CSRSpec.request CSRStatus.certificate RelatedObject.name", None)
            | each_field("Text.MESSAGE Content.damage", names.prose)
            | each_field("Event.message EventRow.message PodRow.message,refusal Condition.message", self._known_message)
            | each_field("Text.EXPRESSION", lambda _: "")
            | each_field("OwnerReference.api_version CustomOwner.api_version", self._api_version)
            | {"Text.KEY": self._key, "Text.QUALIFIED_NAME": self._qualified, "Directory.path": self._path},
            {
                "Text.RESOURCE_NAME": lambda pairs: {self._resource(key): amount for key, amount in pairs.items()},
                "Text.LABEL_KEY": lambda labels: {self._key(key): self._value(key, labels[key]) for key in labels},
                "Meta.annotations": self._annotations,
                "Cluster.missing_kinds": lambda missing: {
                    kind: why and names.prose(why) for kind, why in missing.items()
                },
                **each_field("PodSource.json Param.json", lambda _: b""),
                "Content.logs": lambda _: (),
            },
            {
                **with_label_values(self._value),
                CSR: lambda csr: with_new_request(csr, names.name),
                RelatedObject: lambda related: replace(related, name=self._role(related.name)),
            },
            otherwise=names.name,
        )

    def _known_message(self, text: str) -> str:
        """One that the catalogue knows keeps the fixed words of its entry, so that it is still recognised."""
        found = _recognised(text) if text else None
        return self._names.prose(text, _fixed_words(found.known.pattern) if found else ())

    def with_own_names(self, before: Cluster, after: Cluster) -> Cluster:
        """Puts back what must stay of the names that are not simply their owners' choice."""
        renames: dict[str, Callable[[str], str]] = dict.fromkeys(("operators", "versions"), str)
        renames |= {"config_pools": self._role, "csi_drivers": self._key}
        kinds: dict[str, Any] = {
            field: tuple(
                replace(new, metadata=replace(new.metadata, name=rename(old.metadata.name)))
                for old, new in zip(getattr(before, field), getattr(after, field), strict=True)
            )
            for field, rename in renames.items()
        }
        return dataclasses.replace(after, **kinds)

    def _key(self, key: str) -> str:
        domain, slash, name = key.partition("/")
        if key.startswith(CLASS_RESOURCE_PREFIX):
            return domain + slash + self._names.name(name)
        if key.startswith(ROLE_LABEL_PREFIX) or _HOOK.fullmatch(key):
            return domain + slash + self._role(name)
        if key in fields.OWN_KEYS + fields.ROLE_KEYS or key in NODE_ANNOTATIONS or _PUBLIC.fullmatch(domain):
            return key
        end = found[0] if (found := _MEANINGFUL_SUFFIX.search(key)) else ""
        return self._names.name(key.removesuffix(end)) + end

    def _api_version(self, text: str) -> str:
        """A company's own API group has its domain in it."""
        group, slash, version = text.partition("/")
        is_public = "." not in group or _PUBLIC.fullmatch(group) or any(group == known.group for known in OPERATORS)
        return text if is_public else self._names.name(group) + slash + version

    def _qualified(self, text: str) -> str:
        return self._key(text) if "/" in text or "." in text else text

    def _resource(self, name: str) -> str:
        """A quota's names wrap a resource's or a class's."""
        if wrapped := _IN_QUOTA.fullmatch(name):
            return wrapped[1] + self._qualified(wrapped[2])
        if of_class := _OF_CLASS.fullmatch(name):
            return self._names.name(of_class[1]) + of_class[2]
        return name if name in _COUNTED else self._qualified(name)

    def _path(self, path: str) -> str:
        return anonymous_path(path, self._names.name)

    def _role(self, text: str) -> str:
        return text if text in fields.OWN_VALUES else self._names.name(text)

    def _value(self, key: str, value: str) -> str:
        is_behavior = key == DRAIN_LABEL and value.lower() in LABEL_BEHAVIORS
        if (
            key.startswith("pod-security.kubernetes.io/")
            or is_behavior
            or (key == SCALING_DOWN_KEY and value.isdecimal())
        ):
            return value
        return (
            self._role(value)
            if key in fields.ROLE_KEYS or _OF_A_ROLE_OR_PLATFORM.fullmatch(key)
            else self._names.name(value)
        )

    def _annotations(self, annotations: Mapping[str, str]) -> dict[str, str]:
        return {self._key(key): self._annotation(key, value) for key, value in annotations.items()}

    def _annotation(self, key: str, value: str) -> str:
        if key in fields.ANNOTATIONS:
            return value
        if key in fields.MESSAGE_ANNOTATIONS:
            return self._names.prose(value)
        if key in fields.SELECTING_ANNOTATIONS:
            return SELECTOR_PAIR.sub(
                lambda pair: self._key(pair[1]) + (pair[2] or "") + self._value(pair[1], pair[3] or ""), value
            )
        if key in fields.TOLERATING_ANNOTATIONS:
            return with_tolerations_changed(value, self._key, self._value)
        if key == LOCK_ANNOTATION and _NAME_IN_LOCK.search(value):
            value = _DATA_IN_LOCK.sub(lambda found: self._data_in_lock(found[0]), value)
            value = _WORKLOADS_IN_LOCK.sub(lambda found: found[1] + self._names.name(found[2]), value)
            return _NAME_IN_LOCK.sub(lambda found: found[1] + self._names.name(found[2].replace("\\", "")), value)
        return self._names.name(value)

    def _data_in_lock(self, items: str) -> str:
        names = re.findall(r'"([^"\\]*(?:\\.[^"\\]*)*)"', items)
        return ",".join('"' + self._path(name.replace("\\", "/")) + '"' for name in names)
