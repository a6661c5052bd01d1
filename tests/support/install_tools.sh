#!/usr/bin/env bash
# Installs the system packages that the slow tests lack, and unpacks Docker and sshd into FOLDER.
set -euo pipefail
mkdir -p "$1"
[ "$(id -u)" = 0 ] && sudo=() || sudo=(sudo --non-interactive)

# `ip` and a proxy for networks, subordinate ids, two libraries for Docker, and the rest for the sampler of vLLM.
wanted=(iproute2 tinyproxy-bin uidmap libdevmapper1.02.1 libseccomp2 libnuma1 g++)
wanted+=($("${PYTHON:-python3}" -c 'import os, sys, sysconfig
if not os.path.exists(sysconfig.get_path("include") + "/Python.h"): print("python%d.%d-dev" % sys.version_info[:2])'))
missing=()
for package in "${wanted[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) = installed* ]] || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
  "${sudo[@]}" apt-get update -qq && "${sudo[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" ||
    { echo "The slow tests need more packages: run sudo apt-get install ${missing[*]}" >&2; exit 1; }
fi

# Root's tests start these servers in namespaces of their own. Installing them would start services.
[ "$(id -u)" = 0 ] || exit 0
cd "$1"
apt-get update -qq
apt-get download -qq docker.io containerd runc tini openssh-server libwrap0 rsync libpopt0
for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
