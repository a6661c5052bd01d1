"""`clawtree grounding`."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from clawtree.cli.arguments import AsJson, print_json, print_table, report
from clawtree.cli.group import Commands
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path
from clawtree.jobs.reporting.terminal import printable

SHOWN_PARTS = 30
"""The most parts of a breakdown that the table shows. A longer one is only in the JSON."""
_HELP = """Score a model on GUI grounding benchmarks.

Each item asks where on a screenshot to click. `infer` gets a model's answers to a benchmark that you have
downloaded, and `metric` scores them.

\b
Example:
  clawtree grounding infer ScreenSpot-Pro/annotations --out mai.jsonl \\
      --benchmark screenspot-pro --profile mai-ui
  clawtree grounding metric mai.jsonl
"""
_BENCHMARK_HELP = "One of: screenspot-pro, screenspot-v2, ui-vision, mmbench-gui, osworld-g, androidcontrol."
_PROFILE_HELP = "How the model is asked and read: a shipped profile, such as mai-ui or qwen3vl, or a YAML file."

Predictions = Annotated[Path, typer.Argument(metavar="FILE", help="Predictions of Clawtree, ClawGUI or MAI-UI.")]
Benchmark = Annotated[str | None, typer.Option(metavar="NAME", help=f"{_BENCHMARK_HELP} By default FILE's.")]
Profile = Annotated[str | None, typer.Option(metavar="NAME", help=f"{_PROFILE_HELP} By default FILE's.")]
Polygons = Annotated[
    str | None, typer.Option(metavar="RULE", help="For OSWorld-G: `true`, or `mai-ui` for MAI-UI's published rule.")
]
Images = Annotated[Path | None, typer.Option(metavar="DIR", help="The screenshots, if they are not near the records.")]

app = Commands(_HELP)

log = logging.getLogger(__name__)


@app.command()
def infer(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A benchmark's annotations: a file or a folder.")],
    benchmark: Annotated[str, typer.Option(metavar="NAME", help=_BENCHMARK_HELP)],
    profile: Annotated[str, typer.Option(metavar="NAME", help=_PROFILE_HELP)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the predictions go, as JSON Lines.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The default is the profile's.")] = None,
    images: Images = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="`embedded` (or `transformers`), the default, `vllm`, or FILE.py:NAME."),
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="An OpenAI-compatible API to ask.")] = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="Copies of the model. The default fills the free GPUs, or else is 1."),
    ] = None,
    gpus: Annotated[int, typer.Option(metavar="N", help="The GPUs of each worker. More than 1 needs vLLM.")] = 1,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", help="The requests that each worker keeps in flight.")
    ] = None,
    zoom: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION", help="Ask again on this part of the screen, around the first answer. 0 does not."
        ),
    ] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="Ask only this many items, evenly spread.")] = None,
    verbatim: Annotated[bool, typer.Option("--verbatim", help="Each record's text is the whole prompt.")] = False,
    vllm_python: Annotated[str | None, typer.Option(metavar="PATH", help="The Python that has vLLM.")] = None,
    vllm_args: Annotated[str | None, typer.Option(metavar="WORDS", help="Further arguments of `vllm serve`.")] = None,
    ray_address: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A running cluster, or `auto`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask a model every item of a benchmark.

    The same command resumes, and tries failed items again.

    \b
    Example:
      clawtree grounding infer ScreenSpot-Pro/annotations --out mai.jsonl \\
          --benchmark screenspot-pro --profile mai-ui
    """
    from clawtree.grounding.inference import job as inference
    from clawtree.grounding.inference.options import Options
    from clawtree.grounding.inference.workers import grounders

    options = Options(
        data=user_path(data),
        out=user_path(out),
        benchmark=benchmark,
        profile=profile,
        model=model,
        images=images and user_path(images),
        engine=engine,
        endpoint=endpoint,
        workers=workers,
        gpus=gpus,
        concurrency=concurrency,
        zoom=zoom,
        limit=limit,
        verbatim=verbatim,
        vllm_python=vllm_python,
        vllm_args=vllm_args,
        ray_address=ray_address,
    )
    with redirect_stdout(sys.stderr):
        summary = inference.infer(options, grounders)
    report(summary, as_json)
    if summary["errors"]:
        log.warning("%d items failed; the same command tries them again", summary["errors"])
        raise typer.Exit(1)


@app.command()
def judge(
    file: Predictions,
    benchmark: Benchmark = None,
    profile: Profile = None,
    polygons: Polygons = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each row with its verdict.")] = None,
    images: Images = None,
    as_json: AsJson = False,
) -> None:
    """Count the right answers, from the raw replies alone.

    \b
    Example:
      clawtree grounding judge mai.jsonl --out verdicts.jsonl
    """
    from clawtree.grounding.scoring.judged import judge_file

    file = user_path(file)
    out = out and user_path(out)
    require(not (out and out.resolve() == file.resolve()), f"--out would replace {file}; give another file")
    judged = judge_file(file, benchmark, profile, polygons, images and user_path(images))
    if out:
        judged.write(out)
    report(judged.summary(), as_json)


@app.command()
def metric(
    file: Predictions,
    benchmark: Benchmark = None,
    profile: Profile = None,
    polygons: Polygons = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Whose published scores to show.")] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Draw each miss on its screenshot.")] = None,
    images: Images = None,
    as_json: AsJson = False,
) -> None:
    """Show the accuracy in full, beside published scores.

    It comes with intervals, breakdowns and the effect of other scoring rules.

    \b
    Example:
      clawtree grounding metric mai.jsonl --draw misses
    """
    from clawtree.grounding.scoring.drawing import draw_misses
    from clawtree.grounding.scoring.judged import judge_file
    from clawtree.grounding.scoring.metric import measure

    file = user_path(file)
    images = images and user_path(images)
    judged = judge_file(file, benchmark, profile, polygons, images)
    result = measure(judged, model)
    if draw:
        result["drawn"] = draw_misses(judged, user_path(draw), images, file)
    if as_json:
        print_json(result)
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    """Print the result of `metric` as tables."""
    from clawtree.bench.intervals import CONFIDENCE

    print(printable("{benchmark}, {model}, profile {profile} ({profile_hash})".format(**result)), end="\n\n")
    figures = [("all", result), *result["also"].items()]
    for name, parts in result["breakdowns"].items():
        figures += [(f"{name}: {part}", figure) for part, figure in parts.items() if len(parts) <= SHOWN_PARTS]
    print_table([["", "n", "correct", "%", f"{CONFIDENCE:.0%} interval"], *(_row(*each) for each in figures)])
    print(f"\nUnreadable replies, counted as wrong: {result['unreadable']}\n")
    if published := [[each["source"], *_with_difference(each)] for each in result["published"]]:
        print_table([["Published by", "%", "ours - theirs"], *published])
        print()
    rules = [[_rule(each), each["correct"], *_with_difference(each)] for each in result["sensitivity"]]
    print_table([["Under the rule", "correct", "%", "change"], *rules])
    for caveat in result["caveats"]:
        print(f"\n{printable(caveat)}")
    if "drawn" in result:
        print(f"\nMisses drawn: {result['drawn']}")


def _row(name: str, figure: dict[str, Any]) -> list[object]:
    interval = f"{100 * figure['low']:.1f} to {100 * figure['high']:.1f}" if "low" in figure else ""
    return [name, figure.get("n", ""), figure.get("correct", ""), f"{100 * figure['accuracy']:.2f}", interval]


def _with_difference(figure: dict[str, Any]) -> list[str]:
    return [f"{100 * figure['accuracy']:.2f}", f"{100 * figure['difference']:+.2f}"]


def _rule(rule: dict[str, Any]) -> str:
    scale = f"/{rule['divisor']}" if rule["divisor"] else rule["space"]
    return f"{scale}, rounding {rule['rounding']}" + ("" if rule["polygons"] == "true" else ", MAI-UI's polygons")
