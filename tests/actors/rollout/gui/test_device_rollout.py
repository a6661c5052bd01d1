import asyncio
from types import SimpleNamespace

import pytest

from clawtree.actors.rollout.gui import episode, model
from clawtree.actors.rollout.gui.model import ScriptedReplayBackend
from clawtree.core.chat import client as chat_client
from clawtree.core.devices import Action
from clawtree.core.errors import Fault
from clawtree.core.records.rollout import call_request
from clawtree.core.storage.images import image_hash
from clawtree.proxy.sessions.session import Limits
from tests.support.gui import Keypad, images_in, run_episode, scripted_model, texts_in
from tests.support.judge import running_judge

SOLVING = "click 5 5", "click 5 5", "finish"
RATED = {"step_rewards": True}


def verdict(score):
    return f'Let me see. {{"reason": "I looked.", "score": {score}}}'


async def play(*replies, keypad=None, **options):
    async with scripted_model(*replies) as (backend, requests):
        return await run_episode(backend, keypad or Keypad(), **options), requests


async def test_an_episode_records_every_step_and_screen():
    rollout, requests = await play(*SOLVING, keypad=(keypad := Keypad()), gui={"history": 1}, anchors=True)
    assert (rollout.score, rollout.end, rollout.checks) == (1, "finished", {"clicks": 2})
    assert keypad.ending == Action("finish", text="success") and "Click twice." in texts_in(requests[0])
    assert [call.step.action.kind for call in rollout.calls] == ["click", "click", "finish"]
    assert {call.label for call in rollout.calls} == {"main"}
    assert [[image.getpixel((0, 0))[1] for image in images_in(each)] for each in requests] == [[0], [60], [120]]
    assert {call.step.screen for call in rollout.calls} == set(map(image_hash, rollout.images.values()))
    assert rollout.last_screen == rollout.calls[-1].step.screen
    assert len({call.anchor for call in rollout.calls} - {""}) == 3


async def test_mistakes_are_invalid_steps_of_which_the_agent_is_told():
    rollout, requests = await play("Hm.", "open Maps", "ask How often?", *SOLVING)
    assert rollout.score == 1
    assert [call.step.action is None for call in rollout.calls] == [True, True, False, False, False, False]
    assert "did nothing" in texts_in(requests[1]) and "there are no apps" in texts_in(requests[2])
    assert "Twice, please." in texts_in(requests[3])


@pytest.mark.parametrize(
    ("replies", "options", "end", "steps"),
    [
        (["click 5 5", "click 5 5", "back"], {}, "finished", 3),
        (["click 5 5"], {"limits": Limits(2)}, "turns", 2),
        (["click 5 5"], {"task": {"max_steps": 2}}, "turns", 2),
        (
            ["click 5 5", "click 5 5", *(f"type {n}" for n in range(40))],
            {"limits": Limits(None), "task": {"max_steps": 33}},
            "turns",
            33,
        ),
        (["click 5 5", "click 5 5", "type a"], {}, "repeats", 5),
        (["click 5 5", "click 5 5", (400, "maximum context length")], {}, "context", 2),
    ],
)
async def test_an_episode_that_is_ended_is_still_scored(replies, options, end, steps):
    rollout, _ = await play(*replies, **options)
    assert (rollout.score, rollout.end, len(rollout.calls)) == (1, end, steps)
    assert rollout.last_screen in rollout.images


async def test_the_token_limit_ends_an_episode():
    rollout = await run_episode(ScriptedReplayBackend(), Keypad(), replay=True, limits=Limits(10, tokens=1))
    assert (rollout.score, rollout.end, len(rollout.calls)) == (0, "tokens", 1)


async def test_the_time_limit_counts_the_device_and_not_the_model(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = lambda: clock.now
    monkeypatch.setattr(episode, "time", clock)
    monkeypatch.setattr(model, "time", clock)

    def slow_reply(request):
        clock.now += 100
        return "click 5 5"

    class SlowKeypad(Keypad):
        async def act(self, action):
            clock.now += 100
            return await super().act(action)

    assert (await play(slow_reply, "finish", timeout_s=60))[0].end == "finished"
    assert (await play("click 5 5", "finish", keypad=SlowKeypad(), timeout_s=60))[0].end == "time"


@pytest.mark.parametrize(
    ("failing", "replies", "fault"),
    [
        ("act", SOLVING, "device"),
        ("score", SOLVING, "device"),
        ("", ["click 5 5", (403, "gone")], "engine"),
        ("", [(400, "maximum context length")], "harness"),
    ],
)
async def test_a_failure_is_a_fault(failing, replies, fault):
    assert (await play(*replies, keypad=Keypad(failing)))[0].fault == fault


@pytest.mark.parametrize(
    ("failing", "replies", "end"),
    [
        ("observe", SOLVING, "device"),
        ("", ["click 5 5", lambda request: (403, "no") if images_in(request) else "Yes."], "endpoint"),
    ],
)
async def test_a_failure_that_the_episode_causes_scores_zero_and_still_trains(failing, replies, end):
    rollout, _ = await play(*replies, keypad=Keypad(failing), anchors=True)
    assert (rollout.score, rollout.end) == (0, end)
    assert [(call.step.action.kind, bool(call.anchor)) for call in rollout.calls] == [("click", True)]


class Tripping(Keypad):
    """Its verifier fails on an answer, as often as it is told to."""

    def __init__(self, times):
        super().__init__()
        self.times = times

    async def score(self, ending):
        if ending.kind == "answer" and self.times:
            self.times -= 1
            raise Fault("device", "the getter raised")
        return await super().score(ending)


@pytest.mark.parametrize(("times", "score", "end"), [(1, None, "fault"), (2, 0, "device")])
async def test_a_verifier_is_held_against_an_episode_only_if_it_fails_on_its_actions_again(times, score, end):
    rollout, _ = await play("click 5 5", "answer x", keypad=Tripping(times))
    assert (rollout.score, rollout.end) == (score, end) and "the getter raised" in rollout.detail


async def test_a_task_with_no_reset_does_not_pay_for_an_earlier_episode():
    class Unreset(Keypad):
        clicks = 0

        async def reset(self, task):
            self.task = task
            return "Click twice."

    options = {"keypad": Unreset(), "task": {"resets": False}}
    assert (await play(*SOLVING, **options))[0].score == 1
    assert (await play("finish", **options))[0].fault == "task"


async def test_a_blank_agent_sees_nothing_while_the_real_screens_are_kept():
    rollout, requests = await play(*SOLVING, gui={"blank": True})
    assert {image.getcolors()[0] for each in requests for image in images_in(each)} == {(10_000, (255, 255, 255))}
    assert rollout.score == 1 and len({call.step.screen for call in rollout.calls}) == 3


async def test_a_solution_is_replayed_from_the_start_state():
    rollout = await run_episode(ScriptedReplayBackend(), Keypad(), replay=True, limits=Limits(10, keep_requests=True))
    assert (rollout.score, [call.messages[-1].content for call in rollout.calls]) == (1, list(SOLVING))
    assert sum(len(message.images) for message in call_request(rollout.calls, 2)[0]) == 3
    assert (await run_episode(ScriptedReplayBackend(), Keypad("solve"), replay=True)).fault == "task"


async def test_steps_are_rated_by_their_screens_while_the_episode_goes_on():
    keypad, loop = Keypad(), asyncio.get_running_loop()

    def rate(request):
        asyncio.run_coroutine_threadsafe(keypad.scored.wait(), loop).result(60)
        before, after = images_in(request)
        touched = before.getpixel((55, 55)) == (255, 0, 0)
        return verdict(int(touched and before.getpixel((0, 0)) != after.getpixel((0, 0))))

    with running_judge(rate) as judge:
        rollout, _ = await play("click 5 5", "type a", "Hm.", "finish", keypad=keypad, judge=judge, gui=RATED)
    assert [call.step.reward for call in rollout.calls] == [1, 0, 0, None]
    assert rollout.score == 0 and len(judge.requests) == 2


async def test_an_evaluation_takes_no_ratings_and_no_anchors():
    with running_judge(verdict(1)) as judge:
        rollout, _ = await play(*SOLVING, judge=judge, gui=RATED, phase="eval", anchors=True)
    assert rollout.score == 1 and not judge.requests and not any(call.anchor for call in rollout.calls)


@pytest.mark.parametrize("options", [{"gui": RATED}, {"task": {"judged": True}}])
@pytest.mark.parametrize("reply", [(503, "down"), (400, "no images"), "Looks fine.", verdict(7)])
async def test_a_judge_that_gives_no_score_is_a_fault(monkeypatch, options, reply):
    monkeypatch.setattr(chat_client, "RETRY_WAITS_S", ())
    with running_judge(reply) as judge:
        rollout, _ = await play("click 5 5", "finish", judge=judge, **options)
    assert rollout.fault == "judge"


async def test_an_outcome_is_judged_by_the_last_screens_and_the_answer():
    with running_judge(verdict(1)) as judge:
        rollout, _ = await play("click 5 5", "answer forty-two", judge=judge, task={"judged": True})
    assert (rollout.score, rollout.notes) == (1, "I looked.")
    assert [image.getpixel((0, 0))[1] for image in images_in(judge.requests[0])] == [0, 60]
    assert "forty-two" in texts_in(judge.requests[0])


async def test_no_answer_can_turn_a_bad_score_into_a_fault():
    with running_judge(lambda request: (400, "filtered") if "rude" in texts_in(request) else verdict(0)) as judge:
        assert (await play("answer rude", judge=judge, task={"judged": True}))[0].score == 0


@pytest.mark.parametrize("failure", ["Roses are red.", (403, "blocked")])
async def test_a_judge_that_fails_only_on_the_episodes_screens_gives_it_zero(failure):
    def judging(request):
        return failure if any(image.getpixel((0, 0))[1] for image in images_in(request)) else verdict(1)

    with running_judge(judging) as judge:
        rollout, _ = await play("click 5 5", "finish", judge=judge, task={"judged": True}, gui=RATED)
    assert (rollout.score, rollout.end, rollout.calls[0].step.reward) == (0, "judge", 0)
