// What the pages of a rollout and of a group share.
import { counted, el, fill, fold, get, number } from "./dom.js";
import { picture } from "./screen.js";

const LONG_TEXT = 1200;

export function outcome({ score, fault, void: isVoid }, prefix = "") {
  if (fault) return el("span.badge.fault", `fault: ${fault}`);
  if (score == null) return el("span.muted", "no score");
  const badge = el("span.badge.score", prefix, number(score));
  badge.style.setProperty("--share", `${100 * Math.min(Math.max(score, 0), 1)}%`);
  return isVoid ? [badge, el("span.muted", " no longer counts")] : badge;
}

export const ending = ({ end }) => (end && end !== "finished" ? `end: ${end}` : end);
export const label = (call) => el(`span.badge.label.${call.label === "main" ? "main" : "other"}`, call.label);
export const cutOff = (call) => call.finish === "length" && el("span.badge.fault", "cut off");

function text(content, kind = "") {
  if (content.length <= LONG_TEXT) return el(`pre${kind}`, content);
  const block = el(`pre${kind}`, `${content.slice(0, LONG_TEXT / 2)}… `);
  block.append(el("button", { onclick: () => fill(block, content) }, `Show all ${number(content.length)} characters`));
  return block;
}

// Text values are shown as they are, without JSON's escapes.
function toolArguments(json) {
  try {
    const values = JSON.parse(json, (_, value, { source } = {}) => (typeof value === "number" && source) || value);
    if (values?.constructor !== Object) return text(json);
    if (Object.values(values).some((value) => value && typeof value === "object")) return text(json);
    return el("dl", Object.entries(values).map(([name, value]) => [el("dt", name), el("dd", text(String(value)))]));
  } catch {
    return text(json);
  }
}

// `shown` is a screenshot that lies beside it already.
export function message({ role, content, reasoning, tool_calls, tool_call_id, images }, shown) {
  const note = images.length ? "[image]" : "[image omitted]";
  return el(
    "div.message",
    { "data-role": role },
    el("div.role", role, tool_call_id && el("span.muted", ` answers ${tool_call_id}`)),
    reasoning && text(reasoning, ".reasoning"),
    content && text(content.replaceAll("[image omitted]", note)),
    tool_calls.map((call) =>
      el("div.tool-call", el("b", call.name), el("span.muted", ` ${call.id}`), toolArguments(call.arguments)),
    ),
    el("div.thumbnails", images.filter((hash) => hash && hash !== shown).map((hash) => picture(hash))),
  );
}

export function verdict({ checks, detail, notes, events }) {
  const check = ([name, value]) => {
    const [kind, sign] = value >= 1 ? ["passed", "✓"] : value > 0 ? ["partial", "◐"] : ["failed", "✗"];
    return el(`li.${kind}`, el("i", sign), el("span", name), el("b", number(value)));
  };
  const fired = Object.entries(events).map(([name, turn]) => el("li", `${name}, after ${counted(turn, "turn")}`));
  return [
    Object.keys(checks).length > 0 && el("ul.checks", Object.entries(checks).map(check)),
    detail && text(detail, ".detail"),
    notes && fold("The judge's notes", () => text(notes), notes.length < 400),
    fired.length > 0 && fold("Events", () => el("ul.events", fired), true),
  ];
}

// The first advantages wait for PyTorch to load, so a page does not wait for them.
export function withAdvantages(rollout, notes, show) {
  if (rollout.phase !== "train") return;
  if (!notes.isConnected) fill(notes, el("p.muted", "Computing advantages…"));
  get("advantages", { id: rollout.id }).then(
    (advantages) => {
      fill(notes, advantages.notes.map((note) => el("p.alert", note)));
      show(advantages);
    },
    (error) => fill(notes, el("p.alert.problem", error.message)),
  );
}

const signed = (value) => `${value > 0 ? "+" : value < 0 ? "−" : ""}${number(Math.abs(value))}`;
export const direction = (value) => (value == null ? "untrained" : value > 0 ? "up" : value < 0 ? "down" : "level");

export function advantageBadge(value, kind = "") {
  return el(`span.badge.advantage.${direction(value)}`, value == null ? "not trained" : `${kind} ${signed(value)}`.trim());
}
