#!/usr/bin/env bash
# Unpacks QEMU, a kernel, and the guest's systemd and Docker into FOLDER. Nothing is installed.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial"
apt=(-qq -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)"
  -o Debug::NoLocking=true -o Acquire::Languages=none)
apt-get "${apt[@]}" update

# Unpacks the packages, and what they need that this machine lacks, with /bin, /sbin and /lib merged into /usr.
unpack() {
  local root=$folder/$1
  shift
  mkdir -p "$work/archives/partial" "$root"/usr/{bin,sbin,lib}
  for name in bin sbin lib; do ln -sfn "usr/$name" "$root/$name"; done
  apt-get "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$@"
  for package in "$work"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$root"
    rm "$package"
  done
}

unpack qemu qemu-system-x86 qemu-system-common qemu-system-data seabios busybox-static
unpack root systemd libpam-systemd dbus dbus-user-session docker.io containerd runc

cd "$work"
kernel=$(apt-cache "${apt[@]}" depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
apt-get "${apt[@]}" download "$kernel"
mkdir -p "$folder/kernel"
dpkg-deb --fsys-tarfile "$kernel"_*.deb | tar --extract --directory "$folder/kernel" --wildcards \
  '*/vmlinuz-*' '*/drivers/virtio/*' '*/9p/*' '*/fs/netfs/*' '*/fs/fscache/*' '*/fs/overlayfs/*'
touch "$folder/installed"
