"""A host of libvirt's test driver, with faults to inject. The driver has no uploads, so they are caught here."""

import re
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from xml.etree.ElementTree import fromstring

import libvirt

from muster.providers.libvirt.provider import LibvirtProvider
from muster.providers.libvirt.settings import LibvirtSettings, LibvirtTemplate

URI = f"test://{Path(__file__).with_name('host.xml')}"
WRITES = {
    libvirt.virConnect: ["defineXML"],
    libvirt.virDomain: ["create", "destroy", "setAutostart", "setMetadata", "undefineFlags"],
    libvirt.virStoragePool: ["createXML"],
    libvirt.virStorageVol: ["delete", "upload"],
}


class LibvirtHarness:
    calls = tuple((kind, name) for kind, names in WRITES.items() for name in names)

    def __init__(self, monkeypatch):
        # Each connection to a file is a new host, so all of a test's share one.
        self.host = libvirt.open(URI)
        self.pool = self.host.storagePoolLookupByName("images")
        self.seeds = {}
        self.connections = []
        self._is_down = False
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(libvirt, "open", self._open)
        monkeypatch.setattr(libvirt.virConnect, "newStream", lambda _: SimpleNamespace())
        monkeypatch.setattr(libvirt.virStorageVol, "upload", lambda *arguments: self._upload(*arguments))

    def provider(self, host="hv1"):
        return LibvirtProvider(LibvirtSettings(URI, host, "test"))

    def node_group(self, name="web", cluster="cluster-a", edition=1, *, provider=None, **changes):
        keys = {"pool": "images", "base_volume": f"base-{edition}", "network": "nodes", "user_data": "{{name}} {{id}}"}
        return (provider or self.provider()).node_group(name, LibvirtTemplate(**keys | changes), cluster)

    def domain(self, instance):
        return self.host.lookupByUUIDString(instance.rpartition("/")[2])

    def volumes(self):
        """Those that muster made, by kind."""
        return sorted(re.findall(r"muster-[0-9a-f-]+\.(\w+)", " ".join(self.pool.listVolumes())))

    def disk(self, instance):
        path = fromstring(self.domain(instance).XMLDesc()).find("devices/disk/source").get("file")
        return self.host.storageVolLookupByPath(path)

    def mark(self, instance):
        self.domain(instance).setMetadata(libvirt.VIR_DOMAIN_METADATA_TITLE, "muster-delete", None, None)

    def protect(self, instance):
        self.domain(instance).setMetadata(libvirt.VIR_DOMAIN_METADATA_DESCRIPTION, "muster-protect", None, None)

    @contextmanager
    def unreachable(self):
        self._cut()
        self._is_down = True
        yield
        self._is_down = False

    def lose_reply(self, call):
        call()
        self._cut()
        raise libvirt.libvirtError("connection lost")

    def throttle(self, call):
        """A daemon that has too many clients closes the connection."""
        self.lose_reply(lambda: None)

    def restart(self):
        self._cut()

    def machine_count(self):
        volumes = re.findall(r"muster-([0-9a-f-]+)\.(?:qcow2|seed)", " ".join(self.pool.listVolumes()))
        return len({*volumes, *(domain.UUIDString() for domain in self.host.listAllDomains())})

    @contextmanager
    def breaking_after(self, count):
        """That write takes effect, and the connection is lost before the reply."""
        done = []

        def counted(write):
            def call(*arguments):
                done.append(write(*arguments))
                if len(done) == count:
                    self._cut()
                    raise libvirt.libvirtError("connection lost")
                return done[-1]

            return call

        with self._monkeypatch.context() as patch:
            for kind, names in WRITES.items():
                for name in names:
                    patch.setattr(kind, name, counted(getattr(kind, name)))
            yield

    def _open(self, uri):
        assert uri == URI
        if self._is_down:
            raise libvirt.libvirtError("connection refused")
        self.connections.append(FaultyConnection(self.host))
        return self.connections[-1]

    def _cut(self):
        for connection in self.connections:
            connection.isAlive = lambda: 0

    def _upload(self, volume, stream, offset, length):
        received = bytearray()
        stream.send = lambda data: received.extend(data[:9999]) or len(data[:9999])
        stream.finish = lambda: self.seeds.update({volume.path(): bytes(received[offset:length])})


class FaultyConnection:
    """One connection to the shared host."""

    def __init__(self, host):
        self._host = host

    def __getattr__(self, name):
        return getattr(self._host, name)
