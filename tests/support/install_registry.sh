#!/usr/bin/env bash
# Unpacks a container registry into FOLDER. Installing its package would start a service.
set -euo pipefail
mkdir -p "$1"
cd "$1"
apt-get download -qq docker-registry || { apt-get update -qq && apt-get download -qq docker-registry; }
dpkg -x docker-registry_*.deb .
rm docker-registry_*.deb
