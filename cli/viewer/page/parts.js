// Badges, phrases and advantages, which several pages show.
import { el, get, number, percent, signed, update } from "./dom.js";

export const phaseName = (phase) => ({ train: "training", eval: "evaluation", serve: "served" })[phase] ?? phase;
export const interval = ({ low, high }) =>
  low == null ? null : `95% interval ${number(low, 2)} to ${number(high, 2)}`;
export const moment = (time) =>
  new Date(1000 * time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
export const stateBadge = (state) =>
  state && el(`span.badge.state.${state.name}`, { title: state.time && moment(state.time) }, state.name);

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 100) return `${number(seconds, 2)} s`;
  return seconds < 6000 ? `${number(seconds / 60, 2)} min` : `${number(seconds / 3600)} h`;
}

export function share(value, ...content) {
  const badge = el("span.badge.score", content);
  badge.style.setProperty("--share", `${100 * Math.min(Math.max(value, 0), 1)}%`);
  return badge;
}

export function outcome({ score, fault, void: isVoid }, prefix = "") {
  if (fault) return el("span.badge.fault", `fault: ${fault}`);
  if (score == null) return el("span.muted", "no score");
  return [share(score, prefix, number(score)), isVoid && el("span.muted", " no longer counts")];
}

export function marks({ hint, fork_of, replayed, unearned }) {
  return [
    hint > 0 && el("span.badge.mark-of.other", `hint ${percent(hint)}`),
    (fork_of || replayed > 0) && el("span.badge.mark-of.other", fork_of ? "fork" : "continued"),
    unearned != null && el("span.badge.mark-of.fault", `unearned ${number(unearned)}`),
  ];
}

export const ending = ({ end }) => (end && end !== "finished" ? `end: ${end}` : end);
export const label = (call) => el(`span.badge.label.${call.label === "main" ? "main" : "other"}`, call.label);
export const cutOff = (call) => call.finish === "length" && el("span.badge.fault", "cut off");

export function stepPhrase({ phase, step, estimated }) {
  if (step == null || estimated) return null;
  return phase === "train" ? `trained at step ${step}` : `evaluated at step ${step}`;
}

// The first advantages wait for PyTorch to load, so a page does not wait for them.
export function withAdvantages(rollout, notes, show) {
  if (rollout.phase !== "train") return;
  if (!notes.isConnected) update(notes, el("p.muted", "Computing advantages…"));
  get("advantages", { id: rollout.id }).then(
    (advantages) =>
      update(
        notes,
        [...advantages.notes, show(advantages)].map((note) => note && el("p.alert", note)),
      ),
    (error) => update(notes, el("p.alert.problem", error.message)),
  );
}

export const direction = (value) => (value == null ? "untrained" : value > 0 ? "up" : value < 0 ? "down" : "level");

export function advantageBadge(value, kind = "") {
  return el(
    `span.badge.advantage.${direction(value)}`,
    value == null ? "not trained" : `${kind} ${signed(value)}`.trim(),
  );
}
