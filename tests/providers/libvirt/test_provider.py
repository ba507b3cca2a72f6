import json
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from xml.etree.ElementTree import fromstring

import pytest

from muster.model.errors import ProviderError, StepFailedError
from muster.model.provider import LaunchRequest, PowerState
from muster.providers.libvirt.provider import LibvirtProvider
from muster.providers.libvirt.settings import LibvirtSettings
from tests.providers.contract import FIRST, SECOND, Contract, Faults, Protection, launched, power

pytestmark = pytest.mark.libvirt

LAUNCH_WRITES, DESTROY_WRITES = range(1, 9), range(1, 7)
BOTH = ["qcow2", "seed"]


class TestContract(Contract, Protection, Faults):
    pass


def seed_file(harness, instance, name):
    from pycdlib import PyCdlib

    path = fromstring(harness.domain(instance).XMLDesc()).find("devices/disk[readonly]/source").get("file")
    iso = PyCdlib()
    iso.open_fp(BytesIO(harness.seeds[path]))
    assert iso.pvd.volume_identifier.strip() == b"CIDATA"
    iso.get_file_from_iso_fp(text := BytesIO(), rr_path=f"/{name}")
    return text.getvalue().decode()


def broken_launch(harness, writes):
    with harness.breaking_after(writes), pytest.raises(ProviderError):
        harness.node_group().launch([FIRST], None)
    [member] = harness.node_group().group_state().members
    assert member.power in (PowerState.STARTING, PowerState.RUNNING)
    return member.id


def test_a_machine_is_made_as_its_template_says(harness):
    instance = launched(
        harness.node_group(vcpus=3, memory_mib=512, disk_gib=20, user_data="é {{name}} {{id}} {{ v1.x }}")
    )
    domain, disk = fromstring(harness.domain(instance).XMLDesc()), fromstring(harness.disk(instance).XMLDesc())
    assert (domain.findtext("vcpu"), domain.findtext("memory")) == ("3", str(512 << 10))
    assert domain.find("devices/interface/source").get("network") == "nodes"
    assert (disk.findtext("capacity"), disk.findtext("backingStore/path")) == (str(20 << 30), "/images/base-1")
    assert disk.find("backingStore/format").get("type") == "qcow2"
    assert seed_file(harness, instance, "user-data") == f"é web-1 {instance} {{{{ v1.x }}}}"
    assert json.loads(seed_file(harness, instance, "meta-data"))["local-hostname"] == "web-1"


def test_a_running_domain_that_someone_undefined_goes_with_its_volumes(harness):
    instance = launched(harness.node_group())
    harness.domain(instance).undefine()
    harness.provider().destroy(instance)
    assert (harness.host.listAllDomains(), harness.volumes()) == ([], ["gone"])


def test_markup_in_names_stays_text(harness):
    odd = "</a> & 'b' \"c\""
    node_group = harness.node_group(odd, odd)
    assert power(harness, launched(node_group, LaunchRequest(odd, "web-1"))) is PowerState.RUNNING


def test_launches_at_once_make_one_machine(harness):
    node_group = harness.node_group()
    with ThreadPoolExecutor() as threads:
        assert len(set(threads.map(lambda _: launched(node_group), range(4)))) == 1


@pytest.mark.parametrize("edition", [1, 2])
@pytest.mark.parametrize("writes", LAUNCH_WRITES)
def test_a_broken_launch_is_completed_from_one_template(harness, writes, edition):
    instance = broken_launch(harness, writes)
    node_group = harness.node_group(edition=edition)
    assert launched(node_group) == instance
    [member] = node_group.group_state().members
    base = fromstring(harness.disk(instance).XMLDesc()).findtext("backingStore/path")
    assert base == f"/images/base-{1 if member.is_outdated else edition}"
    assert seed_file(harness, instance, "user-data") == f"web-1 {instance}"
    assert (harness.volumes(), harness.domain(instance).autostart()) == (BOTH, 1)


@pytest.mark.parametrize("writes", LAUNCH_WRITES)
def test_a_broken_launch_stays_off_once_stopped_and_can_be_destroyed(harness, writes):
    instance = broken_launch(harness, writes)
    harness.provider().stop(instance)
    harness.node_group().launch([FIRST], None)
    assert (power(harness, instance), harness.domain(instance).autostart()) == (PowerState.STOPPED, 0)
    harness.provider().destroy(instance)
    assert (harness.host.listAllDomains(), harness.volumes()) == ([], ["gone"])


@pytest.mark.parametrize("writes", DESTROY_WRITES)
def test_a_broken_destroy_is_completed_on_a_new_connection(harness, writes):
    instance, provider = launched(harness.node_group()), harness.provider()
    with harness.breaking_after(writes), pytest.raises(ProviderError):
        provider.destroy(instance)
    harness.node_group().launch([FIRST], None)
    assert harness.node_group().group_state().members or harness.volumes() == ["gone"]
    opened = len(harness.connections)
    provider.destroy(instance)
    assert (harness.host.listAllDomains(), harness.volumes(), len(harness.connections)) == ([], ["gone"], opened + 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pool": "absent"}, "absent"),
        ({"base_volume": "absent"}, "no volume absent"),
        ({"network": "absent"}, "Network not found"),
        ({"disk_gib": 1}, "at least 2"),
    ],
)
def test_a_template_that_does_not_fit_the_host_makes_nothing(harness, changes, message, capfd):
    with pytest.raises(StepFailedError, match=message):
        harness.node_group(**changes).launch([FIRST], None)
    assert (harness.host.listAllDomains(), harness.volumes(), capfd.readouterr().err) == ([], [], "")


def test_a_name_that_is_taken_is_not_taken_over(harness):
    instance = launched(harness.node_group())
    with pytest.raises(StepFailedError, match="already exists"):
        harness.node_group().launch([LaunchRequest(SECOND.token, FIRST.name)], None)
    assert (power(harness, instance), harness.volumes()) == (PowerState.RUNNING, BOTH)


def test_destroy_leaves_the_base_and_an_attached_disk_and_prunes_old_tombstones(harness):
    instance = launched(harness.node_group())
    for name in ("data", f"muster-{'0' * 36}.gone-20200101"):
        harness.pool.createXML(f"<volume><name>{name}</name><capacity>1</capacity></volume>")
    disk = "<disk type='file'><source file='/images/data'/><target dev='vdc'/></disk>"
    harness.domain(instance).destroy()
    harness.host.defineXML(harness.domain(instance).XMLDesc().replace("</devices>", f"{disk}</devices>"))
    harness.provider().destroy(instance)
    assert {"base-1", "base-2", "data"} < set(harness.pool.listVolumes())
    assert harness.volumes() == ["gone"]


def test_a_clone_is_no_member_and_the_disk_that_it_shares_is_kept(harness):
    instance = launched(harness.node_group())
    original, uuid = harness.domain(instance), "11111111-1111-1111-1111-111111111111"
    harness.host.defineXML(
        original.XMLDesc().replace(f">{original.UUIDString()}<", f">{uuid}<").replace("web-1", "copy")
    )
    assert [member.id for member in harness.node_group().group_state().members] == [instance]
    with pytest.raises(StepFailedError, match="the domain copy uses its disk"):
        harness.provider().destroy(instance)
    harness.provider().destroy(f"{harness.provider().scope}/{uuid}")
    assert (power(harness, instance), harness.volumes(), len(harness.host.listAllDomains())) == (
        PowerState.RUNNING,
        BOTH,
        1,
    )


def test_a_disk_that_became_a_base_is_kept(harness):
    instance = launched(harness.node_group())
    launched(harness.node_group(base_volume=harness.disk(instance).name()), SECOND)
    with pytest.raises(StepFailedError, match=r"the volume .* uses its disk"):
        harness.provider().destroy(instance)


@pytest.mark.parametrize("kind", ["snapshot", "checkpoint"])
def test_snapshots_and_checkpoints_protect_a_machine(harness, kind):
    instance = launched(harness.node_group())
    getattr(harness.domain(instance), f"{kind}CreateXML")(f"<domain{kind}/>")
    with pytest.raises(StepFailedError, match=f"it has {kind}s"):
        harness.provider().destroy(instance)
    assert (power(harness, instance), harness.volumes()) == (PowerState.RUNNING, BOTH)


def test_a_pool_that_is_off_keeps_the_machine_listed(harness):
    instance = launched(harness.node_group())
    harness.pool.destroy()
    with pytest.raises(StepFailedError, match="not active"):
        harness.provider().destroy(instance)
    assert power(harness, instance) is PowerState.RUNNING


@pytest.mark.parametrize("freeze", ["suspend", "managedSave"])
def test_a_guest_that_can_carry_on_is_not_off_until_stopped(harness, freeze):
    instance = launched(harness.node_group())
    getattr(harness.domain(instance), freeze)()
    assert power(harness, instance) is PowerState.RUNNING
    harness.provider().stop(instance)
    assert power(harness, instance) is PowerState.STOPPED


def test_a_listing_refuses_to_give_machines_other_ids_than_their_nodes_report(harness):
    launched(harness.node_group())
    with pytest.raises(ProviderError, match="launched at libvirt://hv1"):
        harness.node_group(provider=harness.provider("renamed")).group_state()


def test_a_host_that_cannot_be_opened_gives_no_answer(tmp_path):
    provider = LibvirtProvider(LibvirtSettings(f"test://{tmp_path}/absent.xml"))
    with pytest.raises(ProviderError, match="Cannot stop the domain"):
        provider.stop(f"{provider.scope}/11111111-1111-1111-1111-111111111111")


def test_a_domain_has_the_addresses_leased_to_its_own_card(harness, monkeypatch):
    instance = launched(harness.node_group())
    launched(harness.node_group(), SECOND)
    assert [member.addresses for member in harness.node_group().group_state().members] == [(), ()]
    own = fromstring(harness.domain(instance).XMLDesc()).find("devices/interface/mac").get("address")
    monkeypatch.setattr("libvirt.virNetwork.DHCPLeases", lambda _, mac: [{"ipaddr": "10.0.0.7"}] * (mac == own))
    assert [member.addresses for member in harness.node_group().group_state().members] == [("10.0.0.7",), ()]


def test_a_guest_that_has_migrated_away_is_not_off_and_keeps_its_disks(harness, monkeypatch):
    import libvirt

    instance, provider = launched(harness.node_group()), harness.provider()
    migrated = [libvirt.VIR_DOMAIN_SHUTOFF, libvirt.VIR_DOMAIN_SHUTOFF_MIGRATED]
    monkeypatch.setattr(libvirt.virDomain, "state", lambda _: migrated)
    assert provider.find(instance).power is PowerState.RUNNING
    for write in (provider.stop, provider.destroy):
        with pytest.raises(StepFailedError, match="migrated"):
            write(instance)
    assert harness.volumes() == BOTH
