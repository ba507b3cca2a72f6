import os

import pytest
from hypothesis import settings

from tests.labs.versions import nomad_has

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "nomad_with(feature): is about a feature that an older Nomad lacks")


def pytest_collection_modifyitems(config, items):
    lacking = [item for item in items if not all(nomad_has(*mark.args) for mark in item.iter_markers("nomad_with"))]
    config.hook.pytest_deselected(items=lacking)
    items[:] = [item for item in items if item not in lacking]
    # The engines' files take longest. Begun last, they would leave the other workers idle.
    slow = {item.path for item in items if item.get_closest_marker("nomad") or item.get_closest_marker("kubernetes")}
    items.sort(key=lambda it: it.path not in slow)


@pytest.fixture(autouse=True, scope="session")
def _without_the_users_clusters(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(
                ("NOMAD_", "AWS_", "GOOGLE_", "KUBE", "CONSUL_", "MUSTER_", "XDG_", "VAULT_")
            ) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield
