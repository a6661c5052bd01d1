#!/busybox sh
# The guest's first process. It lays a root in memory over the host's, which it cannot change, and starts systemd.
set -e
/busybox mkdir -p /bin /host /packages /memory /guest
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
for share in host packages; do
  mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 $share /$share
done
mount -t tmpfs -o mode=755 tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/packages:/host,upperdir=/memory/upper,workdir=/memory/work overlay /guest

# None of the host's services start, and none of systemd's own that the tests can do without.
cd /guest
rm -rf etc/systemd/system etc/systemd/user etc/fstab etc/docker .dockerenv root/.profile etc/profile.d
mkdir -p etc/systemd/system etc/docker
for unit in ldconfig.service systemd-journal-catalog-update.service systemd-tmpfiles-setup.service \
  systemd-firstboot.service systemd-binfmt.service systemd-udevd.service systemd-udev-trigger.service timers.target; do
  ln -s /dev/null etc/systemd/system/$unit
done
for folder in tmp var/tmp var/lib/docker var/lib/containerd; do
  mkdir -p $folder
  mount -t tmpfs tmpfs $folder
done
echo 0123456789abcdef0123456789abcdef > etc/machine-id
echo 'ada:*:4321:4321::/tmp:/bin/sh' >> etc/passwd
echo 'ada:x:4321:' >> etc/group
while read -r folder; do chmod o+x "./$folder"; done < /searchable

# The host sends a script a line, and gets back its exit code and output.
cat > serve.sh << 'END'
exec < /dev/ttyS1 > /dev/ttyS1
stty raw -echo
echo ready
while read -r script; do
  sh -c "$(echo "$script" | base64 -d)" < /dev/null > /run/stdout 2> /run/stderr
  echo "$? $(base64 -w0 /run/stdout) $(base64 -w0 /run/stderr)"
done
END
cat > etc/systemd/system/serve.service << 'END'
[Unit]
Wants=dbus.service systemd-logind.service
After=dbus.service systemd-logind.service
[Service]
ExecStart=setsid --wait sh /serve.sh
OOMPolicy=continue
END
exec switch_root /guest /usr/lib/systemd/systemd --unit=serve.service
