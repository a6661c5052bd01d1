#!/usr/bin/env bash
# Unpacks Docker and sshd into FOLDER, for root's tests, which start them in namespaces of their own.
# They are not installed, since their packages would start services.
set -euo pipefail
mkdir -p "$1"
[ "$(id -u)" = 0 ] || exit 0
cd "$1"

apt-get update -qq
apt-get install -y -qq --no-install-recommends --no-upgrade iproute2 libdevmapper1.02.1 libseccomp2
apt-get download -qq docker.io containerd runc tini openssh-server libwrap0 rsync libpopt0
for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
