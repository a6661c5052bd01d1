"""Compute a host's effective configuration from layered files."""

from __future__ import annotations

import json
import re
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import json_text, lines_text
from clawtree.bench.suite.outputs import Draft, Json

BRIEF = """
Before we deploy, I want to see the configuration that one host will really get. `config/host.json` lists its layers,
which are JSON files in `config/layers/`. Apply them in the listed order, with later values replacing earlier ones.
Layers that are not listed do not apply.

- [1 deep] Objects are merged key by key, at every depth. Lists are replaced whole.
- [1 null] A value of `null` removes that key. A later layer may set it again.
- [1 append] A key that ends in `+`, such as `"allow+"`, appends its items to the list at `allow`, skipping items that
  are in it already. The `+` key itself never appears in the result.
- [2 env] After the layers, apply `config/overrides.env`, where `APP__CACHE__TTL=5` sets `cache.ttl`. Ignore lines that
  do not start with `APP__`, which includes comments.
- [2 types] There, digits alone make an integer, and `true` and `false` make booleans. The rest are strings.
- [3 locked] A setting whose dotted path is in `config/locked.txt` keeps its value from the first layer, whatever later
  layers or overrides say.
- [3 refs] Last of all, replace each `{{dotted.path}}` inside a string with that setting's final value. The setting
  may hold such references itself.

Write the result to `output/effective.json`.
"""
OPTIONS: dict[str, Any] = {}
SECTIONS = ["cache", "db.primary", "db.replica", "http", "http.tls", "queue", "log", "metrics"]


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for path, value in flat.items():
        *parents, name = path.split(".")
        node = root
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return root


def build(d: Draw) -> Draft:
    def value(path: str) -> Any:
        choices = {"host": f"{d.words(1)[0]}.internal", "allow": d.words(2), "enabled": d.chance(0.5)}
        return choices.get(path.rpartition(".")[2], d.between(2, 9000))

    sections = d.some(SECTIONS, d.by_level(4, 5, 6))
    names = ["allow", "enabled", "port", "ttl", "retries"]
    base = {f"{at}.{name}": value(f"{at}.{name}") for at in sections for name in ["host", *d.some(names, 3)]}
    layers, final = [dict(base)], dict(base)
    for _ in range(d.by_level(2, 3, 4)):
        layers.append({})
        for path in d.some(base, 9):
            if path.endswith("allow") and path in final and d.chance(0.7):
                layers[-1][f"{path}+"] = items = [d.pick(final[path]), *d.words(1)]
                final[path] = list(dict.fromkeys(final[path] + items))
            elif not path.endswith("host") and path in final and d.chance(0.2):
                layers[-1][path] = None
                del final[path]
            else:
                layers[-1][path] = final[path] = value(path)
    files = {}
    if d.has("env"):
        overrides = {path: value(path) for path in d.some([path for path in base if "allow" not in path], 6)}
        lines = [f"APP__{k.upper().replace('.', '__')}={str(v).lower()}" for k, v in overrides.items()]
        files["config/overrides.env"] = lines_text(d.shuffled([f"# {lines[0]}", "TZ=UTC", *lines[1:]]))
        final.update(list(overrides.items())[1:])
    if d.has("locked"):
        locked = d.some(base, 4)
        files["config/locked.txt"] = lines_text(locked)
        final.update({path: base[path] for path in locked})
        host, other = (f"{section}.host" for section in d.some(sections, 2))
        layers[0]["links.health"], layers[1]["links.root"] = "{{links.root}}/health", f"https://{{{{{host}}}}}"
        layers[-1]["links.dsn"] = f"tcp://{{{{{other}}}}}/main"
        final["links"] = {"root": f"https://{final[host]}", "dsn": f"tcp://{final[other]}/main"}
        final["links"]["health"] = f"https://{final[host]}/health"
    *used, spare = ["defaults", *d.words(len(layers))]
    files.update({f"config/layers/{name}.json": json_text(_nested(layer)) for name, layer in zip(used, layers)})
    files[f"config/layers/{spare}.json"] = json_text(_nested({path: value(path) for path in d.some(base, 4)}))
    files["config/host.json"] = json_text({"host": f"{spare}-01", "layers": [f"{name}.json" for name in used]})
    return Draft(files, [Json("output/effective.json", _nested(final))])


def solve(w: Desk) -> None:
    def merge(target: dict[str, Any], layer: dict[str, Any]) -> None:
        for key, value in layer.items():
            if isinstance(value, dict) and w.follows("deep"):
                merge(target.setdefault(key, {}), value)
            elif value is None and w.follows("null"):
                target.pop(key, None)
            elif key.endswith("+") and w.follows("append"):
                items = target.get(key[:-1]) or []
                target[key[:-1]] = items + [item for item in value if item not in items]
            else:
                target[key] = value

    def lookup(node: Any, path: str) -> Any:
        for name in path.split("."):
            node = node.get(name, {})
        return node

    def expanded(value: Any) -> Any:
        if isinstance(value, str):
            return re.sub(r"{{(.*?)}}", lambda found: str(expanded(lookup(config, found[1]))), value)
        return {key: expanded(child) for key, child in value.items()} if isinstance(value, dict) else value

    config: dict[str, Any] = {}
    layers = [f"config/layers/{name}" for name in w.load("config/host.json")["layers"]]
    for path in layers:
        merge(config, w.load(path))
    for name, text in (
        re.findall(r"^APP__(.*?)=(.*)", w.files["config/overrides.env"], re.M) if w.follows("env") else []
    ):
        typed = w.follows("types") and (text.isdigit() or text in ("true", "false"))
        merge(config, _nested({name.lower().replace("__", "."): json.loads(text) if typed else text}))
    for path in w.lines("config/locked.txt") if w.follows("locked") else []:
        merge(config, _nested({path: lookup(w.load(layers[0]), path)}))
    w.dump("output/effective.json", expanded(config) if w.follows("refs") else config)
