import re

import pytest

from muster.config.schema import ServeSettings
from muster.model.sets import HealthPolicy, SetPolicy
from muster.model.thresholds import Thresholds
from muster.providers.command.settings import CommandSettings
from muster.providers.process.settings import ProcessSettings, ProcessTemplate
from tests.config.loading import load_config
from tests.paths import ROOT

DOCS = ROOT / "docs"
PAGES = (DOCS / "configuration.md").read_text() + (DOCS / "command-provider.md").read_text()


def test_every_example_loads(tmp_path):
    examples = re.findall("```toml\n(.*?)```", PAGES, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "muster.toml").write_text(example)
        config = load_config(tmp_path / "muster.toml")
        assert config.accept or config.owner or config.ignore or config.sets["web"].template


@pytest.mark.parametrize(
    "table", [Thresholds, SetPolicy, HealthPolicy, ServeSettings, ProcessSettings, ProcessTemplate, CommandSettings]
)
def test_every_key_is_named_in_the_text_or_an_example(table):
    text = PAGES + (DOCS / "serve.md").read_text()
    keys = re.findall(r"`([\w.]+)`", text) + re.findall(r"^([\w.]+)\S* = ", text, re.MULTILINE)
    described = {word for key in keys for word in key.split(".")}
    assert set(table.__struct_fields__) - {"name", "owners"} <= described
