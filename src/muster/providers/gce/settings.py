"""The settings of a `gce` provider, and the template of a set on it."""

import re

from msgspec import Struct

from muster.config.schema import ProviderSettings
from muster.config.validation import ConfigError, TomlValidator

NAME = r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
"""Of any resource."""
ZONE_SUFFIX = r"[a-z][a-z0-9]*"
_PROJECT = r"(?:[a-z][-a-z0-9.]*:)?[a-z][-a-z0-9]*"
TEMPLATE_PATH = re.compile(
    rf"(?:(?:projects/(?P<project>{_PROJECT})/)?(?:global|regions/(?P<region>{NAME}))/instanceTemplates/)?"
    rf"(?P<name>{NAME})"
)


class GceTemplate(Struct, frozen=True, kw_only=True):
    instance_template: str | None = None
    """The name of a global template, or a path such as `regions/us-central1/instanceTemplates/web`."""
    zones: tuple[str, ...] = ()
    group: str | None = None
    """The name of a managed instance group, which has a template and zones of its own."""
    zone: str | None = None
    """That of a zonal group."""

    def __post_init__(self) -> None:
        if bool(self.instance_template) == bool(self.group):
            raise ValueError("needs either instance_template or group, and not both")
        if self.group and (self.zones or not re.fullmatch(NAME, self.group)):
            raise ValueError("needs the bare name of a group, with no zones. A zonal group also needs its zone")
        if self.instance_template and (self.zone or not self.zones):
            raise ValueError("needs a list of zones with instance_template, and no zone")
        if self.instance_template and not TEMPLATE_PATH.fullmatch(self.instance_template):
            raise ValueError("needs an instance_template such as web or regions/us-central1/instanceTemplates/web")


class GceSettings(ProviderSettings, frozen=True, tag="gce"):
    template_type = GceTemplate
    project: str
    region: str
    endpoint_url: str | None = None
    anonymous: bool = False
    """Look for no credentials, and send none."""

    def __post_init__(self) -> None:
        if not re.fullmatch(_PROJECT, self.project):
            raise ValueError("needs the ID of a project, and not its name or number")
        if not re.fullmatch(r"[a-z]+(-[a-z]+)+\d+", self.region):
            raise ValueError('needs a region such as "us-central1", without the letter of a zone')
        if self.endpoint_url is not None and not re.fullmatch(r"https?://[^\s@/?#]+/?", self.endpoint_url):
            raise ValueError("needs an endpoint_url that begins with https:// or http://, with no password or path")
        if self.anonymous and not self.endpoint_url:
            raise ValueError("needs an endpoint_url with anonymous = true: Google answers no anonymous call")
        if not self.anonymous and (self.endpoint_url or "").startswith("http://"):
            raise ValueError("sends no credentials over plain HTTP: use https://, or set anonymous = true")

    def read_template(self, table: object, key: str, validator: TomlValidator) -> GceTemplate:
        template = validator.table(table, GceTemplate, key)
        for zone in template.zones if template.zone is None else [template.zone]:
            if not re.fullmatch(rf"{self.region}-{ZONE_SUFFIX}", zone):
                raise ConfigError(f"{key} needs zones of its provider's region, such as {self.region}-b.")
        return template

    def group_named_by(self, template: Struct | None) -> str | None:
        if isinstance(template, GceTemplate) and template.group:
            return f"{template.zone or self.region}/{template.group}"
        return None
