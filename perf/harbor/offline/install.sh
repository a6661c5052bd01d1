#!/usr/bin/env bash
# Installs Harbor, the servers, a Debian root and several Pythons into FOLDER. It needs root on Debian 12, and micromamba.
set -euo pipefail
mkdir -p "$1"
cd "$1"

if [ ! -x harbor/bin/harbor ]; then
  # Later versions of Compose ask Buildx for its version, which conda-forge's build does not know.
  micromamba create -q -y -p "$PWD/harbor" -c conda-forge python=3.12 pip docker-compose=2.33
  harbor/bin/pip install -q harbor==0.26.0
fi

# These are unpacked, because installing them would start services.
if [ ! -d tools ]; then
  mkdir -p tools.new
  (
    cd tools.new
    apt-get download -qq debootstrap docker-registry nginx dnsmasq-base docker.io containerd runc tini \
      iptables libip4tc2 libip6tc2 libxtables12 libnftnl11 libnftables1 libjansson4 libnetfilter-conntrack3 libnfnetlink0 libmnl0
    for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
    ln -s xtables-legacy-multi usr/sbin/iptables
  )
  mv tools.new tools
fi

if [ ! -d layers/debian ]; then
  rm -rf layers/debian.new
  mkdir -p layers
  DEBOOTSTRAP_DIR=$PWD/tools/usr/share/debootstrap tools/usr/sbin/debootstrap --variant=minbase \
    --include=ca-certificates,curl,python3,tmux bookworm layers/debian.new > debootstrap.log
  (cd layers/debian.new && rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/*_* usr/share/{doc,man,locale,info}/* dev/*)
  # As in the official images, installing a package starts no service.
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin layers/debian.new/usr/sbin/policy-rc.d
  mv layers/debian.new layers/debian
fi

for version in 3.10 3.11 3.12 3.13; do
  [ -d "layers/python$version" ] && continue
  prefix=$PWD/layers/python$version.new/usr/local
  micromamba create -q -y -p "$prefix" --relocate-prefix /usr/local --always-copy -c conda-forge "python=$version" pip
  # As in the official images, /usr/local has no programs but Python's.
  find "$prefix/bin" -mindepth 1 ! -name 'python*' ! -name 'pip*' -delete
  find "$prefix/include" -mindepth 1 -maxdepth 1 ! -name 'python*' -exec rm -r {} +
  rm -rf "$prefix"/{conda-meta,man,sbin,share,x86_64-conda*} "$prefix"/lib/{*.a,pkgconfig}
  mv "layers/python$version.new" "layers/python$version"
done
