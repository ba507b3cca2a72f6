from muster.forecast.waves import WaveRules, plan_waves
from muster.model.forecaster import NodePool
from tests.forecast.fake_forecaster import FakeForecaster


def fleet(size, **held):
    return {f"n{number}": [] for number in range(size)} | held


def planned(toy, nodes):
    return plan_waves(toy, nodes, WaveRules(toy.pools)).plan


def test_a_wave_takes_a_fifth_of_a_pool():
    assert [len(wave) for wave in planned(FakeForecaster(fleet(11)), list(fleet(11))).waves] == [2, 2, 2, 2, 2, 1]


def test_nodes_that_are_out_already_count_against_the_brake():
    assert planned(FakeForecaster(fleet(10), out=frozenset({"n9"})), ["n0", "n1"]).waves == (("n0",), ("n1",))
    order = planned(FakeForecaster(fleet(10), out=frozenset({"n8", "n9"})), ["n0", "n9"])
    assert (order.waves, [forecast.nodes for forecast in order.held]) == ((("n9",),), [("n0",)])


def test_a_large_wave_is_cut_to_the_room_by_counting():
    full = {f"n{number}": ["web", "web"] for number in range(188)}
    order = planned(FakeForecaster(fleet(200, **full)), list(full)[:40])
    assert (max(map(len, order.waves)), len(order.waves), order.held) == (12, 4, ())


def test_every_node_of_a_long_list_gets_one_turn():
    waves = planned(FakeForecaster(fleet(150)), list(fleet(150))).waves
    assert ([len(wave) for wave in waves], set().union(*waves)) == ([30] * 5, set(fleet(150)))


def test_the_control_plane_goes_one_at_a_time():
    toy = FakeForecaster(fleet(20), control_plane=frozenset(fleet(20)))
    assert planned(toy, ["n0", "n1"]).waves == (("n0",), ("n1",))


def test_the_only_two_homes_of_a_service_never_share_a_wave():
    toy = FakeForecaster(fleet(20, n0=["web"], n1=["web"]))
    assert planned(toy, ["n0", "n1", "n2", "n3"]).waves == (("n0", "n2", "n3"), ("n1",))


def test_a_wave_is_no_larger_than_the_room_for_its_replicas():
    full = {node: ["web", "web"] for node in fleet(9)}
    assert planned(FakeForecaster(fleet(10, **full)), ["n0", "n1"]).waves == (("n0",), ("n1",))


def test_a_node_that_would_hang_is_held_back_and_the_rest_still_go():
    order = planned(FakeForecaster(fleet(3, n0=["db"]), pinned=frozenset({"db"})), ["n0", "n1"])
    assert order.waves == (("n1",),)
    assert [link.subject for forecast in order.held for link in forecast.stuck] == ["db"]


def test_planning_has_no_bound_on_the_number_of_waves():
    toy = FakeForecaster(fleet(120), control_plane=frozenset(fleet(120)))
    assert len(planned(toy, list(fleet(120))).waves) == 120


def test_a_wave_with_room_to_spare_is_forecast_once_and_none_of_its_nodes_alone(monkeypatch):
    drains, drain = [], FakeForecaster.drain
    monkeypatch.setattr(FakeForecaster, "nodes_short_of_room", lambda *_: [])
    monkeypatch.setattr(FakeForecaster, "drain", lambda toy, nodes, **_: drains.append(len(nodes)) or drain(toy, nodes))
    planned(FakeForecaster(fleet(200)), list(fleet(200)))
    assert drains == [40] * 5


def test_nodes_that_hang_do_not_shrink_the_waves_of_the_others():
    stuck = {f"n{number}": ["db"] for number in range(0, 200, 10)}
    order = planned(FakeForecaster(fleet(200, **stuck), pinned=frozenset({"db"})), list(fleet(200)))
    assert [len(wave) for wave in order.waves] == [40, 40, 40, 40, 20]
    assert [forecast.nodes[0] for forecast in order.held] == list(stuck)


def test_nodes_that_stay_cordoned_go_last_and_are_no_room_for_each_other():
    toy = FakeForecaster({"a": ["web", "web"], "b": ["api", "api"], "c": []}, out=frozenset("ab"))
    order = plan_waves(
        toy,
        ["a", "b", "c"],
        WaveRules(toy.pools | {"c": NodePool(name="c", nodes=frozenset("c"), out=frozenset())}, staying_out={"a", "b"}),
    ).plan
    assert (order.waves, [forecast.nodes for forecast in order.held]) == ((("c",), ("a",)), [("b",)])


def test_a_wave_that_starts_from_the_size_of_the_last_still_fits_the_room():
    full = {f"n{number}": ["web", "web"] for number in range(860)}
    toy = FakeForecaster(fleet(1000, **full))
    waves = planned(toy, list(full)[:400]).waves
    assert sorted(node for wave in waves for node in wave) == sorted(list(full)[:400])
    assert len(waves[0]) > 100
    for wave in waves:
        assert not toy.drain(wave).unplaced
        toy = toy.after(wave)


class OnePerHost(FakeForecaster):
    """Only so many nodes with a replica of `web` are proven to have room together."""

    def nodes_short_of_room(self, nodes):
        with_web = [node for node in nodes if "web" in self.held[node]]
        return with_web if len(with_web) > 2 else []

    def is_hopeless(self, nodes):
        return bool(self.nodes_short_of_room(nodes))

    def after(self, nodes):
        return self


def test_a_small_wave_is_joined_by_nodes_that_run_other_workloads():
    held = {f"n{number}": ["web" if number < 20 else f"app{number % 2}"] for number in range(50)}
    waves = planned(OnePerHost(held), list(held)).waves
    assert waves[0] == ("n0", "n1", "n20", "n21")
    assert sorted(node for wave in waves for node in wave) == sorted(held)


def test_nodes_that_are_short_of_room_wait_until_the_others_have_gone():
    held = {f"n{number}": ["web"] if number < 4 else [] for number in range(100)}
    waves = planned(OnePerHost(held), list(held)).waves
    assert [len(wave) for wave in waves[:2]] == [17, 20]
    assert {"n0", "n1", "n2"} <= set().union(*waves[-3:])


class TwoPools(OnePerHost):
    @property
    def pools(self):
        nodes = {kind: frozenset(node for node in self.held if node[0] == kind) for kind in "nw"}
        return {node: NodePool(name=node[0], nodes=nodes[node[0]], out=frozenset()) for node in self.held}


def test_a_pool_that_is_short_of_room_goes_beside_the_others_and_does_not_slow_them():
    held = {f"w{number}": ["web"] for number in range(30)} | fleet(70)
    waves = planned(TwoPools(held), list(held)).waves
    assert [sum(node[0] == "n" for node in wave) for wave in waves[:5]] == [14] * 5
    assert sum(node[0] == "w" for wave in waves[:5] for node in wave) >= 5
