#!/usr/bin/env bash
# Unpacks Slurm and ShellCheck into FOLDER. Nothing is installed, since Slurm's packages would start services.
set -euo pipefail
mkdir -p "$1"
cd "$1"
packages=(slurmctld slurmd slurm-client slurm-wlm-basic-plugins libhwloc15 libnuma1 tini shellcheck)
apt-get download -qq "${packages[@]}" 2> /dev/null || { apt-get update -qq && apt-get download -qq "${packages[@]}"; }
for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
# Debian 12 leaves these links to its alternatives system.
for program in usr/sbin/*-wlm; do
  [ ! -e "$program" ] || ln -sf "${program##*/}" "${program%-wlm}"
done
