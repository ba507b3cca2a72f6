"""Carries out the Dockerfile's instructions in folders, with this Python in place of the base image.

It shows that the steps work and that what the last stage keeps is enough. No container engine is involved, so it shows
nothing of the base image, nor of running as another user.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

import pytest
import urllib3
import yaml

from tests.paths import ROOT

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("wheel")]

# Tests give each run a new home. The installer needs its settings and its cache from the real one.
_INSTALLERS = dict(os.environ)


@dataclass
class Stage:
    folder: Path
    variables: dict[str, str]
    settings: dict[str, str] = field(default_factory=dict)


def build(root):
    """The last stage. An absolute path is put under `root`, and a stage's files are hidden from the next."""
    python = root.parent / "bin"
    python.mkdir()
    (python / "python").symlink_to(Path(sys.executable).resolve())
    stage, name = None, None
    for instruction, text in re.findall(r"^([A-Z]+) (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        words = re.sub(r"(?<=[ =])/(?=\w)", f"{root}/", f" {text}").split()
        if instruction == "FROM":
            if stage:
                root.rename(root.with_name(name))
            (root / "tmp").mkdir(parents=True)
            stage, name = Stage(root, {"PATH": f"{python}:{os.defpath}"}), words[-1]
        elif instruction in ("ARG", "ENV"):
            stage.variables |= dict(Template(word).substitute(stage.variables).split("=", 1) for word in words)
        elif instruction == "WORKDIR":
            stage.folder /= words[0]
            stage.folder.mkdir()
        elif instruction == "COPY":
            copy(words, root, stage.folder)
        elif instruction == "RUN":
            subprocess.run(" ".join(words), shell=True, check=True, cwd=stage.folder, env=_INSTALLERS | stage.variables)
        else:
            assert instruction in ("USER", "EXPOSE", "ENTRYPOINT")
            stage.settings[instruction] = text
    return stage


def copy(words, root, folder):
    *sources, target = words
    if sources[0].startswith("--from="):
        earlier = root.with_name(sources.pop(0).removeprefix("--from="))
        sources = [earlier / Path(source).relative_to(root) for source in sources]
    for source in (ROOT / source for source in sources):
        if source.is_dir():
            shutil.copytree(source, folder / target, symlinks=True)
        else:
            shutil.copy(source, folder / target)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return build(tmp_path_factory.mktemp("image") / "root")


@pytest.fixture(scope="module")
def container():
    documents = yaml.safe_load_all((ROOT / "deploy/serve/kubernetes.yaml").read_text())
    [deployment] = (document for document in documents if document["kind"] == "Deployment")
    return deployment["spec"]["template"]["spec"]["containers"][0]


def test_it_has_the_user_and_the_port_that_the_deployment_needs(image, container):
    assert int(image.settings["USER"].partition(":")[0]) > 0
    assert int(image.settings["EXPOSE"]) == container["ports"][0]["containerPort"]


def test_it_has_the_extras_for_clouds_and_notifications(image):
    imports = "import apprise, boto3, google.cloud.compute_v1"
    assert subprocess.run(["python", "-c", imports], env=image.variables, cwd=image.folder).returncode == 0


def test_its_entry_point_serves_and_ends_on_sigterm(image):
    muster, place = json.loads(image.settings["ENTRYPOINT"]), {"env": image.variables, "cwd": image.folder / "tmp"}
    subprocess.run([*muster, "demo", "--save", "."], check=True, **place)
    command = [*muster, "serve", "--from", "ghost-node.json", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **place) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.:]+", line)))
            assert "cloned-identity" in urllib3.request("GET", url, timeout=60).data.decode()
        finally:
            server.terminate()
        server.communicate(timeout=60)
    assert server.returncode == 0
