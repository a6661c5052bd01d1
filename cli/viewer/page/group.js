// A group's rollouts side by side. The messages that all of them begin with are shown once.
import { counted, dotted, el, fill, get, link, update } from "./dom.js";
import { hasFewTokens, lastResults, message, sampledReply, seek, unrun } from "./messages.js";
import {
  advantageBadge,
  cutOff,
  direction,
  ending,
  label,
  marks,
  outcome,
  phaseName,
  stepPhrase,
  withAdvantages,
} from "./parts.js";
import { lastScreen, screen } from "./screen.js";
import { changes, checks, remarks } from "./why.js";

function commonOpening(rollouts) {
  const openings = rollouts.filter(({ calls }) => calls.length).map(({ calls }) => calls[0].messages.slice(0, -1));
  if (openings.length < 2) return [];
  const [first] = openings;
  const differs = (each, at) => openings.some((other) => JSON.stringify(other[at]) !== JSON.stringify(each));
  const count = first.findIndex(differs);
  return count < 0 ? first : first.slice(0, count);
}

const distinct = (values) => [...new Set(values.filter((value) => value != null))];

function column(rollout, skipped, open) {
  const whole = el("span");
  const slots = rollout.calls.map(() => el("span"));
  const replies = rollout.calls.map((call) => sampledReply(call, rollout.decoded, open));
  const turns = rollout.calls.map((call, index) => {
    const messages = call.step && index ? call.messages.slice(-1) : call.messages.slice(index ? 0 : skipped);
    const head = el("h3", `Call ${index + 1}`, label(call), slots[index], cutOff(call));
    const said = messages.map((each) => message(each, call.step?.screen));
    return el("div.turn", head, call.step && screen(call.step), said, unrun(call), replies[index].node);
  });
  const name = el("a.id", { href: link("rollout", { id: rollout.id }) }, rollout.id);
  const node = el(
    "section.card.member",
    el("h2", outcome(rollout, "score "), whole, marks(rollout)),
    el(
      "div.about",
      el("p.muted", name, ` ${ending(rollout)}`),
      checks(rollout),
      changes(rollout, false),
      remarks(rollout),
    ),
    turns,
    rollout.last_messages.length > 0 && el("div.turn", el("h3", "The last command's result"), lastResults(rollout)),
    rollout.last_screen && el("div.turn", el("h3", "The last screen"), lastScreen(rollout)),
  );
  node.querySelectorAll(".turn").forEach((each, index) => (each.style.gridRow = index + 2));

  function showAdvantages({ kind, calls, tokens, left_out }) {
    const values = calls[rollout.id] ?? [];
    const own = distinct(values);
    const byCall = Object.values(calls).some((each) => distinct(each).length > 1);
    if (left_out[rollout.id]) update(whole, advantageBadge(null)).title = left_out[rollout.id];
    else if (own.length === 1) update(whole, advantageBadge(own[0], kind));
    values.forEach((value, index) => {
      update(slots[index], (byCall || value == null) && advantageBadge(value, kind));
      turns[index].className = `turn ${direction(value)}`;
      replies[index].colour(tokens[rollout.id]?.[index]);
    });
  }

  return { id: rollout.id, node, showAdvantages };
}

export async function groupPage({ id }) {
  const [top, opening, scores, members, notes] = [
    el("div"),
    el("div"),
    el("div.scores"),
    el("div.members"),
    el("div.notes"),
  ];
  const hint = el("span", " · scroll sideways for more");
  let columns = [];
  let skipped = null;
  let rollouts = [];
  let size = 0;
  new ResizeObserver(() => (hint.hidden = members.scrollWidth <= members.clientWidth)).observe(members);

  function mark(chosen) {
    id = chosen;
    const shortcut = (rollout) => {
      const onclick = () => (mark(rollout.id), reveal("smooth"));
      return el(
        "button",
        { onclick, title: rollout.id, "aria-current": rollout.id === id && "true" },
        outcome(rollout),
      );
    };
    for (const each of columns) each.node.classList.toggle("marked", each.id === id);
    update(scores, size > 1 && [el("span.muted", "Scores"), rollouts.map(shortcut)]);
    if (members.isConnected) history.replaceState(history.state, "", link("group", { id }));
  }

  function reveal(behavior) {
    const { offsetLeft, offsetWidth } = columns.find((each) => each.id === id).node;
    members.scrollTo({ left: offsetLeft - (members.clientWidth - offsetWidth) / 2, behavior });
  }

  // A column that is there already stays, so that a live group keeps its open folds and its focus.
  function showColumns() {
    const common = commonOpening(rollouts);
    const firstScreen = rollouts.find(({ calls }) => calls.length)?.calls[0].step?.screen;
    if (common.length !== skipped) {
      skipped = common.length;
      columns = [];
      fill(members).classList.toggle("narrow", !!firstScreen);
      const said = common.map((each) => message(each, firstScreen));
      fill(opening, skipped > 0 && el("section.card.opening", el("h2", "All begin with"), said));
    }
    const open = hasFewTokens(rollouts.flatMap(({ calls }) => calls));
    const old = new Map(columns.map((each) => [each.id, each]));
    columns = rollouts.map((rollout) => old.get(rollout.id) ?? column(rollout, skipped, open));
    for (const each of old.values()) if (!columns.includes(each)) each.node.remove();
    columns.forEach((each, index) => {
      if (!old.has(each.id)) members.insertBefore(each.node, members.children[index] ?? null);
      each.node.onclick = ({ target }) => target.closest("a") || mark(each.id);
    });
    members.style.setProperty("--rows", 2 + Math.max(...rollouts.map(({ calls }) => calls.length)));
  }

  async function refresh() {
    const group = await get("group", { id, shown: size });
    if (group.rollouts) {
      ({ size, rollouts } = group);
      seek();
      showColumns();
      mark(id);
      const [first] = rollouts;
      const other = (title, member) => member && el("a", { href: link("group", { id: member }) }, title);
      const facts = dotted(
        first.harness,
        first.phase === "train" ? `group ${first.group}` : phaseName(first.phase),
        rollouts.map(stepPhrase).find(Boolean),
        `version ${first.version}`,
        counted(size, "rollout"),
        other("Earlier ones", group.earlier),
        other("Later ones", group.later),
      );
      fill(top, el("h1", first.task || "Conversations"), el("p.muted", facts, hint));
    }
    withAdvantages(rollouts[0], notes, (advantages) => columns.forEach((each) => each.showAdvantages(advantages)));
  }

  function shown(hasReturned) {
    reveal("instant");
    if (!hasReturned && members.getBoundingClientRect().top > innerHeight * 0.6) scores.scrollIntoView();
  }

  await refresh();
  return { node: el("div.group", top, opening, notes, scores, members), refresh, shown };
}
