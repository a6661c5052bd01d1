// One rollout: why it got its score, its call tree, and each call's messages and tokens.
import { counted, dotted, el, fold, get, link, number, update } from "./dom.js";
import { hasFewTokens, lastResults, message, sampledReply, seek, text, unrun } from "./messages.js";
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
import { changes, checks, provenance, remarks } from "./why.js";

// A conversation runs straight down. What branches off it is indented under the call that it starts from.
function tree(calls, entry) {
  const children = Map.groupBy(calls.keys(), (index) => calls[index].parent);
  function line(start) {
    const items = [];
    for (let index = start; index != null;) {
      const below = children.get(index) ?? [];
      const next = below.findLast((child) => calls[child].label === calls[index].label);
      items.push(el("li", entry(index), below.filter((child) => child !== next).map(line)));
      index = next;
    }
    return el("ol", items);
  }
  return el("div.tree", (children.get(null) ?? []).map(line));
}

function origin({ parent, shared, dropped }) {
  if (parent == null) return "starts a conversation";
  if (dropped <= 0) return `continues call ${parent + 1}`;
  return `keeps ${counted(shared, "token")} of call ${parent + 1} and drops ${number(dropped)}`;
}

function tokenKey({ phase, calls }) {
  const entry = (kind, sample, meaning) => el(`p.${kind}`, el("span.token", sample), ` ${meaning}`);
  return el(
    "section.card.key",
    el("h2", "Sampled tokens"),
    phase === "train" && [
      entry("up", "green", "trained, advantage above 0"),
      entry("down", "red", "trained, advantage below 0"),
      entry("level", "grey", "advantage 0, or not trained"),
    ],
    calls.some((call) => call.given) && el("p", el("span.token.given", "outlined"), " given by a hint"),
    el("p", el("span.token.unlikely", "dotted"), " probability under 0.1"),
    el("p.muted", "The shades only tell tokens apart. Point at one for its id and probability."),
  );
}

function callCard(call, index, rollout, open) {
  const sizes = call.prompt_tokens > 0 && `${number(call.prompt_tokens)} tokens in, ${number(call.reply_tokens)} out`;
  const advantage = el("span");
  const reply = sampledReply(call, rollout.decoded, open);
  const replayed = index < rollout.replayed && el("span.badge.other", "replayed");
  const node = el(
    "section.card.call",
    el(
      "h2",
      `Call ${index + 1}`,
      label(call),
      replayed,
      advantage,
      cutOff(call),
      el("span.muted", dotted(origin(call), sizes)),
    ),
    el(
      "div.beside",
      call.step && screen(call.step),
      el(
        "div.grows",
        call.messages.map((each) => message(each, call.step?.screen)),
        unrun(call),
        call.added > 0 && fold(`Added context: ${counted(call.added, "token")}`, () => el("pre.context", call.context)),
        reply.node,
      ),
    ),
  );
  return { node, advantage, reply };
}

function why(rollout) {
  const part = (title, ...content) => content.flat().some(Boolean) && el("div", el("h3", title), content);
  const output =
    rollout.checker_output && fold("The checker's output", () => text(rollout.checker_output, ".output"), true);
  const notRun = rollout.calls.flatMap((call, index) => (call.unrun ? `call ${index + 1} (${call.unrun})` : []));
  const skipped = notRun.length > 0 && el("p.alert.problem", `A command was never run in ${notRun.join(", ")}.`);
  return el(
    "section.card.why",
    el("h2", "Score", outcome(rollout), marks(rollout)),
    provenance(rollout),
    skipped,
    el(
      "div.columns",
      part("Checks", checks(rollout), output, remarks(rollout)),
      part("Changes to the workspace", changes(rollout)),
    ),
  );
}

// The command that samples the rollout again from one of its turns.
function replayCommand({ folder, id }) {
  const quoted = (word) => (/^[\w./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return fold("Run it again from a turn", () =>
    el("pre.context", `clawtree replay ${quoted(folder)} ${quoted(id)} --from-turn 1`),
  );
}

export async function rolloutPage({ id, search }) {
  const rollout = await get("rollout", { id });
  seek(search);
  const { calls, decoded, task, phase } = rollout;
  const open = hasFewTokens(calls);
  const inTree = calls.map(() => el("span"));
  const cards = calls.map((call, index) => callCard(call, index, rollout, open));
  const entry = (index) =>
    el(
      "button",
      { onclick: () => cards[index].node.scrollIntoView() },
      el("b", index + 1),
      label(calls[index]),
      inTree[index],
    );
  const notes = el("div.notes");

  function showAdvantages({ kind, calls: byRollout, tokens, left_out }) {
    cards.forEach(({ node, advantage, reply }, index) => {
      const value = byRollout[id]?.[index];
      update(advantage, byRollout[id] && advantageBadge(value, kind));
      update(inTree[index], byRollout[id] && advantageBadge(value));
      node.className = `card call ${direction(value)}`;
      reply.colour(tokens[id]?.[index]);
    });
    return left_out[id] && `This rollout is not trained on: ${left_out[id]}.`;
  }

  const refresh = () => withAdvantages(rollout, notes, showAdvantages);
  refresh();
  const step = stepPhrase(rollout);
  const facts = dotted(
    rollout.source && `source ${rollout.source}`,
    rollout.harness,
    step ? el("a", { href: link("rollouts", { phase, step: rollout.step }) }, step) : phaseName(phase),
    `version ${rollout.version}`,
    ending(rollout),
    `${number(rollout.wall_s)} s`,
    el("a", { href: link("group", { id }) }, "Compare with its group"),
    task && el("a", { href: link("rollouts", { task, sort: "finished" }) }, "This task over time"),
  );
  const last = lastResults(rollout);
  const node = el(
    "div.rollout",
    el("h1", task || "Conversation", el("span.id.muted", rollout.id)),
    el("p.muted", facts),
    el(
      "div.beside",
      el(
        "div.grows",
        why(rollout),
        cards.map((card) => card.node),
        !calls.length && el("p.card.empty", "No model call was recorded."),
        last && el("section.card.last", el("h2", "The last command's result"), last),
        rollout.last_screen && el("section.card", el("h2", "The last screen"), lastScreen(rollout)),
        rollout.changes && replayCommand(rollout),
      ),
      el(
        "aside",
        calls.length > 0 && el("section.card", el("h2", "Call tree"), tree(calls, entry)),
        notes,
        !decoded && el("p.alert", "The model's tokenizer is not on this machine, so tokens are shown as ids."),
        calls.some((call) => call.tokens.pieces.length) && tokenKey(rollout),
      ),
    ),
  );
  const shown = (hasReturned) => hasReturned || node.querySelector("mark")?.scrollIntoView({ block: "center" });
  return { node, refresh, shown };
}
