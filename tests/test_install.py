"""What is built holds what it should, and works in an empty environment away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
import urllib3

from tests.paths import ROOT

pytestmark = pytest.mark.install

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_PRODUCT = re.compile(
    r"muster/([\w/]+\.py|py\.typed|engines/\w+/examples/[\w-]+/\w+\.json|"
    r"report/html/(static|templates)/[\w-]+\.(html|css|js|svg))"
)
_WAYS = ("wheel", "git-with-the-oldest-libraries")
_TOP = ".gitignore Dockerfile LICENSE Makefile PKG-INFO README.md benchmarks deploy docs pyproject.toml src tests"
# Tests give each run a new home. The installer needs its settings and its cache from the real one.
_INSTALLERS = dict(os.environ)


def run(*command, cwd=None, env=None, code=0):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the source archive."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, env=_INSTALLERS)
    return {it.suffix: it for it in folder.iterdir()}


def repository_of(archive, folder):
    run("tar", "-xf", archive, "--strip-components=1", cwd=folder)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.org"
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Release"]):
        run("git", *step, cwd=folder)
    return f"git+{folder.as_uri()}"


def oldest():
    return [it.replace(">=", "==") for it in _PROJECT["dependencies"]]


@pytest.fixture(scope="module", params=[pytest.param(way, marks=pytest.mark.xdist_group(way)) for way in _WAYS])
def home(request, built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    wanted = [built[".whl"]]
    if request.param != "wheel":
        wanted = [repository_of(built[".gz"], tmp_path_factory.mktemp("repository")), *oldest()]
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin/python"
    run(*pip, "install", "--no-compile", *wanted, env=_INSTALLERS)
    for engine, fleet in (("nomad", "ghost-node"), ("kubernetes", "orphan-machines")):
        shutil.copytree(ROOT / "src/muster/engines" / engine / "examples" / fleet, folder / engine)
    return folder


def only(home):
    return {"cwd": home, "env": {"PATH": str(home / "bin"), "HOME": str(home)}}


def test_the_wheel_holds_the_whole_product_and_nothing_else(built):
    source = ROOT / "src"
    files = {str(it.relative_to(source)) for it in source.rglob("*") if it.is_file() and it.suffix != ".pyc"}
    with zipfile.ZipFile(built[".whl"]) as wheel:
        held = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert held == files >= {"muster/py.typed"}
    assert [name for name in held if not _PRODUCT.fullmatch(name)] == []


def test_the_source_archive_holds_nothing_stray(built):
    with tarfile.open(built[".gz"]) as archive:
        paths = [Path(name).parts[1:] for name in archive.getnames()]
    assert sorted({parts[0] for parts in paths}) == _TOP.split()
    assert [parts for parts in paths if any(part.startswith((".", "__pycache__")) for part in parts[1:])] == []


def test_it_knows_its_version_by_both_names(home):
    for name in ("muster", "kubectl-muster"):
        assert run(name, "--version", **only(home)).stdout == f"muster {_PROJECT['version']}\n"


def test_the_demo_runs(home):
    assert "$ muster fix " in run("muster", "demo", **only(home)).stdout


@pytest.mark.parametrize(("engine", "code"), [("nomad", "cloned-identity"), ("kubernetes", "machine-node-gone")])
def test_it_checks_files(home, engine, code):
    answer = json.loads(run("muster", "check", "--from", engine, "--json", code=1, **only(home)).stdout)
    assert code in [finding["code"] for finding in answer["findings"]]


def test_it_serves_a_page_with_its_files(home):
    command = "muster", "serve", "--from", "kubernetes", "--listen", "127.0.0.1:0"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **only(home)) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127[\d.:]+", line)))
            page = urllib3.request("GET", url, timeout=60).data.decode()
            files = re.findall(r'"(?:\.?/)?(static/[^"]+)"', page)
            assert "machine-node-gone" in page
            assert {urllib3.request("GET", f"{url}/{file}", timeout=60).status for file in files} == {200}
        finally:
            server.terminate()
