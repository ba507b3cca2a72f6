"""`muster serve`."""

import dataclasses
import os
import signal
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from muster.cli.cluster_options import ClusterSource, with_cluster_options
from muster.cli.operation_options import config_option, state_option
from muster.cli.output import show

if TYPE_CHECKING:
    from muster.model.serve_event import ServeEvent
    from muster.serve.web.access_control import ListenSettings

_FILE = click.Path(path_type=Path)


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="127.0.0.1:8470 by default. Beyond loopback: a token and TLS.")
@click.option("--token-file", type=_FILE, metavar="PATH", help="Holds the token that clients give; or MUSTER_TOKEN.")
@click.option(
    "--tls-cert", "certificate", type=_FILE, metavar="PATH", help="Serve HTTPS with this certificate, in PEM."
)
@click.option("--tls-key", "key", type=_FILE, metavar="PATH", help="The certificate's key.")
@click.option("--behind-tls-proxy", "behind_proxy", is_flag=True, help="A proxy in front provides TLS.")
@click.option("--allow-host", "names", multiple=True, metavar="NAME", help="Also answer to this host name.")
@click.option("--dry-run", is_flag=True, help="Rehearse one round of the controllers, and exit.")
@click.option("--test-notifications", is_flag=True, help="Send a test message to each receiver, and exit.")
@state_option
@config_option
@with_cluster_options
def serve(
    source: ClusterSource,
    listen: str | None,
    token_file: Path | None,
    dry_run: bool,
    test_notifications: bool,
    **settings: Any,
) -> None:
    """Keep watch: a web page, metrics, and controllers.

    It runs the controllers that muster.toml turns on, and logs one line of JSON for each event, on standard error.
    With --from it is a viewer for the files.
    """
    from muster.serve.web.access_control import DEFAULT_HOST, TOKEN_VARIABLE, ListenSettings, host_and_port, read_token

    if source.now and not source.paths:
        raise click.UsageError("--now cannot go with a live cluster: the controllers act on the present.")
    if test_notifications:
        if dry_run:
            raise click.UsageError("--test-notifications sends real messages, and cannot go with --dry-run.")
        _test_notifications(source)
        return
    if dry_run:
        _rehearse(source)
        return
    host, port = (DEFAULT_HOST, None) if listen is None else host_and_port(listen)
    # Providers' programs inherit the environment.
    inherited = os.environ.pop(TOKEN_VARIABLE, None)
    token = read_token(token_file) if token_file else inherited
    _serve(source, ListenSettings(host=host, port=port, token=token, **settings))


def _rehearse(source: ClusterSource) -> None:
    from muster.cli.run_operation import open_runner
    from muster.serve.controllers.dry_run import rehearse_round

    with open_runner(source, dry_run=True) as runner:
        rehearse_round(runner, source.app_context().settings.serve, _log)


def _test_notifications(source: ClusterSource) -> None:
    from muster.model.diagnosis import ExitCode
    from muster.model.errors import InputError
    from muster.serve.notifications.messages import trial_message
    from muster.serve.notifications.receivers import DeliveryError, receivers_of

    if not (receivers := receivers_of(source.app_context())):
        raise InputError("There is no receiver. Add a table [notify.NAME] to muster.toml.")
    exit_code = ExitCode.FINE
    for receiver in receivers:
        try:
            receiver.send(trial_message(receiver.cluster))
            show(f"notify.{receiver.name}: sent.")
        except DeliveryError as error:
            show(f"notify.{receiver.name}: not delivered, since {error}.")
            exit_code = ExitCode.FAULT
    raise click.exceptions.Exit(exit_code)


def _serve(source: ClusterSource, access: "ListenSettings") -> None:
    from msgspec import structs

    from muster.model.serve_event import ServeEvent
    from muster.serve.service import ServeProcess
    from muster.serve.snapshot_cache import SnapshotCache
    from muster.serve.web.access_control import is_loopback
    from muster.serve.web.http_server import application, listening

    app_context = dataclasses.replace(source.app_context(), source=_from_any_folder(source).options)
    if not (source.paths or is_loopback(access.host)):
        # Commands will be copied to other hosts, which do not have this one's files.
        portable = structs.replace(app_context.source, kubeconfig=None, state=None, config=None)
        app_context = dataclasses.replace(app_context, source=portable)
    cache = SnapshotCache(app_context)
    service = ServeProcess(cache, _log)
    with listening(application(cache, access, _log), access, _log) as url:
        if source.paths:
            cache.publish(source.read(), cache.clock())
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: service.stop())
        _log(ServeEvent("listening", "serve", url))
        service.run()


def _from_any_folder(source: ClusterSource) -> ClusterSource:
    """A page's commands are pasted into another terminal."""
    return source._replace(
        paths=tuple(path if path == "-" else os.path.abspath(path) for path in source.paths),
        var_file=tuple(map(os.path.abspath, source.var_file)),
        kubeconfig=source.kubeconfig and os.path.abspath(source.kubeconfig),
        state=source.state and source.state.absolute(),
        config=source.config and source.config.absolute(),
    )


def _log(event: "ServeEvent") -> None:
    from muster.report.as_json import event_line

    if line := event_line(event, datetime.now(UTC)):
        show(line, aside=True)
