#!/usr/bin/env bash
# Fetches the harnesses and the demo's model into their usual caches, so that no test waits for them.
# FOLDER, which lies in the project's environment, only marks that this is done.
set -euo pipefail
mkdir -p "$1"
"$1/../bin/python" -P - << 'END'
from clawtree.actors.harness.catalogue import HARNESSES
from clawtree.actors.model_files.local import fetch_model
from clawtree.api import load_settings

for harness in HARNESSES.values():
    harness.install()
fetch_model(load_settings("demo").model)
END
