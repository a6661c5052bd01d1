// A call's messages and tokens.
import { counted, el, fill, fold, number, signed } from "./dom.js";
import { direction } from "./parts.js";
import { picture } from "./screen.js";

const LONG_TEXT = 1200;
const OPEN_TOKENS = 4000;
const UNLIKELY = Math.log(0.1);
const UNRUN = {
  "cut off": "This command was never run: the reply reached its token limit before the command was whole.",
  malformed: "This command was never run: it is malformed, so the harness took it for text.",
};
const UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff";
const LETTER = `(?![${UNSPACED}])[\\p{L}\\p{N}]`;
const WORD_EDGE = `(?!(?<=${LETTER})${LETTER})`;
let sought = null;

// Have the words of a search marked in all text that is shown from now on.
export function seek(search = "") {
  const words = search.match(new RegExp(`(?:${LETTER})+|[\\p{L}\\p{N}]`, "gu"));
  const end = search.trim().endsWith("*") ? "" : WORD_EDGE;
  sought = words && new RegExp(`(${WORD_EDGE}${words.join(`${WORD_EDGE}[^\\p{L}\\p{N}]*`)}${end})`, "iu");
}

export function text(content, kind = "") {
  if (sought?.test(content))
    return el(
      `pre${kind}`,
      content.split(sought).map((part, index) => (index % 2 ? el("mark", part) : part)),
    );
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
    return el(
      "dl",
      Object.entries(values).map(([name, value]) => [el("dt", name), el("dd", text(String(value)))]),
    );
  } catch {
    return text(json);
  }
}

// `shown` is a screenshot that lies beside it already.
export function message({ role, is_result, content, reasoning, tool_calls, tool_call_id, images }, shown) {
  const note = images.length ? "[image]" : "[image omitted]";
  return el(
    "div.message",
    { "data-role": is_result ? "tool" : role },
    el("div.role", is_result ? "tool result" : role, tool_call_id && el("span.muted", ` of ${tool_call_id}`)),
    reasoning && text(reasoning, ".reasoning"),
    content && text(content.replaceAll("[image omitted]", note)),
    tool_calls.map((call) =>
      el("div.tool-call", el("b", call.name), el("span.muted", ` ${call.id}`), toolArguments(call.arguments)),
    ),
    el(
      "div.thumbnails",
      images.filter((hash) => hash && hash !== shown).map((hash) => picture(hash)),
    ),
  );
}

export const unrun = (call) => call.unrun && el("p.alert.problem.unrun", UNRUN[call.unrun]);

// What came of the last reply's commands, which no later call shows.
export function lastResults({ last_messages, unanswered, end }) {
  if (last_messages.length) {
    return [
      last_messages.map((each) => message(each)),
      el("p.muted", `The model never saw this, since the rollout reached its limit on ${end}.`),
    ];
  }
  const cause = ["finished", "length"].includes(end)
    ? "The harness ended without sending one, as some do when a command prints nothing."
    : `The rollout ended first (${end}).`;
  return unanswered && el("p.muted", `No result came back. ${cause}`);
}

export const hasFewTokens = (calls) => calls.reduce((sum, call) => sum + call.tokens.ids.length, 0) <= OPEN_TOKENS;

// `colour` gives the tokens their own advantages, where those differ within the call.
export function sampledReply({ tokens: { ids, pieces, logprobs, versions }, given }, decoded, open) {
  let advantages = null;
  const token = (piece, place) => {
    const shown = piece.replaceAll("\n", "↵\n");
    const at = place - given;
    if (at < 0) return el("span.token.given", { title: "given by a hint, so it carries no loss" }, shown);
    const own = advantages ? ` · advantage ${signed(advantages[at])}` : "";
    const title = `token ${ids[at]} · probability ${number(Math.exp(logprobs[at]))} · version ${versions[at]}${own}`;
    const classes = [logprobs[at] < UNLIKELY && "unlikely", advantages && direction(advantages[at])].filter(Boolean);
    return el(["span.token", ...classes].join("."), { title }, shown);
  };
  const block = el(decoded ? "pre.tokens" : "pre.tokens.ids");
  const draw = () => fill(block, pieces.map(token));
  const title = `Sampled reply: ${counted(ids.length, "token")}${given ? `, after ${number(given)} from a hint` : ""}`;

  function colour(values) {
    if (!values || String(values) === String(advantages)) return;
    advantages = values;
    if (block.isConnected) draw();
  }

  return { node: pieces.length > 0 && fold(title, draw, open), colour };
}
