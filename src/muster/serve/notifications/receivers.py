"""Sends a message to one receiver, through Apprise.

A receiver's URL is a secret. Apprise puts parts of it in its log and in its errors, so its log goes nowhere, and of a
failure only the HTTP status is passed on.
"""

import logging
import os
import re
import warnings
from typing import Any

from muster.app.wiring import Context
from muster.config.schema import ReceiverSettings
from muster.model.errors import InputError, MusterError
from muster.providers.optional_dependencies import install_command
from muster.serve.history.recorder import short_digest
from muster.serve.notifications.messages import Message

_MAX_URL_BYTES = 1 << 16
_REPLY_SECONDS = 30.0
"""Apprise waits for 4. A receiver that is only slow would then get the message again."""
_STATUS = re.compile(r"\berror=([1-5][0-9][0-9])\b")


class DeliveryError(MusterError):
    """A receiver did not confirm a message."""


class Receiver:
    """Raises `InputError` if its URL cannot be used. One thread at a time may send."""

    def __init__(self, name: str, settings: ReceiverSettings, url: str, cluster: str) -> None:
        apprise = _import_apprise()
        self.name, self.settings, self.cluster = name, settings, settings.cluster or cluster
        # With a time limit of its own, Apprise would send from threads that an exiting process waits for.
        asset = apprise.AppriseAsset(
            app_id="muster",
            app_desc="muster",
            app_url="",
            image_url_mask="",
            image_url_logo="",
            async_mode=False,
            service_timeout=0,
            interpret_emojis=False,
        )
        try:
            self._service: Any = apprise.Apprise.instantiate(url, asset=asset) if len(url.split()) == 1 else None
        except Exception:
            self._service = None
        if self._service is None or not self._service.enabled:
            raise InputError(
                f"The URL of notify.{name} is not one that Apprise can use. "
                "Give one URL, such as slack://A/B/C, or jsons://HOST/PATH for a plain webhook."
            )
        if "rto=" not in url:
            self._service.socket_read_timeout = _REPLY_SECONDS
        self._apprise = apprise.Apprise(self._service, asset=asset)

    def send(self, message: Message) -> None:
        if type(self._service).__name__ != "NotifyPagerDuty":
            self._notify(message)
            return
        # Left to itself Apprise triggers a new incident with every message, good news included.
        for action, incidents in (("trigger", message.opens), ("resolve", message.resolves)):
            for incident in incidents:
                self._service.action, self._service.dedup = action, f"muster-{short_digest(incident)}"
                self._notify(message)

    def _notify(self, message: Message) -> None:
        try:
            result = self._apprise.notify(message.body, message.title, str(message.type), body_format="text")
        except Exception as error:
            raise DeliveryError(f"Apprise failed with {type(error).__name__}") from None
        if not result:
            status = _STATUS.search(" ".join(str(entry.message) for entry in result.logs()))
            raise DeliveryError(f"it answered with status {status[1]}" if status else "it is unreachable, or refuses")


def receivers_of(context: Context) -> list[Receiver]:
    declared, cluster = context.settings.notify, context.connection.context or context.connection.region or "muster"
    receivers = [Receiver(name, settings, _url(name, settings), cluster) for name, settings in declared.items()]
    # Providers' programs inherit the environment.
    for settings in declared.values():
        os.environ.pop(settings.url_env or "", None)
    return receivers


def _url(name: str, settings: ReceiverSettings) -> str:
    """No error repeats a setting, since the URL itself may have been put there by mistake."""
    if settings.url_file:
        try:
            with settings.url_file.open("rb") as file:
                return file.read(_MAX_URL_BYTES).decode("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise InputError(f"Cannot read the file that notify.{name}.url_file names: {error.strerror}.") from None
    if url := settings.url or os.environ.get(settings.url_env or ""):
        return url.strip()
    raise InputError(f"The environment variable that notify.{name}.url_env names is not set.")


def _import_apprise() -> Any:
    logger = logging.getLogger("apprise")
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    # It names the host of a receiver with `verify=no`.
    warnings.filterwarnings("ignore", message="Unverified HTTPS request")
    try:
        import apprise
    except ImportError:
        raise InputError(f"Notifications need Apprise. Run: {install_command('notify')}") from None
    return apprise
