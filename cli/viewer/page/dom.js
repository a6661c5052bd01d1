// Building the page. Strings only ever become text nodes, and never markup.

const handlers = new WeakMap();

function filled(node, attributes, children) {
  const own = Object.entries(attributes).filter(([name]) => name.startsWith("on"));
  handlers.set(node, Object.fromEntries(own));
  Object.assign(node, handlers.get(node));
  for (const [name, value] of Object.entries(attributes)) {
    if (!name.startsWith("on") && value !== false && value != null)
      node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of present(children)) node.append(child);
  return node;
}

// Like `fill`, but it keeps the nodes that are there and changes only what differs, so that focus stays where it is.
export function update(node, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const old = [...node.childNodes];
  wanted.forEach((child, index) => (old[index] ? morph(old[index], child) : node.append(child)));
  for (const surplus of old.slice(wanted.length)) surplus.remove();
  return node;
}

function morph(old, wanted) {
  if (old.nodeName !== wanted.nodeName) return old.replaceWith(wanted);
  if (old instanceof Text) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return;
  }
  for (const { name } of [...old.attributes]) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name in handlers.get(old)) old[name] = null;
  handlers.set(old, handlers.get(wanted));
  Object.assign(old, handlers.get(old));
  update(old, [...wanted.childNodes]);
}

function maker(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const attributes = children[0]?.constructor === Object ? children.shift() : {};
    return filled(create(tag), { class: classes.join(" ") || null, ...attributes }, children);
  };
}

export const el = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

// A collapsible section, whose content is made when it is first opened.
export function fold(title, content, open = false) {
  const node = el("details", { open }, el("summary", title));
  const make = () => node.append(el("div", content()));
  if (open) make();
  else node.addEventListener("toggle", make, { once: true });
  return node;
}

export function number(value, digits = 3) {
  if (value == null) return "–";
  if (value !== 0 && Math.abs(value) < 0.001) return Number(value.toPrecision(digits)).toExponential();
  const isWhole = Math.abs(value) >= 10 ** (digits - 1);
  return value.toLocaleString("en", isWhole ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits });
}

export const signed = (value) => `${value > 0 ? "+" : value < 0 ? "−" : ""}${number(Math.abs(value))}`;
export const percent = (share) => (share == null ? "–" : `${number(100 * share)}%`);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const dotted = (...parts) => present(parts).flatMap((part, index) => (index ? [" · ", part] : [part]));

export const run = new URLSearchParams(location.search).get("run") ?? "";
export const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, run })}`;

// The address of a page of this run, or of the run that is named.
export function link(page, query = {}, other = null) {
  const given = Object.entries(query).filter(([, value]) => value !== "" && value != null);
  const words = new URLSearchParams(given).toString();
  return `${other === null ? "" : `?${new URLSearchParams({ run: other })}`}#/${page}${words && "?"}${words}`;
}

export async function get(route, query) {
  const response = await fetch(address(`api/${route}`, query), { signal: AbortSignal.timeout(300_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
