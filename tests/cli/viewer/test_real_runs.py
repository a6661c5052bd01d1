"""The viewer in headless Chromium, on runs that the commands have made. Each run is made once."""

import json
import re
import shutil
from statistics import fmean

import pytest
from playwright.sync_api import expect

from clawtree.api import read_rollouts
from clawtree.core.storage.run_folder import TRAINED_FILE
from tests.support.commands import metrics
from tests.support.viewed.engine import MARKUP
from tests.support.viewed.pages import assert_is_text, cells_of, chart_named, legend_of, point_at
from tests.support.viewed.runs import STEPS, evaluate_in_a_browser, train_with_two_harnesses
from tests.support.viewer import viewing

NONE = "\N{EN DASH}"


def short(value):
    return f"{value:.3g}"


def said(rollout):
    replies = [call.messages[-1] for call in rollout.calls]
    return " ".join(reply.content + "".join(call.arguments for call in reply.tool_calls) for reply in replies)


@pytest.mark.slow
def test_a_training_run_with_two_harnesses(page, tmp_path, shared_ray, subtests):
    run = train_with_two_harnesses(tmp_path, shared_ray)
    rollouts = list(read_rollouts(run))
    lines = [json.loads(line) for line in (run / TRAINED_FILE).read_text().splitlines()]
    steps = {name: line["step"] for line in lines for group in line["groups"] for name in group}
    with viewing(run) as viewer:
        for check in (check_overview, check_steps, check_tasks, check_search, check_why, check_group):
            with subtests.test(check.__name__):
                check(page, viewer.url, run, rollouts, steps)
    with subtests.test("several runs"):
        check_comparison(page, run, tmp_path / "runs")


def check_overview(page, url, run, rollouts, steps):
    page.goto(url)
    expect(page.locator("header .state")).to_have_text("finished")
    summary = json.loads((run / "summary.json").read_text())
    before, after = summary["heldout_before"], summary["heldout_after"]
    assert before < after
    expect(page.locator(".tile", has_text="Held-out before").locator("b")).to_have_text(short(before))
    expect(page.locator(".tile", has_text="Held-out after").locator("b")).to_have_text(short(after))
    for step in (0, STEPS):
        own = [each.score for each in rollouts if (each.phase, each.version, each.harness) == ("eval", step, "shell")]
        row = page.locator(".totals tr", has_text=f"held-out, step {step}shell")
        expect(cells_of(row).nth(4)).to_have_text(short(fmean(own)))
    interval = summary["heldout"][-1]["overall"]["mean_score"]
    expect(legend_of(chart_named(page, "Held-out score")).first).to_contain_text(f"({interval['low']:.2g} to ")

    chart = chart_named(page, "Mean score")
    missing = 0
    for line in metrics(run):
        point_at(chart, line["step"] / STEPS)
        expect(chart.locator("figcaption")).to_contain_text(f"step {line['step']}")
        for harness in ("shell", "tools"):
            value = line.get(f"harness/{harness}/reward")
            missing += value is None
            shown = NONE if value is None else f"{value:.6g}"
            expect(legend_of(chart).filter(has_text=harness)).to_have_text(f"{harness} {shown}")
    assert missing


def check_steps(page, url, run, rollouts, steps):
    page.goto(url)
    page.mouse.click(*point_at(chart_named(page, "Mean score"), 2 / STEPS))
    trained = [each.id for each in reversed(rollouts) if steps.get(each.id) == 2]
    assert len(trained) == metrics(run)[1]["rollouts"]
    expect(page.locator("tbody a.id")).to_have_text(trained)
    page.click("tbody a.id")
    expect(page.locator(".rollout > p")).to_contain_text("trained at step 2")


def check_tasks(page, url, run, rollouts, steps):
    task = next(each.task for each in rollouts if each.phase == "train")
    own = [each for each in rollouts if each.task == task]
    first, last = (fmean(e.score for e in own if e.version == version) for version in (own[0].version, own[-1].version))
    mean = fmean(each.score for each in own)
    page.goto(f"{url}/#/tasks")
    shown = [task, "training", str(len(own)), f"{short(100 * mean)}%", short(mean), short(first), short(last)]
    expect(cells_of(page.locator("tbody tr", has_text=task))).to_contain_text(shown)
    page.click("th >> text=Task")
    expect(page.locator("tbody a")).to_have_text(sorted({each.task for each in rollouts}))
    page.click(f"tbody >> text={task}")
    expect(page.locator("tbody a.id")).to_have_text([each.id for each in own])
    expect(legend_of(chart_named(page, "Mean score of this task"))).to_have_text([f"training {short(last)}"])


def check_search(page, url, run, rollouts, steps):
    page.goto(f"{url}/#/rollouts")
    page.fill("[name=search]", "TEE stray.txt")
    matching = [each for each in reversed(rollouts) if "tee stray.txt" in said(each)]
    expect(page.locator("tbody a.id")).to_have_text([each.id for each in matching])
    expect(page.locator(".below mark")).to_have_text(["tee stray.txt"] * len(matching))
    assert_is_text(page, MARKUP, ".passage")
    chart = chart_named(page, "Share of rollouts that match")
    point_at(chart, 1 / STEPS)
    share = fmean(each in matching for each in rollouts if steps.get(each.id) == 1)
    expect(legend_of(chart).first).to_have_text(f"training {share:.6g}")
    page.select_option("[name=within]", "results")
    expect(page.locator(".empty")).to_have_text("No rollout matches.")
    page.fill("[name=search]", "no such file")
    expect(page.locator("tbody a.id")).to_have_text([each.id for each in matching])
    page.click("tbody a.id")
    expect(page.locator("[data-role=tool] mark").first).to_be_in_viewport()


def check_why(page, url, run, rollouts, steps):
    def open_one(harness, text, end):
        rollout = next(each for each in rollouts if (each.harness, each.end) == (harness, end) and text in said(each))
        page.goto(f"{url}/#/rollout?id={rollout.id}")
        expect(page.locator("h1")).to_contain_text(rollout.id)

    for harness in ("shell", "tools"):
        open_one(harness, "stray.txt", "turns")
        expect(page.locator(".checks .failed").last).to_contain_text("nothing else is there")
        expect(page.locator(".output")).to_have_text("0")
        expect(page.locator(".changes summary")).to_have_text(["addedstray.txt"])
        expect(page.locator(".call [data-role=tool] .role")).to_have_text([re.compile("^tool result")])
        expect(page.locator(".last [data-role=tool]")).to_contain_text("missing.txt: No such file")
        expect(page.locator(".unrun")).to_have_count(0)
        assert_is_text(page, MARKUP, ".diff ins", "[data-role=tool]")
        open_one(harness, "and so on", "length")
        expect(page.locator(".unrun")).to_contain_text("reached its token limit")
        expect(page.locator(".why")).to_contain_text("Nothing changed in the workspace")
        open_one(harness, "```bash " if harness == "shell" else "<tool_call> ", "finished")
        expect(page.locator(".unrun")).to_contain_text("it is malformed")


def check_group(page, url, run, rollouts, steps):
    mixed = next(
        r.group for r in rollouts if len({e.score for e in rollouts if e.id in steps and e.group == r.group}) > 1
    )
    group = sorted(
        (each for each in rollouts if each.id in steps and each.group == mixed), key=lambda each: each.member
    )
    page.set_viewport_size({"width": 700, "height": 700})
    page.goto(f"{url}/#/rollout?id={group[-1].id}")
    page.click("text=Compare with its group")
    expect(page.locator(".member.marked a.id")).to_have_text(group[-1].id)
    expect(page.locator(".member.marked h2")).to_be_in_viewport(ratio=1)
    expect(page.locator(".member h2").first).not_to_be_in_viewport()
    expect(page.locator(".turn.up .tokens").first).to_contain_text("<|im_end|>")
    page.locator(".scores button").first.click()
    expect(page.locator(".member.marked a.id")).to_have_text(group[0].id)
    expect(page.locator(".member.marked h2")).to_be_in_viewport(ratio=1)
    expect(page.locator(".scores [aria-current]")).to_have_attribute("title", group[0].id)
    page.set_viewport_size({"width": 1280, "height": 720})


def check_comparison(page, run, parent):
    """The second run is the first as it was after two steps, with another learning rate."""
    for name in "ab":
        shutil.copytree(run, parent / name, ignore=shutil.ignore_patterns("checkpoints"))
    config = parent / "b/config.yaml"
    config.write_text(re.sub(r"\n  lr: .*", "\n  lr: 0.125", config.read_text(), count=1))
    lines = metrics(run)
    (parent / "b/metrics.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines[:2]))
    with viewing(parent) as viewer:
        page.goto(viewer.url)
        expect(page.locator(".differences tbody tr")).to_have_text([re.compile(r"^learner\.lr.+0\.125$")])
        chart = chart_named(page, "Mean score")
        place = point_at(chart, 3 / STEPS)
        expect(legend_of(chart)).to_have_text([f"a {lines[2]['reward']:.6g}", f"b {NONE}"])
        page.mouse.click(*place)
        expect(page.locator("#name")).to_have_text("a")
        expect(page.locator("[name=step]")).to_have_value("3")
        page.click("header >> text=Runs")
        page.uncheck("[value=a]")
        expect(legend_of(chart)).to_have_text([f"b {short(lines[1]['reward'])}"])


@pytest.mark.slow
@pytest.mark.long
def test_an_evaluation_in_a_browser(page, tmp_path, shared_ray):
    run = evaluate_in_a_browser(tmp_path, shared_ray)
    rollouts = list(read_rollouts(run))
    with viewing(run) as viewer:
        page.goto(f"{viewer.url}/#/tasks")
        expect(page.locator("header .state")).to_have_text("finished")
        expect(cells_of(page.locator("tbody tr"))).to_contain_text([rollouts[0].task, "evaluation", "2", "0%"])
        page.click("tbody a")
        page.fill("[name=search]", "my contacts")
        expect(page.locator(".below mark")).to_have_count(2)
        page.click("tbody a.id")
        expect(page.locator(".checks li")).to_have_count(len(rollouts[0].checks))
        expect(page.locator(".unrun, .last")).to_have_count(0)
        screen = page.locator(".call .screen").first
        screen.scroll_into_view_if_needed()
        caption = screen.locator("figcaption")
        expect(caption).to_have_text("click ({}, {})".format(*rollouts[0].calls[0].step.action.at))
        ring = screen.locator(".mark circle").first.bounding_box()
        assert ring["y"] + ring["height"] > caption.bounding_box()["y"]  # Only its being clipped spares the caption.
        with_ring = caption.screenshot()
        screen.locator("svg").evaluate("marks => marks.remove()")
        assert caption.screenshot() == with_ring
        page.click("text=Compare with its group")
        expect(page.locator(".member .screen figcaption")).to_have_count(6)
