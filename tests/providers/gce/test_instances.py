"""Single instances, and sets on an instance template."""

import pytest
from msgspec.structs import replace
from werkzeug.wrappers import Response

from muster.model.errors import ProviderError, StepFailedError, StepRefusedError
from muster.model.provider import AttachedDisk, LaunchRequest, PowerState
from muster.providers.gce.provider import GceProvider
from muster.providers.gce.settings import GceTemplate
from tests.labs.gce import LOCAL_SSD, PROJECT, REGION, ZONES, error

ZONE = ZONES[0]
ORDER = LaunchRequest("0a1b2c3d-1", "web-1")
WEB_1 = f"gce://{PROJECT}/{ZONE}/web-1"


def web(provider, name="web", cluster="c", template="web", zones=(ZONE,)):
    return provider.node_group(name, GceTemplate(instance_template=template, zones=zones), cluster)


@pytest.fixture
def instance(lab, provider):
    web(provider).launch([ORDER], None)
    return lab.instances[WEB_1]


@pytest.mark.parametrize(
    ("status", "power"),
    [
        ("TERMINATED", PowerState.STOPPED),
        ("STAGING", PowerState.STARTING),
        ("REPAIRING", PowerState.STARTING),
        ("PENDING_STOP", PowerState.STOPPING),
        ("SUSPENDED", PowerState.RUNNING),
    ],
)
def test_no_status_means_destroyed_and_only_a_stop_means_off(provider, instance, status, power):
    instance["status"] = status
    assert provider.find(WEB_1).power is power


def test_an_unknown_status_is_no_answer(provider, instance):
    instance["status"] = "HIBERNATED"
    with pytest.raises(ProviderError, match="HIBERNATED"):
        provider.find(WEB_1)


def test_a_suspended_member_has_failed_and_is_stopped_before_it_counts_as_off(provider, instance):
    instance["status"] = "SUSPENDED"
    assert [member.failure for member in web(provider).group_state().members] == ["it is suspended"]
    provider.stop(WEB_1)
    assert provider.find(WEB_1).power is PowerState.STOPPED


@pytest.mark.usefixtures("instance")
def test_a_spot_instance_that_was_deleted_on_preemption_is_gone(lab, provider):
    lab.cut_power(WEB_1, delete=True)
    assert provider.find(WEB_1) is None


def test_an_instance_that_is_not_found_just_after_its_insert_is_not_gone(lab, provider):
    with lab.lagging():
        web(provider).launch([ORDER], None)
        restarted = GceProvider(lab.settings)
        assert restarted.find(WEB_1).power is PowerState.STARTING
        with pytest.raises(ProviderError):
            restarted.destroy(WEB_1)


@pytest.mark.usefixtures("instance")
def test_an_insert_explains_a_missing_instance_only_for_some_minutes(lab, provider, monkeypatch):
    del lab.instances[WEB_1]
    assert provider.find(WEB_1)
    monkeypatch.setattr("muster.providers.gce.region._LAG_SECONDS", 0)
    assert provider.find(WEB_1) is None


def test_in_a_project_that_does_not_exist_nothing_is_gone(lab):
    with pytest.raises(ProviderError, match="projects/typo"):
        GceProvider(replace(lab.settings, project="typo")).find(f"gce://typo/{ZONE}/web-1")


@pytest.mark.parametrize("other", [f"gce://other/{ZONE}/web-1", f"gce://{PROJECT}/{REGION}0-a/web-1", f"{WEB_1}/stop"])
def test_it_owns_only_the_instances_of_its_project_and_region(provider, other):
    assert not provider.owns(other)


@pytest.mark.parametrize("write", ["stop", "destroy"])
def test_a_write_spares_an_instance_that_took_the_name_since_it_was_found(lab, provider, instance, write):
    provider.find(WEB_1)
    instance["id"] = "42"
    with pytest.raises(StepRefusedError, match="new instance of that name"):
        getattr(provider, write)(WEB_1)
    assert lab.states() == {WEB_1: "RUNNING"}


def test_a_delete_spares_an_instance_that_takes_the_name_at_the_last_moment(lab, provider, instance):
    with lab.fault("instances.delete", lambda forward: instance.update(id="42") or forward()):
        provider.destroy(WEB_1)
    assert lab.states() == {WEB_1: "RUNNING"}


@pytest.mark.usefixtures("instance")
def test_a_slow_delete_is_not_waited_for_and_is_not_yet_off(lab, provider, pauses):
    pauses.clear()
    with lab.holding():
        provider.destroy(WEB_1)
        assert (provider.find(WEB_1).power, sum(pauses) < 5) == (PowerState.STOPPING, True)
    assert provider.find(WEB_1) is None


def test_local_ssds_and_data_disks_that_would_be_deleted_are_data(provider, instance):
    instance["disks"] += [
        dict(LOCAL_SSD),
        {"deviceName": "db", "autoDelete": True},
        {"deviceName": "claim", "autoDelete": False},
        {"deviceName": "images", "autoDelete": True, "mode": "READ_ONLY"},
    ]
    data = (AttachedDisk("local-ssd-0", "local SSD"), AttachedDisk("db", "auto-delete disk"))
    assert provider.find(WEB_1).disks == data
    provider.stop(WEB_1)
    assert provider.find(WEB_1).disks == data


def test_a_local_ssd_that_a_stop_has_discarded_holds_nothing(lab, provider, instance):
    instance["disks"].append(dict(LOCAL_SSD))
    lab.cut_power(WEB_1)
    assert provider.find(WEB_1).disks == ()


def test_a_member_has_the_addresses_that_the_platform_gave_it(provider, instance):
    instance["hostname"] = "web-1.example.org"
    instance["networkInterfaces"] = [
        {"networkIP": "10.0.0.2", "accessConfigs": [{"natIP": "203.0.113.2"}]},
        {"ipv6Address": "fd20::2", "aliasIpRanges": [{"ipCidrRange": "10.4.0.7/32"}]},
    ]
    [member] = web(provider).group_state().members
    internal = {f"web-1.{ZONE}.c.{PROJECT}.internal", f"web-1.c.{PROJECT}.internal"}
    assert set(member.names) == {"web-1", "web-1.example.org", "10.0.0.2", "203.0.113.2", "fd20::2", *internal}


def test_names_that_compute_engine_would_refuse_are_fitted_and_stay_apart(lab, provider):
    names, cluster = ("Web.EU_1", "web.eu_1", "9" * 70), "kubernetes:0A1B/" + "c" * 60
    for name in names:
        web(provider, name, cluster).launch([LaunchRequest("t-1", f"{name}-t-1")], None)
    assert [len(web(provider, name, cluster).group_state().members) for name in names] == [1, 1, 1]
    assert len(lab.instances) == 3


def test_an_instance_keeps_the_labels_of_its_regional_template(lab, provider):
    lab.template("db", f"regions/{REGION}", labels={"team": "shop"})
    web(provider, template=f"regions/{REGION}/instanceTemplates/db").launch([ORDER], None)
    assert lab.instances[WEB_1]["labels"]["team"] == "shop"


@pytest.mark.usefixtures("instance")
def test_a_machine_is_outdated_by_other_zones_or_a_new_template_of_the_same_name(lab, provider):
    def is_outdated(**changes):
        return web(provider, **changes).group_state().members[0].is_outdated

    assert (is_outdated(zones=ZONES), is_outdated(zones=ZONES[1:])) == (False, True)
    lab.template("web")
    assert is_outdated()


def test_a_listing_has_every_page_and_spreads_over_the_zones(lab, provider):
    web(provider, zones=ZONES).launch([LaunchRequest(f"t-{n}", f"web-{n}") for n in range(20)], None)
    members = web(provider, zones=ZONES).group_state().members
    assert ({member.id for member in members}, {member.zone for member in members}) == (set(lab.instances), set(ZONES))


@pytest.mark.usefixtures("instance")
def test_a_listing_without_some_zone_is_an_error(lab, provider):
    partial = Response('{"kind": "compute#instanceList", "warning": {"code": "PARTIAL_SUCCESS"}}')
    with lab.fault("instances.list", lambda _: partial), pytest.raises(ProviderError, match="cannot list all"):
        web(provider).group_state()
    lab.unreachable_zones.add(ZONES[2])
    with pytest.raises(ProviderError, match="backendError"):
        web(provider).group_state()


def test_an_operation_that_ends_in_an_error_fails_the_launch_and_a_resume_tries_again(lab, provider):
    lab.exhausted_zones.add(ZONE)
    with pytest.raises(StepFailedError, match=r"ZONE_RESOURCE_POOL_EXHAUSTED.*another machine type"):
        web(provider).launch([ORDER], None)
    assert provider.find(WEB_1) is None
    lab.exhausted_zones.clear()
    web(provider).launch([ORDER], None)
    assert lab.states() == {WEB_1: "RUNNING"}


def test_a_launch_that_outlasts_the_wait_is_unanswered_and_is_followed_when_repeated(lab, provider):
    with lab.holding():
        for _ in range(2):
            with pytest.raises(ProviderError, match="not yet finished"):
                web(provider).launch([ORDER], None)
    web(provider).launch([ORDER], None)
    assert (lab.states(), len(lab.asked("instances.insert"))) == ({WEB_1: "RUNNING"}, 1)


@pytest.mark.usefixtures("instance")
def test_a_forgotten_request_id_does_not_bring_back_a_destroyed_instance(lab, provider):
    provider.destroy(WEB_1)
    lab.forget_request_ids()
    web(provider).launch([ORDER], None)
    assert lab.instances == {}


def test_the_request_id_or_else_the_name_stops_a_second_instance_when_nothing_shows_the_first(lab, provider):
    with lab.lagging():
        web(provider).launch([ORDER], None)
        [insert] = lab.operations
        del insert["clientOperationId"]
        web(provider).launch([ORDER], None)
        lab.forget_request_ids()
        with pytest.raises(ProviderError, match="cannot find it either"):
            web(provider).launch([ORDER], None)
    assert (len(lab.instances), len(lab.asked("instances.insert"))) == (1, 3)


@pytest.mark.usefixtures("instance")
def test_a_name_that_another_clusters_instance_has_fails_the_launch(provider):
    with pytest.raises(StepFailedError, match="another instance"):
        web(provider, cluster="other").launch([ORDER], None)


def test_a_quota_stops_a_launch(lab, provider):
    with lab.fault("instances.insert", error(403, "quotaExceeded")), pytest.raises(StepFailedError, match="higher"):
        web(provider).launch([ORDER], None)
