"""A stand-in for Compute Engine on the loopback address, for Google's own client library to call.

It follows the REST reference of compute/v1, as the library's docstrings give it, and Google's guides to managed
instance groups. It is no emulator: it knows one project and region, and fails on any method that it does not know.

A write returns a RUNNING operation. That takes effect and is DONE at once, for whoever asks next, unless the lab is
`holding()`. Groups then create, delete, repair and redistribute their instances.
"""

import contextlib
import copy
import json
import logging
import re
import threading
import uuid
from datetime import UTC, datetime, timedelta, timezone
from itertools import count

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from muster.providers.gce.settings import GceSettings

PROJECT, REGION = "shop-prod", "us-central1"
ZONES = tuple(f"{REGION}-{letter}" for letter in "abc")
URL = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
LOCAL_SSD = {"type": "SCRATCH", "deviceName": "local-ssd-0", "autoDelete": True}

_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_PLACE = r"(global|(?:zones|regions)/[^/]+)"
_GROUP = rf"{_PLACE}/instanceGroupManagers/([^/]+)"
_METHODS = {
    ("GET", _PLACE): "regions.get",
    ("GET", rf"{_PLACE}/instances"): "instances.list",
    ("POST", rf"{_PLACE}/instances"): "instances.insert",
    ("GET", rf"{_PLACE}/instances/([^/]+)"): "instances.get",
    ("DELETE", rf"{_PLACE}/instances/([^/]+)"): "instances.delete",
    ("POST", rf"{_PLACE}/instances/([^/]+)/stop"): "instances.stop",
    ("GET", rf"{_PLACE}/instanceTemplates/([^/]+)"): "instanceTemplates.get",
    ("GET", rf"{_PLACE}/operations"): "operations.list",
    ("GET", rf"{_PLACE}/operations/([^/]+)"): "operations.get",
    ("GET", rf"{_PLACE}/instanceGroupManagers"): "instanceGroupManagers.list",
    ("GET", _GROUP): "instanceGroupManagers.get",
    ("PATCH", _GROUP): "instanceGroupManagers.patch",
    ("POST", rf"{_GROUP}/resize"): "instanceGroupManagers.resize",
    ("POST", rf"{_GROUP}/deleteInstances"): "instanceGroupManagers.deleteInstances",
    ("POST", rf"{_GROUP}/listManagedInstances"): "instanceGroupManagers.listManagedInstances",
    ("GET", rf"{_PLACE}/autoscalers/([^/]+)"): "autoscalers.get",
    ("PATCH", rf"{_PLACE}/autoscalers"): "autoscalers.patch",
}
_PERMISSIONS = {
    "insert": "create",
    "listManagedInstances": "list",
    **dict.fromkeys(("patch", "resize", "deleteInstances"), "update"),
}


class ApiError(Exception):
    """`reason` is as a reply spells it, or else as an operation does."""

    def __init__(self, status, reason, message="As ordered."):
        self.status, self.reason, self.message = status, reason, message

    def reply(self):
        errors = [{"message": self.message, "domain": "global", "reason": self.reason}]
        return _json({"error": {"code": self.status, "message": self.message, "errors": errors}}, self.status)


def error(status, reason, message="As ordered."):
    """A fault."""
    return lambda forward: ApiError(status, reason, message).reply()


throttled = error(403, "rateLimitExceeded", "Rate Limit Exceeded")


def lost_reply(forward):
    """A fault: the call takes effect, and its reply is cut short."""
    forward()
    return Response(iter([b"{"]), headers={"Content-Length": "100", "Connection": "close"})


def provider_id(instance):
    return f"gce://{PROJECT}/{_last(instance['zone'])}/{instance['name']}"


class GceLab:
    """A context. `instances` and `groups` hold the resources as the API shows them, and a test may edit them."""

    def __enter__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._lock = threading.RLock()
        self._server = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{self._server.server_port}"
        self.provider = {"kind": "gce", "project": PROJECT, "region": REGION, "endpoint_url": url, "anonymous": True}
        self.settings = GceSettings(PROJECT, REGION, url, anonymous=True)
        self.instances, self.groups, self.members, self.autoscalers, self.operations = {}, {}, {}, {}, []
        self.calls, self.permissions_used, self.authorizations = [], set(), set()
        self.unreachable_zones, self.exhausted_zones = set(), set()
        self.page_size = 2
        self.redistributed = []
        """The instances that a group deleted to even out its zones."""
        self._templates, self._faults, self._requests, self._work = {}, {}, {}, []
        self._hidden, self._is_holding = None, False
        self._numbers, self._clock = count(7_000_000_000_000_000_001), datetime.now(UTC)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    # What a test sets up.

    def template(self, name="web", place="global", disks=(), **properties):
        boot = {"type": "PERSISTENT", "deviceName": "persistent-disk-0", "boot": True, "autoDelete": True}
        link = f"{URL}/{place}/instanceTemplates/{name}"
        properties["disks"] = [boot, *disks]
        self._templates[link] = {"id": str(next(self._numbers)), "selfLink": link, "properties": properties}
        return link

    def group(self, name="web", zone=None, size=0, template="web", **fields):
        place = f"zones/{zone}" if zone else f"regions/{REGION}"
        group = {
            "name": name,
            "selfLink": f"{URL}/{place}/instanceGroupManagers/{name}",
            "baseInstanceName": name,
            "targetSize": size,
            "fingerprint": "AAAA",
            "listManagedInstancesResults": "PAGINATED",
            "instanceLifecyclePolicy": {"defaultActionOnFailure": "REPAIR"},
            "updatePolicy": {"type": "OPPORTUNISTIC"},
            "status": {"versionTarget": {"isReached": True}},
            "zone" if zone else "region": f"{URL}/{place}",
        }
        if not zone:
            group["updatePolicy"]["instanceRedistributionType"] = "PROACTIVE"
            zones = [{"zone": f"{URL}/zones/{zone}"} for zone in ZONES]
            group["distributionPolicy"] = {"zones": zones, "targetShape": "EVEN"}
        with self._lock:
            self.groups[name], self.members[name] = _merged(group, fields), []
            self.set_template(name, template)
        return self.groups[name]

    def set_template(self, name, template):
        link = f"{URL}/global/instanceTemplates/{template}"
        with self._lock:
            self.groups[name] |= {"instanceTemplate": link, "versions": [{"instanceTemplate": link}]}
            self.settle()

    def autoscale(self, name="web", mode="ON"):
        link = self.groups[name]["selfLink"].replace("instanceGroupManagers", "autoscalers")
        self.groups[name]["status"]["autoscaler"] = link
        policy = {"mode": mode, "minNumReplicas": 1, "maxNumReplicas": 9}
        self.autoscalers[link] = {"name": name, "target": self.groups[name]["selfLink"], "autoscalingPolicy": policy}
        return policy

    def cut_power(self, instance, *, delete=False):
        """As the preemption of a Spot instance does, with either termination action."""
        with self._lock:
            self._record("compute.instances.preempted", self.instances[instance]["selfLink"])["status"] = "DONE"
            self.instances[instance]["status"] = "TERMINATED"
            if delete:
                del self.instances[instance]
            self.settle()

    def states(self):
        with self._lock:
            return {key: instance["status"] for key, instance in self.instances.items()}

    def forget_request_ids(self):
        self._requests.clear()

    def asked(self, method):
        return [arguments for name, arguments in self.calls if name == method]

    @contextlib.contextmanager
    def fault(self, method, answer):
        """`answer(forward)` replies to the method, or to all for "*". `forward()` carries the call out."""
        before = self._faults
        self._faults = {**before, method: answer}
        try:
            yield
        finally:
            self._faults = before

    @contextlib.contextmanager
    def lagging(self):
        """The instances made meanwhile can be neither found nor listed."""
        self._hidden = set()
        try:
            yield
        finally:
            self._hidden = None

    @contextlib.contextmanager
    def holding(self):
        """Operations on instances stay RUNNING meanwhile, and groups only schedule their actions."""
        self._is_holding = True
        try:
            yield
        finally:
            self._is_holding = False
            self.settle()

    # Requests.

    def _answer(self, request):
        project, _, path = request.path.removeprefix("/compute/v1/projects/").partition("/")
        [(method, match)] = [
            (method, match)
            for (verb, pattern), method in _METHODS.items()
            if verb == request.method and (match := re.fullmatch(pattern, path))
        ]
        asked = {**request.args, "body": json.loads(request.get_data() or "{}"), "path": path}
        self.calls.append((method, asked))
        self.authorizations.add(request.headers.get("Authorization"))
        kind, verb = method.split(".")
        kind = f"{path.partition('s/')[0]}Operations" if kind == "operations" else kind
        self.permissions_used.add(f"compute.{kind}.{_PERMISSIONS.get(verb, verb)}")
        if method == "autoscalers.patch":
            self.permissions_used.add("compute.instanceGroupManagers.use")

        def forward():
            with self._lock:
                try:
                    _require(project == PROJECT, 404, "notFound", f"The resource 'projects/{project}' was not found")
                    return _json(self._carry_out(method, match.groups(), asked))
                except ApiError as refusal:
                    return refusal.reply()
                finally:
                    self.settle()

        fault = self._faults.get(method) or self._faults.get("*")
        return fault(forward) if fault else forward()

    def _carry_out(self, method, groups, asked):
        if groups and _last(groups[0]) in self.unreachable_zones:
            raise ApiError(503, "backendError")
        request_id = asked.get("requestId")
        if request_id is not None:
            _require(
                re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", request_id) and uuid.UUID(request_id).int
            )
            if request_id in self._requests:
                return self._requests[request_id]
        reply = getattr(self, "_" + re.sub(r"\.|(?=[A-Z])", "_", method).lower())(asked, *groups)
        if request_id:
            reply["clientOperationId"] = request_id
            self._requests[request_id] = reply
        return reply

    def _page(self, asked, resources):
        start = int(asked.get("pageToken", 0))
        matching, end = _filtered(resources, asked.get("filter", "")), start + self.page_size
        return matching[start:end], {"nextPageToken": str(end)} if end < len(matching) else {}

    def _now(self):
        self._clock = max(datetime.now(UTC), self._clock + timedelta(milliseconds=1))
        return self._clock.astimezone(timezone(timedelta(hours=-8))).isoformat(timespec="milliseconds")

    # Operations.

    def _record(self, kind, target):
        place = re.search(r"(zone|region)s/[^/]+", target)
        operation = {
            "name": f"operation-{next(self._numbers)}",
            "operationType": kind,
            "targetLink": target,
            "status": "RUNNING",
            "insertTime": self._now(),
            place[1]: f"{URL}/{place[0]}",
        }
        self.operations.append(operation)
        return operation

    def _begin(self, kind, target, effect):
        """The effect may return warnings, or raise."""
        self._work.append((operation := self._record(kind, target), effect))
        return operation

    def settle(self):
        with self._lock:
            for operation, effect in list(self._work):
                if self._is_holding and "/instances/" in operation["targetLink"]:
                    continue
                self._work.remove((operation, effect))
                try:
                    operation["warnings"] = effect() or []
                except ApiError as failure:
                    operation["error"] = {"errors": [{"code": failure.reason, "message": failure.message}]}
                    operation["httpErrorStatusCode"] = failure.status
                operation["status"] = "DONE"
            for name in self.groups:
                self._reconcile(name)

    def _operations_in(self, place):
        return [entry for entry in self.operations if entry.get("zone", entry.get("region")) == f"{URL}/{place}"]

    def _operations_list(self, asked, place):
        items, more = self._page(asked, self._operations_in(place))
        return {"kind": "compute#operationList", "items": items, **more}

    def _operations_get(self, _, place, name):
        return _found(next((entry for entry in self._operations_in(place) if entry["name"] == name), None), name)

    # Instances.

    def _visible(self):
        return [instance for key, instance in self.instances.items() if key not in (self._hidden or ())]

    def _instance_templates_get(self, _, place, name):
        return _found(self._templates.get(f"{URL}/{place}/instanceTemplates/{name}"), name)

    def _instances_get(self, _, place, name):
        here = (instance for instance in self._visible() if instance["zone"] == f"{URL}/{place}")
        return _found(next((instance for instance in here if name in (instance["name"], instance["id"])), None), name)

    def _regions_get(self, _, place):
        return _found(_last(place) == REGION and {"zones": [f"{URL}/zones/{zone}" for zone in ZONES]}, place)

    def _instances_list(self, asked, place):
        items, more = self._page(asked, [entry for entry in self._visible() if entry["zone"] == f"{URL}/{place}"])
        return {"kind": "compute#instanceList", "items": items, **more}

    def _instances_insert(self, asked, place):
        body, zone = asked["body"], _last(place)
        _require(re.fullmatch(_NAME, body["name"]), message="Invalid value for field 'resource.name'")
        for key, value in body.get("labels", {}).items():
            _require(re.fullmatch(r"[a-z][-a-z0-9_]{0,62}=[-a-z0-9_]{0,63}", f"{key}={value}"), message="Invalid label")
        template = _found(self._templates.get(asked["sourceInstanceTemplate"]), "the template")
        self.permissions_used |= {"compute.instanceTemplates.useReadOnly", "compute.instances.setLabels"}
        _require(f"gce://{PROJECT}/{zone}/{body['name']}" not in self.instances, 409, "alreadyExists")
        instance = self._create(zone, template, body)

        def start():
            if zone in self.exhausted_zones:
                del self.instances[provider_id(instance)]
                raise ApiError(503, "ZONE_RESOURCE_POOL_EXHAUSTED", f"The zone '{zone}' has too few resources.")
            instance["status"] = "RUNNING"

        return self._begin("insert", instance["selfLink"], start)

    def _create(self, zone, template, fields):
        number = next(self._numbers)
        access = {"type": "ONE_TO_ONE_NAT", "natIP": f"203.0.113.{number % 250}"}
        instance = {
            "id": str(number),
            "zone": f"{URL}/zones/{zone}",
            "selfLink": f"{URL}/zones/{zone}/instances/{fields['name']}",
            "status": "PROVISIONING",
            "creationTimestamp": self._now(),
            "labels": {},
            "networkInterfaces": [{"networkIP": f"10.128.0.{number % 250}", "accessConfigs": [access]}],
            **copy.deepcopy(template["properties"]),
            **fields,
        }
        self.instances[provider_id(instance)] = instance
        if self._hidden is not None:
            self._hidden.add(provider_id(instance))
        return instance

    def _instances_stop(self, asked, place, name):
        instance = self._instances_get(asked, place, name)
        local_ssds = [disk for disk in instance["disks"] if disk.get("type") == "SCRATCH"]
        _require(not local_ssds or "discardLocalSsd" in asked, message="discardLocalSsd is required")
        instance["status"] = "STOPPING"

        def stop():
            instance["status"] = "TERMINATED"
            for disk in local_ssds if asked.get("discardLocalSsd") == "false" else ():
                disk["savedState"] = "PRESERVED"

        return self._begin("stop", instance["selfLink"], stop)

    def _instances_delete(self, asked, place, name):
        instance = self._instances_get(asked, place, name)
        _require(not instance.get("deletionProtection"), message="Resource cannot be deleted if it's protected")
        instance["status"] = "STOPPING"

        def delete():
            _require(self.instances.pop(provider_id(instance), None), 404, "RESOURCE_NOT_FOUND")

        return self._begin("delete", instance["selfLink"], delete)

    # Groups.

    def _instance_group_managers_list(self, asked, place):
        here = [group for group in self.groups.values() if group["selfLink"].startswith(f"{URL}/{place}/")]
        items, more = self._page(asked, here)
        return {"kind": "compute#instanceGroupManagerList", "items": items, **more}

    def _instance_group_managers_get(self, _, place, name):
        group = self.groups.get(name)
        return _found(group if group and group["selfLink"].startswith(f"{URL}/{place}/") else None, name)

    def _instance_group_managers_list_managed_instances(self, asked, place, name):
        group, members = self._instance_group_managers_get(asked, place, name), self.members[name]
        is_paginated = group["listManagedInstancesResults"] == "PAGINATED"
        items, more = self._page(asked, members) if is_paginated else (members[:1000], {})
        return {"managedInstances": items, **more}

    def _instance_group_managers_resize(self, asked, place, name):
        group = self._instance_group_managers_get(asked, place, name)
        _require(self._autoscaling(group) == "OFF", message="Resizing of autoscaled groups is not allowed.")
        return self._begin("resize", group["selfLink"], lambda: group.update(targetSize=int(asked["size"])))

    def _instance_group_managers_delete_instances(self, asked, place, name):
        group = self._instance_group_managers_get(asked, place, name)

        def flag():
            members = {member["instance"]: member for member in self._counted(name)}
            skipped = [url for url in asked["body"]["instances"] if url not in members]
            _require(not skipped or asked["body"].get("skipInstancesOnValidationError"), reason="INVALID_FIELD_VALUE")
            for url in members.keys() & asked["body"]["instances"]:
                members[url] |= {"currentAction": "DELETING", "version": {}}
                group["targetSize"] -= 1
            return [{"code": "RESOURCE_NOT_DELETED", "message": f"{url} was skipped."} for url in skipped]

        return self._begin("deleteInstances", group["selfLink"], flag)

    def _instance_group_managers_patch(self, asked, place, name):
        group, change = self._instance_group_managers_get(asked, place, name), asked["body"]
        _require(change.get("fingerprint", group["fingerprint"]) == group["fingerprint"], 412, "conditionNotMet")
        redistribution = change.get("updatePolicy", {}).get("instanceRedistributionType")
        _require(redistribution != "NONE" or self._autoscaling(group) != "ON", message="The group is autoscaled.")
        _require(redistribution != "PROACTIVE" or not self._is_uneven(name), message="The group is not balanced.")
        fingerprint = {"fingerprint": str(next(self._numbers))[-8:]}
        return self._begin("patch", group["selfLink"], lambda: group.update(_merged(group, change | fingerprint)))

    def _autoscalers_get(self, _, place, name):
        return _found(self.autoscalers.get(f"{URL}/{place}/autoscalers/{name}"), name)

    def _autoscalers_patch(self, asked, place):
        policy = self._autoscalers_get(asked, place, asked["autoscaler"])["autoscalingPolicy"]
        link = f"{URL}/{place}/autoscalers/{asked['autoscaler']}"
        return self._begin("patch", link, lambda: policy.update(asked["body"]["autoscalingPolicy"]))

    def _autoscaling(self, group):
        autoscaler = self.autoscalers.get(group["status"].get("autoscaler"))
        return autoscaler["autoscalingPolicy"]["mode"] if autoscaler else "OFF"

    def _counted(self, name):
        staying = (member for member in self.members[name] if member["currentAction"] != "DELETING")
        return [member for member in staying if member["targetStatus"] == "RUNNING"]

    def _by_zone(self, name):
        """The members in each of the group's zones, emptiest first."""
        group, members = self.groups[name], self._counted(name)
        zones = [entry["zone"] for entry in group.get("distributionPolicy", {"zones": [group]})["zones"]]
        spread = [(zone, [member for member in members if member["instance"].startswith(zone)]) for zone in zones]
        return sorted(spread, key=lambda entry: len(entry[1]))

    def _is_uneven(self, name):
        spread = self._by_zone(name)
        return len(spread[-1][1]) - len(spread[0][1]) > 1

    def _reconcile(self, name):
        group, members = self.groups[name], self.members[name]
        while group["updatePolicy"].get("instanceRedistributionType") == "PROACTIVE" and self._is_uneven(name):
            (victim := self._by_zone(name)[-1][1][0])["currentAction"] = "DELETING"
            self.redistributed.append(victim["instance"])
        while len(self._counted(name)) > group["targetSize"]:
            self._by_zone(name)[-1][1][0]["currentAction"] = "DELETING"
        while len(self._counted(name)) < group["targetSize"]:
            url = f"{self._by_zone(name)[0][0]}/instances/{group['baseInstanceName']}-{next(self._numbers) % 65536:04x}"
            version = {"instanceTemplate": group["instanceTemplate"]}
            members.append(
                {"instance": url, "currentAction": "CREATING", "targetStatus": "RUNNING", "version": version}
            )
        for member in list(members):
            self._act_on(group, member)

    def _act_on(self, group, member):
        zone, _, name = member["instance"].split("/")[-3:]
        key, repairs = f"gce://{PROJECT}/{zone}/{name}", group["instanceLifecyclePolicy"]["defaultActionOnFailure"]
        has_failed = self.instances.get(key, {}).get("status") in (None, "TERMINATED")
        if has_failed and (member["currentAction"], member["targetStatus"], repairs) == ("NONE", "RUNNING", "REPAIR"):
            member["currentAction"] = "RECREATING"
        action = member["currentAction"]
        is_deleted = action == "RECREATING" or (action == "DELETING" and not self._is_holding)
        if is_deleted and self.instances.pop(key, None):
            self._record("delete", member["instance"])["status"] = "DONE"
        if self._is_holding or action == "NONE":
            return
        if action == "DELETING":
            self.members[group["name"]].remove(member)
        elif zone in self.exhausted_zones:
            member["lastAttempt"] = {"errors": {"errors": [{"code": "ZONE_RESOURCE_POOL_EXHAUSTED"}]}}
        else:
            creator = {"key": "created-by", "value": group["selfLink"].replace(URL, "projects/123456789012")}
            fields = {"name": name, "status": "RUNNING", "metadata": {"items": [creator]}}
            self._create(zone, self._templates[member["version"]["instanceTemplate"]], fields)
            self._record("insert", member["instance"])["status"] = "DONE"
            member |= {"currentAction": "NONE", "lastAttempt": {}}


def _filtered(resources, condition):
    """Either `field eq "regular expression"`, or terms such as `field = "value"`, each in parentheses if several."""
    if match := re.fullmatch(r'(\w+) eq "(.*)"', condition):
        return [resource for resource in resources if re.fullmatch(match[2], resource.get(match[1], ""))]
    term = r'([-\w.]+) = "([^"]*)"'
    _require(re.fullmatch(rf"{term}|(\({term}\) ?)*", condition), message="Invalid list filter expression")
    for field, value in re.findall(term, condition):
        parent, _, key = field.rpartition(".")
        resources = [entry for entry in resources if (entry.get(parent, {}) if parent else entry).get(key) == value]
    return list(resources)


def _merged(old, change):
    both = (key for key in change if isinstance(change[key], dict) and key in old)
    return old | change | {key: _merged(old[key], change[key]) for key in both}


def _require(condition, status=400, reason="invalid", message="The request is not valid."):
    if not condition:
        raise ApiError(status, reason, message)


def _found(resource, name):
    _require(resource, 404, "notFound", f"The resource '{name}' was not found")
    return resource


def _last(url):
    return url.rpartition("/")[2]


def _json(value, status=200):
    return Response(json.dumps(value), status, content_type="application/json")
