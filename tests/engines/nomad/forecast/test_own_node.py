"""Which allocations start again once their own node is eligible."""

from collections import Counter
from random import Random

import pytest

from muster.engines.nomad.forecast.own_node import Endings
from muster.model.forecast import Shortfall, TemporaryShortfall
from tests.engines.nomad.builders import node
from tests.engines.nomad.forecast.drain_builders import codes, forecaster, running
from tests.labs.nomad import jobs

APART = jobs.constraint("", "distinct_hosts", "true")


def waits(nodes, *work, drained="a"):
    """For each job that runs short, whether that is temporary."""
    forecast = forecaster(nodes, *work).drain(list(drained), gives_back=True)
    return {short.subject.rpartition("/")[2]: isinstance(short, TemporaryShortfall) for short in forecast.unplaced}


def with_volume(names):
    return [node(name, HostVolumes={"pg": {"Path": "/srv/pg"}}) for name in names]


def database(on, **fields):
    return running("db", on, Constraints=[APART], Volumes=jobs.volumes("pg"), **fields)


def test_an_allocation_that_runs_one_to_a_host_comes_back():
    assert waits("abc", running("web", "abc", Constraints=[APART])) == {"web": True}


def test_a_host_volume_is_waited_for_only_where_no_other_node_could_take_the_allocation():
    assert waits([*with_volume("abc"), "d"], database("abc")) == {"db": True}
    assert "data-left-behind" in codes(forecaster(with_volume("abcd"), database("abc")).drain(["a"], gives_back=True))


def test_two_allocations_that_could_swap_their_volumes_are_not_drained_together():
    fleet = forecaster(with_volume("abcde"), database("abcde", Migrate={"MaxParallel": 2}))
    assert "data-left-behind" in codes(fleet.drain(["a", "b"], gives_back=True))


def test_a_node_that_no_longer_meets_a_constraint_does_not_take_its_allocation_again():
    nodes = [node(name, Meta={"tier": "old" if name == "a" else "web"}) for name in "abc"]
    web = running("web", "abc", Constraints=[APART, jobs.constraint("${meta.tier}", "=", "web")])
    assert waits(nodes, web) == {"web": False}


@pytest.mark.parametrize(("memory", "returns"), [(600, False), (5000, True)])
def test_a_blocked_job_that_fits_the_emptied_node_takes_it_first(memory, returns):
    blocked = running("report", "", count=1, memory=memory)
    assert waits("abc", running("web", "abc", memory=600), blocked) == {"web": returns}


def test_a_disk_that_migrates_is_not_left_on_a_node_that_goes_down():
    disk = {"SizeMB": 20, "Sticky": True, "Migrate": True}
    assert waits("abc", running("web", "abc", memory=600, EphemeralDisk=disk)) == {"web": False}
    assert waits("abc", running("web", "abc", Constraints=[APART], EphemeralDisk=disk)) == {"web": True}


def test_a_sibling_that_is_unhealthy_does_not_count_as_serving():
    states = [{}, {"DeploymentStatus": {"Healthy": False}}]
    assert waits("abc", running("web", "abc", Constraints=[APART], states=states)) == {"web": False}


def test_the_next_wave_is_forecast_with_the_allocation_back():
    later = forecaster("abc", running("web", "abc", Constraints=[APART])).after(["a"])
    (shortfall,) = later.drain(["b"], gives_back=True).unplaced
    assert isinstance(shortfall, TemporaryShortfall)


def test_what_is_sure_to_return_does_so_in_every_ending(monkeypatch):
    def shortfalls(seed):
        rng = Random(seed)
        nodes = [node(name, memory=rng.choice([500, 800, 1200])) for name in "abc"]
        work = [
            running(f"job-{at}", "abc"[: rng.choice([1, 3])], memory=rng.choice([100, 200, 400])) for at in range(4)
        ]
        blocked = [running("report", "", count=1, memory=700)] * (seed % 4 == 0)
        return forecaster(nodes, *work, *blocked).drain(["a"], gives_back=True).unplaced

    quick = [shortfalls(seed) for seed in range(60)]
    monkeypatch.setattr(Endings, "_sure_to_return", Counter())
    assert quick == [shortfalls(seed) for seed in range(60)]
    assert {type(short) for found in quick for short in found} == {Shortfall, TemporaryShortfall}
