"""Checks the readers and the pages' links against real captures and manifests, which are kept outside the project.

python .ci/public_captures.py FOLDER
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
import yaml

from muster import api
from muster.input.read_paths import read_contents
from muster.model.document import Document

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.serve.web.crawler import crawl, viewer

# Nodes, Machines, MachineSets, CSRs, pods and budgets, as that folder's README counts them.
COUNTS = {
    "explorer-must-gather": (2, 0, 0, 0, 2, 0),
    "insights-archive-aws": (6, 6, 3, 0, 14, 23),
    "insights-sample": (2, 6, 3, 1, 35, 1),
    "insights-testdata": (6, 0, 0, 1, 2, 0),
    "nto-must-gather/must-gather.bare-metal": (3, 0, 0, 0, 0, 0),
    "nto-must-gather/must-gather.sno": (1, 0, 0, 0, 0, 0),
    "sbctl-support-bundle": (3, 0, 0, 0, 58, 0),
    "troubleshoot-bundle-2022": (1, 0, 0, 0, 8, 0),
    "troubleshoot-bundle-2025": (1, 0, 0, 0, 7, 0),
    "troubleshoot-loose": (7, 0, 0, 0, 7, 0),
}
FAULTY = ("insights-sample", "troubleshoot-loose")
REAL_FAULTS = (("crash-loop", "deployment/velero/velero"),)
"""In captures that are otherwise healthy."""
GHOSTS = ("machine-node-gone", "machine-without-node", "superseded-node", "terminating-on-dead-node")
WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")


def capture_faults(name: str, path: Path) -> Iterator[str]:
    snapshot = api.load(path)
    cluster = snapshot.cluster
    kinds = (cluster.nodes, cluster.machines, cluster.machine_sets, cluster.csrs, cluster.pods, cluster.budgets)
    if (counts := tuple(map(len, kinds))) != COUNTS[name]:
        yield f"{path} gives {counts}, not {COUNTS[name]}"
    yield from snapshot.damage
    for finding in api.check(snapshot).findings:
        is_proven_ghost = finding.code in GHOSTS and finding.certainty == "proven"
        is_real = name in FAULTY or (finding.code, finding.subject) in REAL_FAULTS
        if is_proven_ghost or (finding.is_alarm and not is_real):
            yield f"{path} gives {finding.code} for {finding.subject}"


def link_faults(path: Path) -> Iterator[str]:
    for complete in (False, True):
        with viewer(path, complete=complete) as visitor:
            yield from (f"{path}: {link}" for link in crawl(visitor).broken_links)


def manifest_faults(path: Path, snapshot: object) -> Iterator[str]:
    expected = [each for each in yaml.safe_load_all(path.read_bytes()) if each]
    if [msgspec.json.decode(it.json) for it in read_contents(str(path)) if isinstance(it, Document)] != expected:
        yield f"{path} gives other values than PyYAML's"
    wanted = sum(each["kind"] in WORKLOADS for each in expected)
    try:
        judged = len(api.why(snapshot, path).placements)
    except api.MusterError as error:
        # A patch for kustomize is not a workload by itself.
        judged = wanted if "overlays" in path.parts and "is not valid" in str(error) else 0
    if judged != wanted:
        yield f"{path} gives {judged} placements, not {wanted}"


def faults(public: Path, scratch: str) -> Iterator[str]:
    clusters = public / "clusters"
    for name in COUNTS:
        packed = [shutil.make_archive(f"{scratch}/{Path(name).name}", it, clusters / name) for it in ("gztar", "zip")]
        for path in (clusters / name, *map(Path, packed)):
            yield from capture_faults(name, path)
        yield from link_faults(clusters / name)
    try:
        api.load(clusters / "nto-must-gather")
        yield "two must-gathers were read as one cluster"
    except api.MusterError as error:
        yield from [] if "two clusters" in str(error) else [str(error)]
    snapshot = api.load(clusters / "sbctl-support-bundle")
    manifests = sorted((public / "kubernetes-manifests").rglob("*.y*ml"))
    for path in manifests:
        yield from manifest_faults(path, snapshot)
    print(f"Read {len(COUNTS)} captures, each as a folder, a tar and a zip, and {len(manifests)} manifests.")
    print("Followed every link of each capture's pages.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit("\n".join(faults(Path(sys.argv[1]), folder)) or 0)
