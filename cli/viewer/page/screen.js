// A screenshot with the agent's action drawn on it.
import { address, el, number, svg } from "./dom.js";

const DIRECTIONS = { up: [0, -1], down: [0, 1], left: [-1, 0], right: [1, 0] };

function describe(action) {
  if (!action) return "invalid action";
  const point = (at) => at && `(${at.join(", ")})`;
  const text = action.text && (action.kind === "swipe" ? action.text : `“${action.text}”`);
  const words = [action.kind.replace("_", " "), text, point(action.at), action.to && `→ ${point(action.to)}`];
  return words.filter(Boolean).join(" ");
}

function arrow([x, y], [toX, toY], size) {
  const angle = Math.atan2(toY - y, toX - x);
  const barb = (turn) => `${toX - size * Math.cos(angle + turn)},${toY - size * Math.sin(angle + turn)}`;
  return svg("path", { d: `M${x},${y} L${toX},${toY} M${barb(0.5)} L${toX},${toY} L${barb(-0.5)}` });
}

function marks(action, width, height) {
  const size = Math.max(width, height) / 18;
  const ring = ([cx, cy], r) => svg("circle", { cx, cy, r });
  const direction = action.kind === "swipe" && Object.hasOwn(DIRECTIONS, action.text) && DIRECTIONS[action.text];
  if (direction) {
    const at = action.at ?? [width / 2, height / 2];
    const to = [width, height].map((side, axis) =>
      Math.min(Math.max(at[axis] + (direction[axis] * side) / 4, 0), side),
    );
    return [ring(at, size / 3), arrow(at, to, size)];
  }
  if (!action.at) return [];
  if (action.to) return [ring(action.at, size / 3), arrow(action.at, action.to, size)];
  return [ring(action.at, size), ring(action.at, size / 16), action.kind !== "click" && ring(action.at, size * 1.5)];
}

export function picture(hash, onload = () => {}) {
  const source = address("image", { hash });
  const onerror = ({ target }) => target.parentNode.replaceWith(el("p.empty", "This image is missing or damaged."));
  const image = el("img", { loading: "lazy", src: source, alt: "Screenshot", onload, onerror });
  return el("a.picture", { href: source, target: "_blank" }, image);
}

export function screen({ screen: hash, action, reward }) {
  const frame = picture(hash, ({ target: { naturalWidth: width, naturalHeight: height } }) => {
    const drawn = (kind) => svg(`g.${kind}`, marks(action, width, height));
    if (action) frame.append(svg("svg", { viewBox: `0 0 ${width} ${height}` }, drawn("halo"), drawn("mark")));
  });
  const caption = [describe(action), reward != null && `step reward ${number(reward)}`, action?.warning];
  return el(
    "figure.screen",
    frame,
    el(action ? "figcaption" : "figcaption.invalid", caption.filter(Boolean).join(" · ")),
  );
}

export function lastScreen({ last_screen: hash, calls }) {
  if (hash === calls.at(-1)?.step?.screen) return el("p.muted", "Unchanged.");
  return el("figure.screen", picture(hash));
}
