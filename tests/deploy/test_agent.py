import os
import time
from contextlib import ExitStack, closing

import pytest
from flwr.app import Message

from glaucofed_clients.agent.connection import Refused, Unreachable
from glaucofed_clients.agent.fleet import HEARTBEAT_SECONDS, Fleet
from glaucofed_clients.agent.loop import Agent
from glaucofed_clients.site import Site
from glaucofed_common import wire
from glaucofed_common.kinds import KINDS
from glaucofed_common.wire import Packet, Topic
from glaucofed_server.controller import execute
from glaucofed_server.hosting.enrolment import revoke
from glaucofed_server.hosting.link import LinkGrid
from glaucofed_server.results import read_results
from tests.deploy.parts import new_name
from tests.engine import toy
from tests.guides import wait_for
from tests.sites import make_run


@pytest.fixture
def grid(link):
    with closing(LinkGrid(link.socket)) as grid:
        yield grid


def echo(message, context=None):
    return Message(message.content, reply_to=message)


def agent(link, folder, app):
    site = Site.create(folder / "site", new_name())
    connection = link.enrol(folder, site.name)
    return Agent(site, lambda: connection, app)


def signed_in(connection):
    fleet = Fleet(connection)
    fleet.sign_in()
    return fleet


def node_of(grid, name):
    return wait_for(lambda: next((node for node in grid.get_node_ids() if grid.name(node) == name), None))


def ask(grid, node, blob=b"question"):
    return grid.push_messages([Message(wire.to_record(Packet(Topic.HELLO, blob=blob)), node, wire.MESSAGE_TYPE)])


def answer(grid, ids):
    (reply,) = wait_for(lambda: grid.pull_messages(ids), what="a reply")
    return reply


def blob_of(message):
    return wire.from_record(message.content).blob


def test_a_masked_run_through_the_gateway_gives_the_in_process_model(link, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "toy", toy.KIND)
    sites = [toy.toy_site(tmp_path, new_name(), iop) for iop in (12, 20, 31)]
    expected, _ = toy.run_toy(sites, tmp_path / "local", task={"rounds": 1})
    with ExitStack() as stack:
        for site in sites:
            connection = link.enrol(tmp_path, site.name)
            stack.enter_context(Agent(site, lambda connection=connection: connection).running())
        grid = stack.enter_context(closing(LinkGrid(link.socket)))
        execute(make_run(sites, toy.TASK | {"rounds": 1}), grid, tmp_path / "out", grid.name, report=False)
    record = read_results(tmp_path / "out")["tasks"]["toy"]
    assert record["hash"] == expected["hash"] and record["protection"]["masked"]


def test_a_site_killed_mid_step_rejoins_at_once_and_gets_the_same_instruction(link, grid, tmp_path):
    connection, blob = link.enrol(tmp_path, new_name()), os.urandom(1_000_000)
    with closing(signed_in(connection)) as killed:
        ids = ask(grid, killed.node.node_id, blob)
        assert blob_of(killed.receive()) == blob
    with closing(signed_in(connection)) as restarted:
        restarted.send(echo(restarted.receive()))
    assert blob_of(answer(grid, ids)) == blob


def test_half_a_reply_is_never_read_and_the_step_is_not_done_twice(link, grid, tmp_path, monkeypatch):
    calls, cuts, send = [], [], Fleet.send

    def app(message, context):
        calls.append(message)
        return echo(message)

    def lose_the_line(request):
        cuts.append(request)
        raise Unreachable("the line is down")

    def cut_off_once(fleet, reply):
        if not cuts:
            fleet._api.PushObject = lose_the_line
        send(fleet, reply)

    monkeypatch.setattr(Fleet, "send", cut_off_once)
    worker = agent(link, tmp_path, app)
    with worker.running():
        assert blob_of(answer(grid, ask(grid, node_of(grid, worker.site.name)))) == b"question"
    assert cuts and len(calls) == 1 and worker.state.connections == 2


def test_a_site_in_a_long_step_comes_online_at_a_superlink_that_forgot_it(link, grid, tmp_path):
    with closing(Fleet(link.enrol(tmp_path, new_name()))) as fleet:
        fleet.node.node_id = 4711  # as an earlier SuperLink gave it
        fleet.heartbeat()
        assert fleet.node.node_id in grid.get_node_ids()


def test_an_ended_runs_instruction_is_withdrawn(link, grid, tmp_path):
    with closing(signed_in(link.enrol(tmp_path, new_name()))) as fleet:
        ask(grid, fleet.node.node_id)
        instruction = fleet.receive()
        LinkGrid(link.socket).close()
        with pytest.raises(Refused, match="no longer waits"):
            fleet.send(echo(instruction))


def test_a_newer_instruction_replaces_one_that_was_missed(link, grid, tmp_path):
    with closing(signed_in(link.enrol(tmp_path, new_name()))) as fleet:
        ask(grid, fleet.node.node_id, b"old")
        slow = fleet.receive()
        ids = ask(grid, fleet.node.node_id, b"new")
        with pytest.raises(Refused, match="no longer waits"):
            fleet.send(echo(slow))
        fleet.send(echo(fleet.receive()))
    assert blob_of(answer(grid, ids)) == b"new"


def test_a_site_can_neither_answer_for_another_nor_instruct_one(link, grid, tmp_path):
    first, second = (signed_in(link.enrol(tmp_path, new_name())) for _ in range(2))
    with closing(first), closing(second):
        ids = ask(grid, first.node.node_id)
        instruction = first.receive()
        for wrong in echo(instruction), Message(instruction.content, first.node.node_id, wire.MESSAGE_TYPE):
            with pytest.raises(Refused, match="no longer waits"):
                second.send(wrong)
        assert not grid.pull_messages(ids)


def test_a_round_does_not_wait_for_a_site_that_is_revoked_in_it(link, grid, tmp_path):
    name = new_name()
    with closing(signed_in(link.enrol(tmp_path, name))) as fleet:
        ids = ask(grid, fleet.node.node_id)
        revoke(link.server, name)
        assert answer(grid, ids).has_error() and fleet.node.node_id not in grid.get_node_ids()


def test_an_exceptions_text_stays_at_the_site_and_the_agent_goes_on(link, grid, tmp_path):
    def app(message, context):
        if blob_of(message) == b"fail":
            raise ValueError("patient 4711")
        return echo(message)

    worker = agent(link, tmp_path, app)
    with worker.running():
        node = node_of(grid, worker.site.name)
        assert "4711" not in answer(grid, ask(grid, node, b"fail")).error.reason
        assert blob_of(answer(grid, ask(grid, node))) == b"question"
    assert node not in grid.get_node_ids()


@pytest.mark.system
def test_a_long_silent_step_keeps_the_site_online_and_its_result_arrives(link, grid, tmp_path):
    def app(message, context):
        time.sleep(6.5 * HEARTBEAT_SECONDS)  # longer than any time-out of the agent, the gateway or Flower
        return echo(message)

    worker = agent(link, tmp_path, app)
    with worker.running():
        node = node_of(grid, worker.site.name)
        ids, online = ask(grid, node), set()
        while not (replies := grid.pull_messages(ids)):
            online.add(node in grid.get_node_ids())
    assert online == {True} and blob_of(replies[0]) == b"question" and worker.state.connections == 1
