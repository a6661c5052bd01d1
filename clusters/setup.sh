#!/usr/bin/env bash
# Prepares an Ubuntu 24.04 node, which on a GPU machine must have NVIDIA's driver. It may run again.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
checkout=$(dirname "$here")

# A new machine updates itself meanwhile. Every apt-get, Playwright's too, waits for that to release dpkg's lock.
echo 'DPkg::Lock::Timeout "600";' | sudo tee /etc/apt/apt.conf.d/90clawtree-lock > /dev/null
# The lock on the package lists has no timeout, so a command that takes it is tried again.
with_apt() {
  for _ in 1 2 3 4 5; do
    sudo DEBIAN_FRONTEND=noninteractive "$@" && return
    sleep 20
  done
  return 1
}

if nvidia-smi &> /dev/null; then
  # An automatic upgrade of the driver breaks CUDA until a reboot, and one of the kernel can leave it with no driver.
  echo 'Unattended-Upgrade::Package-Blacklist { ".*nvidia"; "linux-"; };' |
    sudo tee /etc/apt/apt.conf.d/90clawtree-driver > /dev/null
fi

with_apt apt-get -qq update
with_apt apt-get -qq install -y bubblewrap uidmap dbus-user-session python3-venv python3-dev build-essential
with_apt apt-get -qq install -y libatomic1 xvfb xdotool xterm fonts-dejavu-core fonts-liberation fonts-wqy-microhei
command -v docker > /dev/null || with_apt apt-get -qq install -y docker.io
sudo bash "$here/node_settings.sh" "$USER"
# The user's systemd may be older than the package with its bus, which starting Ray needs.
systemctl --user daemon-reload
systemctl --user start dbus.socket

[ -x ~/venv/bin/pip ] || python3 -m venv ~/venv
~/venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" "${checkout}[gui]"
# Ubuntu has Chromium only as a snap.
with_apt ~/venv/bin/playwright install-deps chromium
~/venv/bin/playwright install chromium
# shellcheck disable=SC2016
path='export PATH=~/venv/bin:$PATH'
grep -qxF "$path" ~/.bashrc || echo "$path" >> ~/.bashrc

if nvidia-smi &> /dev/null; then
  ~/venv/bin/pip install --quiet --constraint "$checkout/constraints.txt" "${checkout}[cuda]"
  [ -x ~/vllm/bin/pip ] || python3 -m venv ~/vllm
  ~/vllm/bin/pip install --quiet --constraint "$here/vllm-constraints.txt" vllm
  # A weight sync needs one version of NCCL on both sides, and vLLM's is the newer.
  ~/venv/bin/pip install --quiet --no-deps "$(~/vllm/bin/pip freeze | grep -i ^nvidia-nccl)"
fi
