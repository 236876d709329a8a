"""Requests and replies between a stage and a replica, and which replica a sample gets."""

import asyncio
import random
from collections import Counter

import pytest

from ray_eval import InfrastructureError
from ray_eval.core.generation import Reply
from ray_eval.executor.exchange import Line, Mailbox
from ray_eval.executor.router import Roster, Router, Server


@pytest.mark.parametrize("seed", range(20))
def test_each_request_gets_its_own_answer_however_calls_overtake_each_other(seed):
    chance, calls = random.Random(seed), []

    async def pause():
        await asyncio.sleep(chance.choice([0, 0, 0.001, 0.002, 0.005]))

    async def generate(number, _):
        await pause()
        if number % 7 == 0:
            raise ValueError(number)
        return Reply(str(number), "stop")

    async def play():
        mailbox = Mailbox(generate)

        async def exchange(requests):
            calls.append(len(requests))
            await pause()
            answers = await mailbox.exchange(requests)
            await pause()
            return answers

        async def ask(number):
            await pause()
            return await line.ask(number, None)

        line = Line(exchange)
        asked = asyncio.gather(*map(ask, range(200)), return_exceptions=True)
        return await asyncio.wait_for(asked, 20)

    for number, answer in enumerate(asyncio.run(play())):
        assert answer.args == (number,) if number % 7 == 0 else answer.text == str(number)
    assert sum(calls) == 200 > 4 * len(calls)


def test_a_broken_line_fails_all_that_is_due():
    async def play():
        async def exchange(requests):
            raise ConnectionError

        line = Line(exchange)
        return await asyncio.gather(line.ask(1, None), line.ask(2, None), return_exceptions=True)

    assert [*map(type, asyncio.run(play()))] == [ConnectionError] * 2


def test_no_call_is_opened_while_an_interrupted_loop_closes():
    sent, waiting = [], []

    async def exchange(requests):
        sent.extend(requests)
        return []

    async def slow_to_stop():
        try:
            await Line(exchange).ask(1, None)
        finally:
            await asyncio.sleep(0.05)

    async def play():
        waiting.append(asyncio.create_task(slow_to_stop()))
        await asyncio.sleep(0)

    asyncio.run(play())
    assert waiting[0].cancelled()
    assert sent == []


def placed(families, slots, replicas="ab"):
    """Where each sample goes if none ever ends, and the router after that."""

    async def play():
        router, places = Router(), [None] * len(families)
        router.update(Roster(tuple(Server(name, None, "", slots) for name in replicas)))

        async def hold(at):
            async with router.lease(families[at]) as server:
                places[at] = server.name
                await asyncio.Event().wait()

        held = [asyncio.create_task(hold(at)) for at in range(len(families))]
        await asyncio.sleep(0.01)
        found = list(places), set(replicas) - router.loads.keys()
        router.update(Roster(given_up="gone"))
        await asyncio.sleep(0.01)
        refused = [task.exception() for task in held if task.done()]
        assert [*map(type, refused)] == [InfrastructureError] * found[0].count(None)
        return found

    return asyncio.run(play())


def test_samples_spread_in_turn_until_every_replica_is_a_little_overbooked():
    places, dry = placed([0] * 12, slots=4)
    assert (places, dry) == ([*"ababababab", None, None], set())


def test_a_family_stays_on_one_replica():
    places, dry = placed([1, 1, 1, 2, 2, 2], slots=4, replicas="abc")
    assert (places, dry) == ([*"aaabbb"], {"c"})
    assert placed([0] * 8 + [1] * 4, slots=4)[0][8:] == [*"aaaa"]


def test_no_sample_queues_for_its_family_while_a_slot_is_free():
    assert Counter(placed([1] * 8, slots=4)[0]) == {"a": 4, "b": 4}
