#!/usr/bin/env bash
# Installs nanobot into an environment of its own at FOLDER, for the assistant's tests.
set -euo pipefail
folder=${1:?give the folder to install into}
"${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/pip" install --quiet nanobot-ai==0.3.5
