"""Errors, credentials, settings and permissions."""

import subprocess
import sys

import pytest
import yaml
from google.auth.credentials import Credentials
from google.auth.exceptions import DefaultCredentialsError, RefreshError
from werkzeug.wrappers import Response

from muster.model.errors import InputError, ProviderError, StepFailedError, StepForbiddenError, StepRefusedError
from muster.model.provider import LaunchRequest
from muster.providers.gce.provider import GceProvider
from muster.providers.gce.settings import GceSettings, GceTemplate
from muster.providers.registry import node_groups_of
from tests.config.loading import load_config
from tests.labs.gce import PROJECT, REGION, ZONES, error, lost_reply, throttled
from tests.labs.toml import write_toml
from tests.paths import ROOT

TEMPLATE = GceTemplate(instance_template="web", zones=ZONES)
ORDERS = [LaunchRequest("t-1", "web-1")]
ABSENT = f"gce://{PROJECT}/{ZONES[0]}/absent"


@pytest.fixture
def instance(lab, provider):
    provider.node_group("web", TEMPLATE, "c").launch(ORDERS, None)
    return next(iter(lab.instances))


@pytest.mark.parametrize(
    ("fault", "kind", "calls"),
    [
        (throttled, ProviderError, 5),
        (error(429, "RESOURCE_EXHAUSTED"), ProviderError, 5),
        (error(403, "forbidden"), StepForbiddenError, 1),
        (error(400, "resourceNotReady"), StepRefusedError, 1),
        (error(400, "invalid"), StepFailedError, 1),
        (error(401, "authError"), ProviderError, 1),
        (error(503, "backendError"), ProviderError, 1),
        (lambda _: Response("<html>Forbidden by a proxy</html>", 403), ProviderError, 1),
        (lost_reply, ProviderError, 1),
    ],
)
def test_a_write_is_sent_again_only_if_it_was_throttled(lab, provider, instance, fault, kind, calls):
    with lab.fault("instances.delete", fault), pytest.raises(kind) as raised:
        provider.destroy(instance)
    assert (raised.type, len(lab.asked("instances.delete"))) == (kind, calls)


@pytest.mark.parametrize(
    ("body", "status"), [("Not Found", 404), ("{}", 200), ("secret", 200), ("[]", 200), ('{"error": "secret"}', 502)]
)
def test_a_reply_that_is_not_compute_engines_is_no_absence(lab, provider, body, status):
    with lab.fault("*", lambda _: Response(body, status)):
        for read in (lambda: provider.find(ABSENT), provider.node_group("web", TEMPLATE, "c").group_state):
            with pytest.raises(ProviderError) as raised:
                read()
            assert "secret" not in str(raised.value)


def test_a_page_that_repeats_is_an_error(lab, provider):
    page = '{"kind": "compute#instanceList", "nextPageToken": "again"}'
    with lab.fault("instances.list", lambda _: Response(page)), pytest.raises(ProviderError, match="twice"):
        provider.node_group("web", TEMPLATE, "c").group_state()


@pytest.mark.usefixtures("instance")
def test_anonymous_calls_carry_no_credentials(lab):
    assert lab.authorizations == {None}


def test_missing_credentials_are_an_error_that_says_what_to_do(lab, monkeypatch):
    def none(**_):
        raise DefaultCredentialsError("secret")

    monkeypatch.setattr("google.auth.default", none)
    settings = GceSettings(PROJECT, REGION, lab.settings.endpoint_url.replace("http:", "https:"))
    with pytest.raises(ProviderError, match=r"no usable Google credentials\. Set GOOGLE_APPLICATION_CREDENTIALS"):
        GceProvider(settings).find(ABSENT)


def test_credentials_that_cannot_be_refreshed_are_looked_up_again(lab, monkeypatch):
    class Expired(Credentials):
        def refresh(self, request):
            raise RefreshError("secret")

    lookups = []
    monkeypatch.setattr("google.auth.default", lambda **_: lookups.append(Expired()) or (lookups[-1], None))
    provider = GceProvider(GceSettings(PROJECT, REGION, lab.settings.endpoint_url.replace("http:", "https:")))
    for _ in range(2):
        with pytest.raises(ProviderError, match=r"\(RefreshError\)\. Renew the credentials\.$"):
            provider.find(ABSENT)
    assert len(lookups) == 2


def test_a_missing_library_is_an_error_that_says_how_to_install_it(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.cloud.compute_v1", None)
    with pytest.raises(InputError, match="needs google-cloud-compute"):
        provider.find(ABSENT)


def test_the_library_is_not_imported_before_a_call():
    code = "import sys, muster.providers.registry; print([name for name in sys.modules if name.startswith('google.')])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def configured(tmp_path, provider, *templates):
    sets = {f"set-{number}": {"provider": "g", "template": template} for number, template in enumerate(templates)}
    write_toml(tmp_path / "muster.toml", {"version": 1, "providers": {"g": provider}, "sets": sets})
    return load_config(tmp_path / "muster.toml")


@pytest.mark.parametrize(
    ("change", "template", "message"),
    [
        ({"anonymous": False}, {"group": "web"}, "no credentials over plain HTTP"),
        ({"endpoint_url": "http://user:password@127.0.0.1"}, {"group": "web"}, "no password"),
        ({"project": "123456789012"}, {"group": "web"}, "ID of a project"),
        ({"region": ZONES[0]}, {"group": "web"}, "letter of a zone"),
        ({}, {}, "either instance_template or group"),
        ({}, {"instance_template": "web"}, "list of zones"),
        ({}, {"instance_template": "../web", "zones": ZONES}, "instance_template such as"),
        ({}, {"instance_template": "web", "zones": ["us-east1-b"]}, "provider's region"),
        ({}, {"group": "web", "zone": "us-east1-b"}, "provider's region"),
        ({}, {"group": "web", "zones": ZONES}, "no zones"),
    ],
)
def test_bad_settings_are_refused(lab, tmp_path, change, template, message):
    with pytest.raises(InputError, match=message):
        configured(tmp_path, lab.provider | change, template)


def test_a_group_has_one_set_but_its_name_may_recur_in_another_zone(lab, tmp_path):
    one, other = ({"group": "web", "zone": zone} for zone in ZONES[:2])
    assert len(node_groups_of(configured(tmp_path, lab.provider, one, other), "c")) == 2
    with pytest.raises(InputError, match="Keep one of the sets"):
        configured(tmp_path, lab.provider, one, one)


def role(name):
    return set(yaml.safe_load((ROOT / f"deploy/gce/{name}.yaml").read_text())["includedPermissions"])


@pytest.mark.usefixtures("instance")
def test_the_read_only_role_is_what_reading_needs(lab):
    provider = GceProvider(lab.settings)
    lab.group(size=1)
    lab.autoscale()
    lab.permissions_used.clear()
    for template in (TEMPLATE, GceTemplate(group="web")):
        provider.node_group("web", template, "c").group_state()
    for key in (*lab.instances, ABSENT):
        provider.find(key)
    assert lab.permissions_used == role("read-only")


def test_the_role_for_templates_adds_what_their_writes_need(lab, provider, instance):
    provider.stop(instance)
    provider.destroy(instance)
    for_what_a_template_holds = {
        *("compute.disks.create", "compute.disks.setLabels", "compute.images.useReadOnly"),
        *("compute.instances.setMetadata", "compute.instances.setServiceAccount", "compute.instances.setTags"),
        *("compute.subnetworks.use", "compute.subnetworks.useExternalIp"),
    }
    assert (lab.permissions_used - role("read-only")) | for_what_a_template_holds == role("instance-template")


def test_the_role_for_groups_adds_what_their_writes_need(lab, provider):
    for name, zone in (("zonal", ZONES[0]), ("regional", None)):
        lab.group(name, zone)
        lab.autoscale(name)
        group = provider.node_group(name, GceTemplate(group=name, zone=zone), "c")
        group.suspend(group.group_state().scaling_processes, suspended=True)
        group.launch(ORDERS, 0)
        [member] = group.group_state().members
        provider.stop(member.id)
        provider.destroy(member.id)
    assert lab.permissions_used - role("read-only") == role("group")
