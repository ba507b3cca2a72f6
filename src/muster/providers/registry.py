"""The kinds of provider, and the providers and node groups that a muster.toml declares.

To add a kind, write a package with a subclass of `ProviderSettings` and a class that implements `ConfiguredProvider`,
and add the pair to `PROVIDER_KINDS`. Every command that reads muster.toml imports all of the packages, so each must
put off importing its platform's library until the first call that needs it.
"""

from collections.abc import Callable, Mapping
from itertools import permutations
from typing import Any, Protocol

from muster.config.schema import Config, ProviderSettings
from muster.model.errors import InputError
from muster.model.provider import NodeGroup, Provider
from muster.providers.command.provider import CommandProvider
from muster.providers.command.settings import CommandSettings
from muster.providers.ec2.provider import Ec2Provider
from muster.providers.ec2.settings import Ec2Settings
from muster.providers.gce.provider import GceProvider
from muster.providers.gce.settings import GceSettings
from muster.providers.libvirt.provider import LibvirtProvider
from muster.providers.libvirt.settings import LibvirtSettings
from muster.providers.process.provider import ProcessProvider
from muster.providers.process.settings import ProcessSettings


class ConfiguredProvider(Provider, Protocol):
    id_prefix: str
    """What every provider ID that it owns begins with."""

    def node_group(self, name: str, template: Any, cluster: str) -> NodeGroup:
        """`template` is what `read_template` of this provider's settings returned."""


PROVIDER_KINDS: Mapping[type[ProviderSettings], Callable[[Any], ConfiguredProvider]] = {
    CommandSettings: CommandProvider,
    Ec2Settings: Ec2Provider,
    GceSettings: GceProvider,
    LibvirtSettings: LibvirtProvider,
    ProcessSettings: lambda settings: ProcessProvider(settings.folder),
}


def providers_of(config: Config) -> list[Provider]:
    return list(_providers(config).values())


def node_groups_of(config: Config, cluster: str) -> Mapping[str, NodeGroup]:
    """By the set's name. A set without a provider has none here: its MachineSet supplies it."""
    providers = _providers(config)
    return {
        name: providers[declared.provider].node_group(name, declared.template, cluster)
        for name, declared in config.sets.items()
        if declared.provider is not None
    }


def _providers(config: Config) -> dict[str, ConfiguredProvider]:
    """Only the first owner of an ID is asked. The wrong one would answer that a running machine no longer exists."""
    settings = config.providers
    providers = {name: PROVIDER_KINDS[type(declared)](declared) for name, declared in settings.items()}
    for one, other in permutations(providers, 2):
        prefix = providers[one].id_prefix
        if prefix.startswith(providers[other].id_prefix) and not settings[one].agrees_with(settings[other]):
            raise InputError(
                f"In muster.toml, providers.{one} and providers.{other} both own the provider IDs that begin with "
                f"{prefix}. An ID needs one owner: remove one of them, or give each a muster.toml of its own."
            )
    return providers
