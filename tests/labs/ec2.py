"""A moto server on the loopback address, with launch templates, groups, and faults to order."""

import contextlib
import io
import logging
import threading
from urllib.parse import parse_qsl

import boto3
import pytest
from moto.core.base_backend import BackendDict
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from muster.providers.ec2.settings import Ec2Settings

REGION = "us-east-1"
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}


def result(action, content):
    """A reply of Auto Scaling."""
    return Response(f"<{action}Response><{action}Result>{content}</{action}Result></{action}Response>")


def error(code, status=400, message="As ordered."):
    """A fault. EC2 and Auto Scaling wrap their errors differently, and this suits both."""
    said = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return lambda asked, forward: Response(f"<Response><Errors>{said}</Errors>{said}</Response>", status)


def lost_reply(asked, forward):
    """A fault: the call takes effect, and its reply is cut short."""
    forward()
    return Response(iter([b"<"]), headers={"Content-Length": "100", "Connection": "close"})


def edited(change):
    """A fault: `change` rewrites the text of moto's reply."""
    return lambda asked, forward: Response(change(forward().get_data(as_text=True)))


class Ec2Lab:
    """A context. It puts ENVIRONMENT into this process's own; a `muster` started with another needs it too.

    moto keeps its state in this process, so run one lab at a time. `calls` holds the parameters of every call.
    """

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        for name, value in ENVIRONMENT.items():
            self._patch.setenv(name, value)
        self._patch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._one_at_a_time = DomainDispatcherApplication(create_backend_app), threading.Lock()
        self._server = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.settings = Ec2Settings(REGION, endpoint_url=f"http://127.0.0.1:{self._server.server_port}")
        session = boto3.Session(region_name=REGION)
        self.ec2 = session.client("ec2", endpoint_url=self.settings.endpoint_url)
        self.autoscaling = session.client("autoscaling", endpoint_url=self.settings.endpoint_url)
        self.reset()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._patch.undo()

    def reset(self):
        BackendDict.reset()
        self.calls = []
        self._launches = {}
        # moto has no instance refreshes.
        self._faults = {"DescribeInstanceRefreshes": lambda asked, _: result(asked["Action"], "<InstanceRefreshes/>")}
        self.subnets = sorted(it["SubnetId"] for it in self.ec2.describe_subnets()["Subnets"])[:3]

    def _answer(self, request):
        body = request.get_data()
        asked = dict(parse_qsl(body.decode()))
        self.calls.append(asked)

        def forward():
            with self._one_at_a_time:
                again = {**request.environ, "wsgi.input": io.BytesIO(body)}
                # EC2 answers a repeated client token as it did the first time. moto would launch again.
                token = asked["ClientToken"] if asked["Action"] == "RunInstances" else None
                reply = self._launches.get(token) or Response.from_app(self._moto, again, buffered=True)
                if token and reply.status_code == 200:
                    self._launches[token] = reply
                return reply

        fault = self._faults.get(asked["Action"]) or self._faults.get("*")
        return fault(asked, forward) if fault else forward()

    @contextlib.contextmanager
    def fault(self, action, answer):
        """`answer(parameters, forward)` replies to the action, or to all for "*". `forward()` asks moto."""
        before = self._faults
        self._faults = {**before, action: answer}
        try:
            yield
        finally:
            self._faults = before

    def asked(self, action):
        return [call for call in self.calls if call["Action"] == action]

    def launch_template(self, name="web"):
        data = {"ImageId": "ami-12345678", "InstanceType": "m5.large"}
        made = self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
        return made["LaunchTemplate"]["LaunchTemplateId"]

    def new_version(self, name="web", default=True):
        """moto's groups launch the default version, whichever they name."""
        data = {"ImageId": "ami-87654321", "InstanceType": "m5.large"}
        made = self.ec2.create_launch_template_version(LaunchTemplateName=name, LaunchTemplateData=data)
        if default:
            number = made["LaunchTemplateVersion"]["VersionNumber"]
            self.ec2.modify_launch_template(LaunchTemplateName=name, DefaultVersion=str(number))

    def group(self, name="web", size=2, least=0, most=10, **source):
        """Without a `source`, it uses the launch template of the same name."""
        self.autoscaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            MinSize=least,
            MaxSize=most,
            DesiredCapacity=size,
            VPCZoneIdentifier=",".join(self.subnets),
            **(source or {"LaunchTemplate": {"LaunchTemplateName": name, "Version": "$Default"}}),
        )

    def toml(self, name="web", size=2, group=False):
        """A muster.toml with one set, on the launch template or the group of that name."""
        template = f'group = "{name}"' if group else f'launch_template = "{name}"\nsubnets = {self.subnets}'
        return (
            f'version = 1\n[providers.aws]\nkind = "ec2"\nregion = "{REGION}"\n'
            f'endpoint_url = "{self.settings.endpoint_url}"\n'
            f'[sets.{name}]\nprovider = "aws"\nsize = {size}\n[sets.{name}.template]\n{template}\n'
        )
