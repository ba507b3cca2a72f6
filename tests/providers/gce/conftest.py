import pytest

from muster.providers.gce.provider import GceProvider
from tests.labs.gce import GceLab


@pytest.fixture
def lab():
    with GceLab() as lab:
        lab.template()
        yield lab


@pytest.fixture
def provider(lab):
    return GceProvider(lab.settings)


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("muster.providers.gce.compute_client.sleep", taken.append)
    return taken


@pytest.fixture(autouse=True)
def _without_default_credentials(monkeypatch):
    """Looking for them ends at the metadata address."""
    monkeypatch.setattr("google.auth.default", lambda **_: pytest.fail("It looked for default credentials."))
