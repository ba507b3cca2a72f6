import json
import re
import sys
from contextlib import contextmanager
from datetime import timedelta

import pytest

from muster.model.errors import ProviderError, StepFailedError
from muster.providers.command import provider as command
from muster.providers.command.provider import CommandProvider
from muster.providers.command.settings import CommandSettings, CommandTemplate
from muster.providers.registry import node_groups_of
from muster.transport.child_processes import ProgramError
from tests.config.loading import load_config
from tests.paths import ROOT
from tests.providers.contract import FIRST, Contract, Faults, Lag, Protection, launched

PAGE = (ROOT / "docs/command-provider.md").read_text()
PROGRAM = (ROOT / "deploy/command/acme.py").read_text()
TAGS = {"cluster": "c", "set": "web", "token": "t", "edition": "e"}
MACHINE = {"id": "acme://1", "name": "web-1", "power": "running", "tags": TAGS}
TEMPLATE = CommandTemplate({"user_data": 'token = "SECRET"\nrole = web', "keys": ("SECRET-KEY",)})


def provider_for(folder, *argv, **settings):
    return CommandProvider(
        CommandSettings(argv=argv, id_prefix="acme://", scope="production", folder=folder, **settings)
    )


def replying(folder, reply, status=0):
    text = reply if isinstance(reply, str) else json.dumps({"version": 1, **reply}, indent=1)
    return provider_for(folder, "sh", "-c", f'cat >&2; printf %s "$0"; exit {status}', text)


class Rig:
    """The example of the manual."""

    calls = ((command, "run_program"),)

    def __init__(self, folder):
        self._folder = folder
        self._program = folder / "acme.py"
        self._program.write_text(PROGRAM)
        self._machines = folder / "production"
        self._machines.mkdir()

    def provider(self):
        return provider_for(self._folder, sys.executable, "-IS", "acme.py")

    def node_group(self, name, cluster, edition):
        return self.provider().node_group(name, CommandTemplate({"image": edition}), cluster)

    def mark(self, instance):
        self._change(instance, marked=True)

    def protect(self, instance):
        self._change(instance, protection="it is locked")

    @contextmanager
    def unreachable(self):
        moved = self._machines.rename(self._folder / "away")
        yield
        moved.rename(self._machines)

    def lose_reply(self, call):
        with self._edited("print(", "str("):
            call()

    def throttle(self, call):
        raise ProgramError("exited with status 75")

    def restart(self):
        """The provider keeps nothing."""

    def machine_count(self):
        return sum(json.loads(path.read_text())["power"] != "terminated" for path in self._machines.iterdir())

    def lagging(self):
        return self._edited("for found in machines.values()", "for found in ()")

    @contextmanager
    def _edited(self, old, new):
        self._program.write_text(PROGRAM.replace(old, new))
        yield
        self._program.write_text(PROGRAM)

    def _change(self, instance, **values):
        path = self._machines / f"{instance.removeprefix('acme://')}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.fixture
def harness(tmp_path):
    return Rig(tmp_path)


class TestContract(Contract, Protection, Faults, Lag):
    pass


def test_the_manuals_configuration_runs_its_example_from_any_folder(harness, tmp_path):
    (tmp_path / "muster.toml").write_text(re.search("```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    instance = launched(node_groups_of(load_config(tmp_path / "muster.toml"), "c")["web"])
    assert harness.provider().find(instance)


def test_arguments_and_the_template_arrive_as_they_are(tmp_path):
    word = "a b; $(echo c) * '"
    script = """cat > request; printf %s "$0" > word; echo '{"version": 1}'"""
    provider_for(tmp_path, "sh", "-c", script, word).node_group("web", TEMPLATE, "c").launch([FIRST], None)
    assert (tmp_path / "word").read_text() == word
    assert json.loads((tmp_path / "request").read_text()) == {
        "version": 1,
        "action": "launch",
        "scope": "production",
        "name": FIRST.name,
        "tags": {"cluster": "c", "set": "web", "token": FIRST.token, "edition": "b7617fc93f5f7ee9"},
        "template": {"user_data": TEMPLATE.values["user_data"], "keys": ["SECRET-KEY"]},
    }


@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        ("", 0, "not one JSON object"),
        ("SECRET", 0, "not one JSON object"),
        ("null", 0, "Expected `object`"),
        ({}, 0, "missing required field `machine`"),
        ({"version": 2, "machine": None}, 0, "$.version"),
        ({"machine": None}, 3, "exited with status 3"),
        ({"machine": None, "error": "SECRET"}, 0, "unknown field `error`"),
        ({"machine": MACHINE | {"power": "SECRET"}}, 0, "$.machine.power"),
        ({"machine": MACHINE | {"protecton": "on"}}, 0, "unknown field `protecton`"),
        ({"machine": MACHINE | {"launched_at": "2024-01-01T00:00:00"}}, 0, "timezone"),
        ({"machine": MACHINE | {"id": "acme://2"}}, 0, "gave another machine"),
        ({"refused": "not allowed"}, 0, "refused find: not allowed."),
    ],
)
def test_only_a_whole_and_fitting_reply_is_an_answer(tmp_path, reply, status, message):
    with pytest.raises(ProviderError, match=re.escape(message)) as caught:
        replying(tmp_path, reply, status).find("acme://1")
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("argv", "seconds", "message"),
    [(["./absent"], 60, "status 127"), (["sleep", "99"], 0.01, "was ended after"), (["yes", "y" * 999], 60, "16 MiB")],
)
def test_a_program_that_is_absent_hangs_or_floods_gives_no_answer(tmp_path, argv, seconds, message):
    with pytest.raises(ProviderError, match=message):
        provider_for(tmp_path, *argv, timeout=timedelta(seconds=seconds)).destroy("acme://1")


@pytest.mark.parametrize("status", [0, 1])
def test_a_refusal_stops_a_launch_and_does_not_quote_the_template(tmp_path, status):
    node_group = replying(tmp_path, {"refused": "bad key SECRET-KEY, or SECRET"}, status).node_group(
        "web", TEMPLATE, "c"
    )
    with pytest.raises(StepFailedError, match=re.escape("refused launch: bad key ***, or ***.")):
        node_group.launch([FIRST], None)


def test_a_listing_leaves_out_what_the_program_should_have_filtered(tmp_path):
    others = [MACHINE | {"id": "acme://2", "tags": tags} for tags in (TAGS | {"cluster": "d"}, TAGS | {"set": "x"})]
    provider = replying(tmp_path, {"machines": [MACHINE | {"failure": "no SECRET"}, *others]})
    [member] = provider.node_group("web", TEMPLATE, "c").group_state().members
    assert (member.id, member.failure) == ("acme://1", "no ***")


@pytest.mark.parametrize(
    ("machines", "message"),
    [
        ([MACHINE, MACHINE], "twice"),
        ([MACHINE | {"id": "1"}], "does not begin with acme://"),
        ([MACHINE | {"tags": {"cluster": "c", "set": "web"}}], "without all the tags"),
        ([MACHINE | {"tags": {}}], "without all the tags"),
    ],
)
def test_a_listing_that_cannot_be_trusted_is_an_error(tmp_path, machines, message):
    with pytest.raises(ProviderError, match=message):
        replying(tmp_path, {"machines": machines}).node_group("web", TEMPLATE, "c").group_state()
