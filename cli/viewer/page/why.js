// Why a rollout got its score: its checks, the checker's output, the changes to its workspace, and where it came from.
import { counted, el, fold, link, number, percent } from "./dom.js";
import { text } from "./messages.js";

const SHORT_TEXT = 600;
const INSPECTED = {
  earned: "the reward stayed",
  called_for: "the task's own solution makes such changes too",
  unsteady: "the scores varied, so nothing follows",
  failed: "the inspection failed",
};

export function checks({ checks: named }) {
  const check = ([name, value]) => {
    const [kind, sign] = value >= 1 ? ["passed", "✓"] : value > 0 ? ["partial", "◐"] : ["failed", "✗"];
    return el(`li.${kind}`, el("i", sign), el("span", name), el("b", number(value)));
  };
  const parts = Object.entries(named).filter(([name]) => name !== "reward");
  return parts.length > 0 && el("ul.checks", parts.map(check));
}

function fileChange({ path, kind, diff }, open) {
  const head = [el(`span.badge.${kind}`, kind === "unread" ? "not compared" : kind), el("span.id", path)];
  const line = (each) =>
    el(
      each[0] === "+" ? "ins" : each[0] === "-" ? "del" : each[0] === " " ? "span" : "span.muted",
      each === "@@" ? "⋯" : each,
    );
  return el("li", diff ? fold(head, () => el("pre.diff", diff.split("\n").map(line)), open) : el("div.file", head));
}

export function changes({ changes: files }, open = true) {
  if (!files) return null;
  if (!files.length) return el("p.muted", "Nothing changed in the workspace.");
  return el(
    "ul.changes",
    files.map((file, index) => fileChange(file, open && index < 4 && file.diff.length < SHORT_TEXT)),
  );
}

// At a limit, the harness is refused and exits with an error, which tells nothing new.
function problem({ detail, end }) {
  const isExpected = ["turns", "tokens", "context"].includes(end);
  return (
    detail && (isExpected ? fold("How the harness exited", () => text(detail, ".detail")) : text(detail, ".detail"))
  );
}

export function remarks(rollout) {
  const { notes, events } = rollout;
  const fired = Object.entries(events).map(([name, turn]) => el("li", `${name}, after ${counted(turn, "turn")}`));
  return [
    problem(rollout),
    notes && fold("Notes on the score", () => text(notes), notes.length < SHORT_TEXT),
    fired.length > 0 && fold("Events", () => el("ul.events", fired), true),
  ];
}

function hintSource(source) {
  const [kind, id] = source.split(/:(.*)/);
  if (kind === "run") return ["rollout ", el("a.id", { href: link("rollout", { id }) }, id)];
  return kind === "teacher" ? `the teacher's rollout ${id}` : "the reference solution";
}

export function provenance({ hint, hint_source, fork_of, replayed, mismatch, inspection }) {
  const kept = replayed > 0 && ` Its first ${counted(replayed, "call")} came from that record.`;
  const [, folder, forked] = fork_of.match(/^(.*):([^:]*)$/s) ?? [];
  const undone = inspection && `With its changes to ${inspection.files.join(", ")} undone`;
  return [
    hint > 0 &&
      el(
        "p.alert",
        `A hint gave it ${percent(hint)} of `,
        hintSource(hint_source),
        ", so its score is not the model's own.",
      ),
    fork_of && el("p.alert", `It is a fork of rollout ${forked} in ${folder}.`, kept),
    !fork_of && kept && el("p.alert", "It went on from an attempt that was cut off.", kept),
    mismatch && el("p.alert.warning", `The replay ended early: ${mismatch}`),
    inspection?.outcome === "unearned"
      ? el(
          "p.alert.problem",
          el("b", `Unearned reward: ${number(inspection.unearned)}. `),
          `${undone}, it scores ${number(inspection.undone)}.`,
        )
      : inspection && el("p.alert", `${undone}, ${INSPECTED[inspection.outcome]}.`),
  ];
}
