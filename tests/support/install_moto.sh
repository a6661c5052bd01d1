#!/usr/bin/env bash
# Installs moto, which plays AWS on loopback, into an environment of its own at FOLDER.
set -euo pipefail
folder=${1:?give the folder to install into}
"${PYTHON:-python3}" -m venv "$folder"
"$folder/bin/pip" install --quiet 'moto[ec2,iam,s3]==5.2.7' flask flask-cors
