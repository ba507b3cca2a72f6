"""Apprise's own plugins, against receivers on loopback."""

import logging
import re
import sys

import pytest

from muster.config.schema import ReceiverSettings
from muster.model.errors import InputError
from muster.serve.notifications.messages import Message, MessageType, findings_message, inert
from muster.serve.notifications.news import FindingNews, Topics
from muster.serve.notifications.receivers import DeliveryError, Receiver
from tests.command import muster
from tests.labs.receivers import SECRET, mail_server, webhook
from tests.labs.toml import write_toml
from tests.serve.history.readings import Timeline, finding

MARKUP = "<!channel> <@U1> <at>ann</at> @here [pay](https://example.invalid/x) www.example.invalid *b* _i_ `c` \x1b[2J"


def receiver(url):
    return Receiver("team", ReceiverSettings(url=url), url, "prod")


def marked_up():
    topics = Topics(Timeline().read(0, finding(subject=f"node/{MARKUP}", summary=MARKUP)).history)
    return findings_message("prod", FindingNews(tuple(topics.present.values()), (), "incident", ()))


def assert_is_only_text(text):
    assert "channel" in text
    assert not re.search(r"[<>@*`\x1b]|://|www\.|\]\(|\b_", text)


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


def test_ordinary_names_are_left_as_they_are():
    assert inert(text := "node/ip-10-0-0-1.ec2.internal, job/default/my_job: 3 of 5 (60%).") == text


def test_a_webhook_gets_only_text(hook):
    receiver(hook.url).send(marked_up())
    (message,) = hook.received
    assert message["type"] == "warning"
    assert_is_only_text(message["title"] + message["message"])


def test_slack_gets_only_text(hook, monkeypatch):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", hook.address)
    receiver("slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ").send(marked_up())
    (message,) = hook.received
    assert message["mrkdwn"] is False
    assert_is_only_text(message["attachments"][0]["title"] + message["attachments"][0]["text"])


def test_teams_gets_only_text():
    """Its plugin posts only over TLS, so this is the card that it would post."""
    message = marked_up()
    card = receiver("workflows://127.0.0.1:1/workflow/signature")._service.gen_payload(message.body, message.title)
    content = card["attachments"][0]["content"]
    assert "entities" not in content["msteams"]
    assert_is_only_text("".join(block["text"] for block in content["body"]))


def test_mail_is_plain_text():
    with mail_server() as server:
        url = f"mailto://127.0.0.1:{server.port}?smtp=127.0.0.1&from=muster@example.invalid&to=ops@example.invalid"
        receiver(url).send(marked_up())
    (mail,) = server.received
    assert mail.get_content_type() == "text/plain"
    assert_is_only_text(mail["subject"] + mail.get_content())


def test_pagerduty_resolves_what_it_triggered_and_is_not_paged_for_other_news(hook, monkeypatch):
    from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

    monkeypatch.setitem(PAGERDUTY_API_LOOKUP, "us", hook.address)
    pager = receiver("pagerduty://integrationkey@apikey")
    pager.send(Message("down", "a", MessageType.FAILURE, opens=("first",)))
    pager.send(Message("began", "a drain", MessageType.INFO))
    pager.send(Message("both", "b", MessageType.WARNING, opens=("second",), resolves=("first",)))
    assert [event["event_action"] for event in hook.received] == ["trigger", "trigger", "resolve"]
    first, second, resolved = (event["dedup_key"] for event in hook.received)
    assert first == resolved != second


def test_a_failure_names_no_part_of_the_url_nor_does_apprises_log(hook, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    hook.status = 403
    with pytest.raises(DeliveryError, match=r"^it answered with status 403$"):
        receiver(hook.url).send(marked_up())
    assert not [record for record in caplog.records if record.name.startswith("apprise")]


def test_without_apprise_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(InputError, match="need Apprise"):
        receiver("json://127.0.0.1:1")


def send_test(folder, **receivers):
    write_toml(folder / "muster.toml", {"version": 1, "notify": receivers})
    return muster("serve", "--test-notifications", "--config", folder / "muster.toml")


def test_a_test_message_goes_to_each_receiver_and_a_failure_is_exit_1(hook, tmp_path):
    (tmp_path / "url").write_text(f"{hook.url}\n")
    with webhook() as broken:
        broken.status = 500
        ran = send_test(tmp_path, old={"url": broken.url}, team={"url_file": "url", "cluster": "prod"})
    assert ran.stdout == "notify.old: not delivered, since it answered with status 500.\nnotify.team: sent.\n"
    assert (ran.exit_code, [message["title"] for message in hook.received]) == (1, ["prod: a test message"])


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"url": f"nonsense://{SECRET}"}, "not one that Apprise can use"),
        ({"url": f"slack://{SECRET}"}, "not one that Apprise can use"),
        ({"url_env": f"json://127.0.0.1:1/{SECRET}"}, "is not set"),
        ({"url_file": f"json://127.0.0.1:1/{SECRET}"}, "No such file"),
        ({"url": SECRET, "url_env": "HOOK"}, "exactly one of"),
        ({"url": [SECRET]}, "must be text"),
    ],
)
def test_a_mistake_is_a_clear_error_that_does_not_repeat_the_url(settings, error, tmp_path):
    ran = send_test(tmp_path, team=settings)
    assert (ran.exit_code, error in ran.stderr, "notify.team" in ran.stderr) == (2, True, True)
    assert SECRET not in ran.stdout + ran.stderr
