"""An example program for the `command` provider. It passes the same contract tests as the other providers.

Its machines are only files, in a folder named after the scope, which must exist. Put the calls to your platform in
place of the reads and writes.
"""

import hashlib
import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

request = json.load(sys.stdin)
if request["version"] != 1:
    sys.exit("unknown version")
folder = Path(request["scope"])
# A missing folder ends the program with an error. It is not an empty platform.
files = [path for path in folder.iterdir() if path.suffix == ".json"]
machines = {record["id"]: record for record in (json.loads(path.read_text()) for path in files)}
action, machine = request["action"], machines.get(request.get("id"))


def save(machine):
    key = machine["id"].removeprefix("acme://")
    draft = folder / f"{key}.{os.getpid()}"
    draft.write_text(json.dumps(machine))
    draft.replace(folder / f"{key}.json")


reply = {}
if action == "launch":
    # The token decides the ID, so a repeated launch finds its machine.
    new = "acme://" + hashlib.sha256(request["tags"]["token"].encode()).hexdigest()[:16]
    if new not in machines:
        now = datetime.now(UTC).isoformat()
        save({"id": new, "name": request["name"], "tags": request["tags"], "power": "running", "launched_at": now})
elif action == "stock":
    reply = {"machines": [found for found in machines.values() if request["tags"].items() <= found["tags"].items()]}
elif action == "find":
    reply = {"machine": machine}
elif action not in ("stop", "destroy"):
    sys.exit("unknown action")
elif machine and action == "destroy" and machine.get("protection"):
    reply = {"refused": machine["protection"]}
elif machine and machine["power"] != "terminated":
    save({**machine, "power": "stopped" if action == "stop" else "terminated"})
print(json.dumps({"version": 1, **reply}))
