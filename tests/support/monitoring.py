"""The shipped Grafana dashboard's queries."""

import json
import re
from pathlib import Path

GRAFANA = Path(__file__).parents[2] / "actors/runtime/telemetry/grafana.json"


def queries():
    dashboard = json.loads(GRAFANA.read_text())
    variables = [each["query"] for each in dashboard["templating"]["list"] if each["type"] == "query"]
    return variables + [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def metric_of(query):
    (name,) = re.findall(r"\bray_\w+", query)
    return name


def labels_of(query):
    grouped = [name for names in re.findall(r"by \((.*?)\)", query) for name in names.split(", ")]
    return {*grouped, *re.findall(r'(\w+)=~?"', query)}


def queried_metrics():
    return set(map(metric_of, queries()))
