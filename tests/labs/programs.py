"""Fetches the real engines from conda-forge. Run as a module before the tests lose the network."""

import asyncio
import os

from tests.paths import ROOT

NOMAD_VERSION = os.environ.get("LAB_NOMAD_VERSION", "1.11.3")
KUBERNETES_VERSION = os.environ.get("LAB_KUBERNETES_VERSION", "1.34.3")
CONSUL_VERSION = os.environ.get("LAB_CONSUL_VERSION", "1.7.3")
OC_VERSION = os.environ.get("LAB_OC_VERSION", "4.20.2")

_HOME = ROOT / ".engines"
_NOMAD = _HOME / f"nomad-{NOMAD_VERSION}"
_KUBERNETES = _HOME / f"kubernetes-{KUBERNETES_VERSION}"
_CONSUL = _HOME / f"consul-{CONSUL_VERSION}"
_OC = _HOME / f"oc-{OC_VERSION}"
_PACKAGES = {
    _OC: [f"openshift-cli={OC_VERSION}"],
    _CONSUL: [f"consul={CONSUL_VERSION}"],
    _NOMAD: [f"nomad={NOMAD_VERSION}"],
    _KUBERNETES: [f"kubernetes-server={KUBERNETES_VERSION}", f"kubernetes-client={KUBERNETES_VERSION}", "etcd"],
}


def program(name):
    path = {"nomad": _NOMAD, "consul": _CONSUL, "oc": _OC}.get(name, _KUBERNETES) / "bin" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make engines`")
    return str(path)


async def _fetch():
    import rattler

    for prefix, packages in _PACKAGES.items():
        fetched = prefix / "fetched"
        if not fetched.exists():
            records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
            await rattler.install(records, prefix, show_progress=False)
            fetched.touch()


if __name__ == "__main__":
    asyncio.run(_fetch())
    # A thread of rattler's may still call into Python as the interpreter shuts down, which aborts the process.
    os._exit(0)
