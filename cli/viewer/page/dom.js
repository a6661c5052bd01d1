// Building the page. Strings only ever become text nodes, and never markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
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

export function number(value) {
  if (value == null) return "–";
  if (value !== 0 && Math.abs(value) < 0.001) return value.toExponential(1).replace(".0e", "e");
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", digits);
}

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function link(page, query = {}) {
  const words = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== "")).toString();
  return `#/${page}${words && "?"}${words}`;
}

export const part = new URLSearchParams(location.search).get("part") ?? "";
export const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, part })}`;

export async function get(route, query) {
  const response = await fetch(address(`api/${route}`, query), { signal: AbortSignal.timeout(300_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
