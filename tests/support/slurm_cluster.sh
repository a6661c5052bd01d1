#!/usr/bin/env bash
# Runs Slurm from the unpacked packages in TOOLS, as FOLDER/slurm.conf describes it, until standard input is closed.
# Its two nodes have a network namespace each, with no route out. Start it in a mount namespace of its own.
set -euo pipefail
tools=$1
folder=$2

if [ "${3:-}" != inside ]; then
  # Slurm tracks a job's processes by cgroup, as on real clusters. Each node sees only a subtree of ours.
  mkdir "$folder/freezer"
  mount -t cgroup -o freezer freezer "$folder/freezer"
  cgroup=$(mktemp -d "$folder/freezer/clawtree-test-XXXXXX")
  trap 'find "$cgroup" -depth -type d -delete' EXIT
  mkdir "$cgroup/node1" "$cgroup/node2"
  unshare --net --pid --uts --fork --mount-proc --kill-child \
    "$tools/usr/bin/tini-static" -- bash "$0" "$tools" "$folder" inside "$cgroup"
  exit
fi

cgroup=$4
mount -t overlay -o "lowerdir=$tools/usr:/usr" overlay /usr
mount -t tmpfs tmpfs /run
printf '127.0.0.1 localhost\n10.77.0.1 node1\n10.77.0.2 node2\n' > "$folder/hosts"
mount --bind "$folder/hosts" /etc/hosts
hostname node1

ip netns add node2
ip link add eth0 type veth peer name eth0 netns node2
ip address add 10.77.0.1/24 dev eth0
ip -n node2 address add 10.77.0.2/24 dev eth0
for link in lo eth0; do
  ip link set "$link" up
  ip -n node2 link set "$link" up
done

mkdir -p "$folder/state" "$folder/cgroup/freezer" /run/gpus
for index in 0 1 2 3; do mknod "/run/gpus/nvidia$index" c 1 3; done
# shellcheck disable=SC2016
node='hostname "$0" && mount --bind "$1/$0" "$2/cgroup/freezer" && exec slurmd -D'
slurmctld -D &
unshare --mount --uts sh -c "$node" node1 "$cgroup" "$folder" &
nsenter --net=/run/netns/node2 unshare --mount --uts sh -c "$node" node2 "$cgroup" "$folder" &
echo started
cat
