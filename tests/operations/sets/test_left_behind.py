from dataclasses import replace

import pytest

from tests.operations.fleets import Kubernetes, Nomad
from tests.operations.sets.set_harness import SMALL, SetHarness


@pytest.mark.parametrize("fleet", [Kubernetes, Nomad])
def test_the_journal_knows_the_machines_of_a_set_that_is_no_longer_declared_or_listed(fleet):
    harness = SetHarness(fleet(SMALL))
    harness.go(harness.scale(6))
    sets = harness.runner.sets

    def left(manager):
        return [(state.policy.name, state.size) for state in manager.with_left_behind()[len(manager.names()) :]]

    assert left(sets) == []
    assert left(replace(sets, environment=replace(sets.environment, node_groups={}, policies={}))) == [("pool", 6)]
    harness.cloud.is_silent = True
    assert left(sets) == [("pool", 6)]
