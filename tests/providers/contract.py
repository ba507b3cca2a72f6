"""What every provider must do. A provider's tests inherit these classes, and give the fixture `harness`.

A harness is an empty platform of one test's own:

    provider()                          a new Provider
    node_group(name, cluster, edition)  a new NodeGroup. Editions 1 and 2 are different templates
    mark(instance)                      marks it for deletion, as an operator would
    unreachable()                       a context in which the platform gives no answer

`Protection` needs protect(instance). `Faults` and `Lag`, which suit a cloud's own groups too, need:

    calls             the functions through which the provider reaches the platform, as (owner, name)
    lose_reply(call)  makes one of those calls, and loses its reply
    throttle(call)    refuses one as too many
    restart()         forgets whatever the provider keeps in memory
    machine_count()   how many machines the platform holds anything for, without asking the provider
    lagging()         for `Lag`, a context in which the platform does not find the machines made within it
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

import pytest

from muster.model.errors import ProviderError, StepFailedError
from muster.model.provider import LaunchRequest, PowerState
from tests.labs.processes import wait_for

CLUSTER = "cluster-a"
FIRST, SECOND = LaunchRequest("token-1", "web-1"), LaunchRequest("token-2", "web-2")
FOREIGN = ("", "web-1", "gce://project/zone/web-1", "process://elsewhere/srv/0123456789abcdef")
EACH_FAULT = pytest.mark.parametrize("fault", ["kill", "lost reply", "throttling"])


def web(harness, edition=1):
    return harness.node_group("web", CLUSTER, edition)


def living(node_group):
    return [
        member
        for member in node_group.group_state().members
        if member.power not in (PowerState.TERMINATING, PowerState.TERMINATED)
    ]


def launched(node_group, order=FIRST):
    """The provider ID, once the machine runs."""
    node_group.launch([order], None)
    running = (PowerState.RUNNING, order.token)
    return wait_for(
        lambda: next((member.id for member in living(node_group) if (member.power, member.token) == running), None),
        "a launch",
    )


def power(harness, instance):
    found = harness.provider().find(instance)
    return found.power if found else PowerState.TERMINATED


def reaches(harness, instance, wanted):
    return wait_for(lambda: power(harness, instance) is wanted, f"{instance} to be {wanted}")


class Contract:
    def test_a_launched_machine_is_owned_and_found(self, harness):
        instance = launched(web(harness))
        found = harness.provider().find(instance)
        assert harness.provider().owns(instance)
        assert (found.id, found.power, found.protection) == (instance, PowerState.RUNNING, None)

    def test_a_machine_can_be_stopped_twice_and_stays_listed(self, harness):
        instance = launched(web(harness))
        for _ in range(2):
            harness.provider().stop(instance)
            reaches(harness, instance, PowerState.STOPPED)
        web(harness).launch([FIRST], None)
        assert [(member.id, member.power) for member in living(web(harness))] == [(instance, PowerState.STOPPED)]

    def test_a_machine_can_be_destroyed_twice_and_no_other_goes(self, harness):
        instance, other = launched(web(harness)), launched(web(harness), SECOND)
        for _ in range(2):
            harness.provider().destroy(instance)
            reaches(harness, instance, PowerState.TERMINATED)
        assert [(member.id, member.power) for member in living(web(harness))] == [(other, PowerState.RUNNING)]

    def test_a_token_makes_one_machine_in_whatever_company_it_is_repeated(self, harness):
        for orders in ([FIRST], [FIRST], [SECOND, FIRST], []):
            web(harness).launch(orders, None)
        assert sorted(member.token for member in living(web(harness))) == [FIRST.token, SECOND.token]

    def test_a_launch_repeated_after_the_template_changed_makes_no_second_machine(self, harness):
        instance = launched(web(harness))
        web(harness, edition=2).launch([FIRST], None)
        assert [(member.id, member.is_outdated) for member in living(web(harness, edition=2))] == [(instance, True)]

    def test_a_token_does_not_bring_back_a_destroyed_machine(self, harness):
        instance = launched(web(harness))
        harness.provider().destroy(instance)
        reaches(harness, instance, PowerState.TERMINATED)
        web(harness).launch([FIRST], None)
        assert living(web(harness)) == []

    def test_a_listing_holds_only_the_machines_of_this_set_in_this_cluster(self, harness):
        assert web(harness).group_state().members == ()
        launched(harness.node_group("web-b", CLUSTER, 1), LaunchRequest("token-3", "web-b-1"))
        launched(harness.node_group("web", f"{CLUSTER}b", 1), LaunchRequest("token-4", "web-4"))
        instance = launched(web(harness))
        [member] = web(harness).group_state().members
        assert (member.id, member.name, member.token) == (instance, FIRST.name, FIRST.token)
        assert abs(datetime.now(UTC) - member.launched_at) < timedelta(hours=1)
        assert (member.is_outdated, member.is_marked, member.failure) == (False, False, None)

    def test_only_machines_of_another_template_are_outdated(self, harness):
        old, new = launched(web(harness)), launched(web(harness, edition=2), SECOND)
        assert {member.id: member.is_outdated for member in living(web(harness, edition=2))} == {old: True, new: False}

    def test_a_listing_shows_the_mark_for_deletion(self, harness):
        marked, other = launched(web(harness)), launched(web(harness), SECOND)
        harness.mark(marked)
        assert {member.id: member.is_marked for member in living(web(harness))} == {marked: True, other: False}

    def test_no_answer_is_an_error_and_never_an_absence(self, harness):
        instance = launched(web(harness))
        provider, node_group = harness.provider(), web(harness)
        with harness.unreachable():
            for call in (provider.find, provider.stop, provider.destroy):
                with pytest.raises(ProviderError):
                    call(instance)
            with pytest.raises(ProviderError):
                node_group.group_state()
            with pytest.raises(ProviderError):
                node_group.launch([SECOND], None)
        assert [(member.id, member.power) for member in living(web(harness))] == [(instance, PowerState.RUNNING)]

    def test_a_foreign_id_is_not_owned_and_never_reported_gone(self, harness):
        provider = harness.provider()
        for instance in FOREIGN:
            assert not provider.owns(instance)
            for call in (provider.find, provider.stop, provider.destroy):
                with pytest.raises(ProviderError):
                    call(instance)


class Protection:
    def test_a_protected_machine_says_so_and_is_not_destroyed(self, harness):
        instance = launched(web(harness))
        harness.protect(instance)
        assert harness.provider().find(instance).protection
        with pytest.raises(StepFailedError):
            harness.provider().destroy(instance)
        assert power(harness, instance) is PowerState.RUNNING


class Killed(BaseException):
    """No handler of the provider's catches it, so nothing more reaches the platform."""


def kill(call):
    call()
    raise Killed


def interrupted(harness, fault, number, action):
    """Runs the action with a fault in one of its calls. False if it made fewer calls than that number."""
    inject = {"kill": kill, "lost reply": harness.lose_reply, "throttling": harness.throttle}[fault]
    calls = count(1)

    def counted(function):
        def call(*arguments, **keywords):
            bound = partial(function, *arguments, **keywords)
            return inject(bound) if next(calls) == number else bound()

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in harness.calls:
            patch.setattr(owner, name, counted(getattr(owner, name)))
        # Any other error would tell the operation that the platform had refused, and that nothing was done.
        try:
            with suppress(ProviderError):
                action()
        except Killed:
            harness.restart()
    return next(calls) > number


def one_more(harness, number):
    """A launch that can be repeated, in a set that is empty now."""
    order = LaunchRequest(f"token-{number}", f"web-{number}")
    desired = web(harness).group_state().desired
    return lambda: web(harness).launch([order], desired)


def only_machine(harness):
    [member] = wait_for(lambda: living(web(harness)), "a launch")
    reaches(harness, member.id, PowerState.RUNNING)
    assert harness.machine_count() == 1
    assert web(harness).group_state().desired in (None, 1)
    return member.id


def destroy_last(harness, instance):
    harness.provider().destroy(instance)
    reaches(harness, instance, PowerState.TERMINATED)
    assert (living(web(harness)), harness.machine_count()) == ([], 0)
    assert web(harness).group_state().desired in (None, 0)


class Faults:
    """Each call of a write is hit in turn, and the write is then repeated, as an operation repeats it."""

    @EACH_FAULT
    def test_an_interrupted_launch_makes_exactly_one_machine(self, harness, fault):
        for number in count(1):
            launch = one_more(harness, number)
            was_hit = interrupted(harness, fault, number, launch)
            launch()
            destroy_last(harness, only_machine(harness))
            if not was_hit:
                break
        assert number > 1

    @EACH_FAULT
    def test_an_interrupted_destroy_leaves_nothing_behind(self, harness, fault):
        for number in count(1):
            one_more(harness, number)()
            instance = only_machine(harness)
            was_hit = interrupted(harness, fault, number, partial(harness.provider().destroy, instance))
            # What is no longer listed is never destroyed again.
            listed = {member.id: member.power for member in web(harness).group_state().members}
            assert (
                listed.get(instance, PowerState.TERMINATED) is not PowerState.TERMINATED or not harness.machine_count()
            )
            destroy_last(harness, instance)
            if not was_hit:
                break
        assert number > 1


class Lag:
    @pytest.mark.parametrize("restarts", [False, True])
    def test_a_machine_that_is_not_found_just_after_its_launch_is_not_launched_again(self, harness, restarts):
        launch = one_more(harness, 1)
        with harness.lagging():
            launch()
            assert not [member for member in living(web(harness)) if member.power is PowerState.RUNNING]
            if restarts:
                harness.restart()
            launch()
        destroy_last(harness, only_machine(harness))
