#!/usr/bin/env bash
# Prepares an Ubuntu 24.04 node, which on a GPU machine must have NVIDIA's driver. It may run again.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
apt="sudo DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600"

$apt update
$apt install -y bubblewrap python3-venv python3-dev build-essential
$apt install -y libatomic1 xvfb xdotool xterm fonts-dejavu-core fonts-liberation fonts-wqy-microhei
command -v docker > /dev/null || $apt install -y docker.io
sudo usermod -aG docker "$USER"
# A login that is already open, as Ray's is, does not get the new group.
sudo chown "$USER" /var/run/docker.sock
sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0

[ -d ~/venv ] || python3 -m venv ~/venv
~/venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" "${checkout}[gui]"
# Ubuntu has Chromium only as a snap.
~/venv/bin/playwright install --with-deps chromium
grep -q 'venv/bin' ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc

if nvidia-smi > /dev/null 2>&1; then
  [ -d ~/vllm ] || python3 -m venv ~/vllm
  ~/vllm/bin/pip install --quiet 'vllm>=0.32,<0.36'
  # Weight pushes need one version of NCCL on both sides, and vLLM's is the newer.
  ~/venv/bin/pip install --quiet --no-deps "$(~/vllm/bin/pip freeze | grep -i ^nvidia-nccl)"
fi
