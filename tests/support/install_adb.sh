#!/usr/bin/env bash
# Unpacks adb and adbd into FOLDER. Nothing is installed, since the package would start adbd as a service.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial cache

# adbd came to Debian 12 as a backport.
. /etc/os-release
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
  awk -v release="$VERSION_CODENAME" '$1 == release && !found++ { print $2 }')
[ -n "$mirror" ] || { echo "apt has no source for $VERSION_CODENAME; the Android tests need Debian 12 or later" >&2; exit 1; }
suites=("$VERSION_CODENAME")
[ "$VERSION_CODENAME" != bookworm ] || suites+=(bookworm-backports)
for suite in "${suites[@]}"; do echo "deb $mirror $suite main"; done > sources.list

apt=(-qq -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::State::lists=$work/lists"
  -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none)
apt-get "${apt[@]}" update
packages=(adb adbd android-lib{base,boringssl,cutils,log,ziparchive})
others=$(apt-cache "${apt[@]}" depends "${packages[@]/%//${suites[-1]}}" |
  awk '$1 == "Depends:" && $2 ~ /^lib(protobuf|usb|brotli|lz4|zstd)/ { print $2 }' | sort -u)
apt-get "${apt[@]}" download "${packages[@]/%//${suites[-1]}}" $others
for package in *.deb; do dpkg -x "$package" "$folder"; done
