"""A store made of Nomad's variables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from muster.model.engine import Connection
from muster.model.errors import ClusterError, JournalError
from muster.model.store import LONGEST_WAIT, Stored
from muster.nomad.live.client import Client
from muster.nomad.live.ledger import Variable
from muster.nomad.live.share import FOR_A_STORE
from muster.transport.failures import RefusedError

_ROOT = "muster-store/"
"""Apart from the marks under `muster/`, all of which every operation reads."""
_ADVICE: Mapping[int, str] = {
    HTTPStatus.FORBIDDEN: f'The token needs the variables "{_ROOT}*", which deploy/nomad/operate.hcl gives.',
    HTTPStatus.NOT_FOUND: 'Nomad has variables from 1.4 on. Before that, set journal = "file".',
}


class VariableStore:
    def __init__(self, connection: Connection) -> None:
        quick = replace(connection, timeout=min(connection.timeout, LONGEST_WAIT))
        self._client = Client(quick, connections=FOR_A_STORE)

    def get(self, key: str) -> Stored | None:
        with _explained("read"):
            found = self._client.find(Variable, f"/v1/var/{_ROOT}{key}")
        return Stored(found.text, str(found.modify_index)) if found else None

    def versions(self, folder: str) -> Mapping[str, str]:
        with _explained("read"):
            found = self._client.every(Variable, "/v1/vars", prefix=f"{_ROOT}{folder}/")
        if not found:
            # A list leaves out in silence what the token may not see. A read is refused aloud.
            self.get(f"{folder}/any")
        return {it.path.removeprefix(_ROOT): str(it.modify_index) for it in found}

    def put(self, key: str, value: str, version: str | None) -> str | None:
        with _explained("write"):
            reply = self._send("PUT", key, version, msgspec.json.encode({"Items": {"value": value}}))
            return None if reply is None else str(msgspec.json.decode(reply, type=Variable).modify_index)

    def delete(self, key: str, version: str) -> bool:
        with _explained("write"):
            return self._send("DELETE", key, version) is not None or self.get(key) is None

    def close(self) -> None:
        self._client.http.close()

    def _send(self, method: str, key: str, version: str | None, body: bytes | None = None) -> bytes | None:
        query = self._client.in_region({"cas": version or "0"})
        try:
            return self._client.http.send(method, f"/v1/var/{_ROOT}{key}", query, body).body
        except RefusedError as refusal:
            if refusal.status == HTTPStatus.CONFLICT:
                return None
            raise


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    try:
        yield
    except (ClusterError, msgspec.DecodeError) as error:
        advice = _ADVICE.get(error.status, "") if isinstance(error, RefusedError) else ""
        cause = str(error).rstrip(".")
        raise JournalError(f"Cannot {verb} the journal in Nomad's variables: {cause}. {advice}".rstrip()) from None
