#!/usr/bin/env bash
# Sets up the system for USER's Ray and sandboxes, now and after a reboot. setup.sh runs it as root.
set -euo pipefail
user=${1:?give the user who runs Ray}

# Ubuntu 24.04 would refuse bubblewrap its namespaces. The dash lets a kernel lack the setting.
echo '-kernel.apparmor_restrict_unprivileged_userns = 0' > /etc/sysctl.d/90-clawtree.conf
/usr/lib/systemd/systemd-sysctl 90-clawtree.conf

# An image's users need subordinate ids, which a login from a directory service lacks. They go after all others.
for table in /etc/subuid /etc/subgid; do
  touch "$table"
  grep -q "^$user:" "$table" && continue
  first=$(awk -F: -v end=100000 '$2 + $3 > end { end = $2 + $3 } END { printf "%.0f", end }' "$table")
  echo "$user:$first:65536" >> "$table"
done

# The group docker would not reach a login that is already open, as Ray's is. So the user owns the socket.
mkdir -p /etc/systemd/system/docker.socket.d
printf '[Socket]\nSocketUser=%s\n' "$user" > /etc/systemd/system/docker.socket.d/clawtree.conf
systemctl daemon-reload
systemctl enable --quiet --now docker.socket
chown "$user" /run/docker.sock

# A logout would otherwise end the user's systemd, with Ray in it, and delete Ray's shared memory.
loginctl enable-linger "$user"
