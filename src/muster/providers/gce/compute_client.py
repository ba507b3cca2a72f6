"""Calls Compute Engine through Google's library, and tells a refusal from a missing answer.

A write is answered twice. The reply only accepts it, and names an operation. That operation is DONE some time later,
with or without an error. Either answer can be a refusal, and the two spell their reasons differently (`quotaExceeded`,
`QUOTA_EXCEEDED`), so both become one `RejectedError`. The status alone decides little: 403 stands for a missing
permission, a quota and a rate limit alike, and a zone without capacity gives 503.
"""

import random
import threading
from collections.abc import Iterator
from importlib import import_module
from time import sleep
from typing import Any, TypeVar
from uuid import uuid4

import msgspec

from muster.model.errors import (
    InputError,
    MusterError,
    ProviderError,
    StepFailedError,
    StepForbiddenError,
    StepRefusedError,
)
from muster.providers.gce.responses import Notice, Operation, Page, last_part
from muster.providers.gce.settings import GceSettings
from muster.providers.optional_dependencies import install_command

_T = TypeVar("_T")
_P = TypeVar("_P", bound=Page)

_SCOPES = ("https://www.googleapis.com/auth/compute",)
_TIMEOUT_SECONDS = 30
_PAUSES = (0.5, 1, 2, 4)
_POLLS = (0.25, 0.5, 1, 2)
_PATIENT_POLLS = (*_POLLS, *[4] * 10)
_THROTTLED = ("ratelimitexceeded", "userratelimitexceeded", "resourceoperationrateexceeded")
_BUSY = ("resourcenotready", "conditionnotmet")


class _Reason(msgspec.Struct):
    reason: str = ""


class _Error(msgspec.Struct):
    message: str = ""
    errors: tuple[_Reason, ...] = ()


class _ErrorReply(msgspec.Struct):
    error: _Error


class RejectedError(Exception):
    def __init__(self, notice: Notice, status: int) -> None:
        super().__init__(f"{str(notice) or status}.")
        self.reason, self.status = notice.code.replace("_", "").lower(), status

    @property
    def is_throttled(self) -> bool:
        return self.status == 429 or self.reason in _THROTTLED

    @property
    def is_not_found(self) -> bool:
        """A proxy's 404 has no reason."""
        return self.reason in ("notfound", "resourcenotfound")

    @property
    def is_name_taken(self) -> bool:
        return self.reason in ("alreadyexists", "resourcealreadyexists")

    @property
    def meaning(self) -> tuple[type[MusterError], str]:
        """What it is to a write, and what to try."""
        if self.status == 401:
            return ProviderError, " Renew the credentials."
        if self.is_throttled or not self.reason:
            return ProviderError, ""
        if self.reason in _BUSY:
            return StepRefusedError, ""
        if self.reason.startswith("zoneresourcepoolexhausted"):
            return StepFailedError, " Try later, or with another machine type or zone."
        if self.reason == "quotaexceeded":
            return StepFailedError, " Ask Google for a higher quota."
        if self.status == 403:
            return StepForbiddenError, " Compare the permissions with those in deploy/gce."
        return StepFailedError if self.status < 500 else ProviderError, ""


class ComputeClient:
    """A method is named by the library's client and function, such as `Instances.get`."""

    def __init__(self, settings: GceSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._credentials: object = None
        self._clients: dict[str, Any] = {}

    def read(self, method: str, shape: type[_T], **request: object) -> _T:
        try:
            return self._call(method, shape, request)
        except RejectedError as error:
            raise ProviderError(self._failure(method, error)) from None

    def find(self, method: str, shape: type[_T], **request: object) -> _T | None:
        try:
            return self._call(method, shape, request)
        except RejectedError as error:
            if error.is_not_found:
                return None
            raise ProviderError(self._failure(method, error)) from None

    def pages(self, method: str, shape: type[_P], **request: object) -> Iterator[_P]:
        """A page may be empty and still not be the last."""
        tokens = set()
        while True:
            yield (page := self.read(method, shape, **request))
            if not page.next_page_token:
                return
            if page.next_page_token in tokens:
                raise ProviderError(f"{self._named(method)} gave the same page twice.")
            tokens.add(page.next_page_token)
            request["page_token"] = page.next_page_token

    def begin(self, method: str, **request: object) -> Operation:
        """Raises `RejectedError`, as `follow` does."""
        return self._call(f"{method}_unary", Operation, {"request_id": str(uuid4()), **request})

    def follow(self, operation: Operation, *, to_the_end: bool) -> Operation:
        """Without `to_the_end`, one that goes on for some seconds counts as accepted."""
        for pause in _PATIENT_POLLS if to_the_end else _POLLS:
            if operation.is_done:
                break
            sleep(pause)
            if zone := last_part(operation.zone):
                operation = self.read("ZoneOperations.get", Operation, zone=zone, operation=operation.name)
            else:
                region = self._settings.region
                operation = self.read("RegionOperations.get", Operation, region=region, operation=operation.name)
        if operation.error and operation.is_done:
            raise RejectedError(next(iter(operation.error.errors), Notice()), operation.http_error_status_code)
        if to_the_end and not operation.is_done:
            raise ProviderError(f"Compute Engine has not yet finished its {operation.operation_type} {operation.name}.")
        return operation

    def write(self, method: str, *, to_the_end: bool = True, may_be_gone: bool = False, **request: object) -> str:
        """Returns the operation's warnings."""
        try:
            return "; ".join(map(str, self.follow(self.begin(method, **request), to_the_end=to_the_end).warnings))
        except RejectedError as error:
            if may_be_gone and error.is_not_found:
                return ""
            raise self.write_error(method, error) from None

    def write_error(self, method: str, error: RejectedError) -> MusterError:
        return error.meaning[0](self._failure(method, error))

    def _failure(self, method: str, error: RejectedError) -> str:
        return f"{self._named(method)} failed: {error}{error.meaning[1]}"

    def _named(self, method: str) -> str:
        return f"{method.removesuffix('_unary')} in {self._settings.project}"

    def _call(self, method: str, shape: type[_T], request: dict[str, object]) -> _T:
        """Only a throttled call is sent again, since it is known to have done nothing."""
        pauses = iter(_PAUSES)
        while True:
            try:
                return msgspec.convert(self._send(method, request), shape)
            except msgspec.ValidationError as error:
                raise ProviderError(f"{self._named(method)} gave an answer that cannot be read: {error}.") from None
            except RejectedError as error:
                if not error.is_throttled or (pause := next(pauses, None)) is None:
                    raise
            sleep(random.uniform(pause / 2, pause))

    def _send(self, method: str, request: dict[str, object]) -> object:
        service, _, function = method.partition(".")
        call = getattr(self._client(service), function)
        api, auth = _library("api_core.exceptions"), _library("auth.exceptions")
        json_format = _library("protobuf.json_format")
        try:
            # Left to itself, the library retries for ten minutes.
            reply = call({"project": self._settings.project, **request}, retry=None, timeout=_TIMEOUT_SECONDS)
        except api.GoogleAPICallError as error:
            raise self._rejection(error.response.status_code, error.response.content) from None
        except (auth.GoogleAuthError, OSError, json_format.Error, ValueError, AttributeError) as error:
            # The last is for an error reply of another shape. Their texts can hold a token or the whole reply.
            advice = self._drop_credentials() if isinstance(error, auth.GoogleAuthError) else ""
            raise ProviderError(
                f"{self._named(method)} got no usable answer ({type(error).__name__}).{advice}"
            ) from None
        message = next(reply.pages) if hasattr(reply, "pages") else reply
        return json_format.MessageToDict(type(message).pb(message))

    def _rejection(self, status: int, body: bytes) -> RejectedError:
        if status == 401:
            self._drop_credentials()
            return RejectedError(Notice(), status)
        try:
            error = msgspec.json.decode(body, type=_ErrorReply).error
        except ValueError:
            return RejectedError(Notice(), status)
        return RejectedError(Notice(error.errors[0].reason if error.errors else "", error.message), status)

    def _drop_credentials(self) -> str:
        """Their file is read once, and other programs renew it."""
        with self._lock:
            self._credentials, self._clients = None, {}
        return " Renew the credentials."

    def _client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                kind, url = getattr(_library("cloud.compute_v1"), f"{service}Client"), self._settings.endpoint_url
                self._credentials = self._credentials or self._find_credentials()
                options = {"api_endpoint": url.rstrip("/")} if url else None
                self._clients[service] = kind(credentials=self._credentials, client_options=options)
            return self._clients[service]

    def _find_credentials(self) -> object:
        if self._settings.anonymous:
            return _library("auth.credentials").AnonymousCredentials()
        try:
            return _library("auth").default(scopes=_SCOPES)[0]
        except _library("auth.exceptions").GoogleAuthError:
            raise ProviderError(
                "The gce provider found no usable Google credentials. Set GOOGLE_APPLICATION_CREDENTIALS, "
                "or run: gcloud auth application-default login"
            ) from None


def _library(module: str) -> Any:
    """It takes seconds to import, so only the first call does."""
    try:
        return import_module(f"google.{module}")
    except ImportError:
        raise InputError(f"The gce provider needs google-cloud-compute. Run: {install_command('gce')}") from None
