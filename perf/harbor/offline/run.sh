#!/usr/bin/env bash
# run.sh FOLDER COMMAND... runs the command in namespaces with no route out. Inside, one address is the name server, the
# registries, the package mirror and uv's installer, and a private Docker engine runs. Everything ends with the command.
set -euo pipefail
folder=$(realpath "$1")
address=10.77.0.1
names=(packages.test astral.sh ghcr.io docker.io index.docker.io registry-1.docker.io)

if [ $$ != 2 ]; then
  trap 'sleep 1; find /sys/fs/cgroup -depth -type d -path "*/clawtree-harbor-$$*" -delete' EXIT
  CGROUP=clawtree-harbor-$$ setpriv --pdeathsig KILL unshare --net --pid --fork --mount --mount-proc --kill-child \
    "$folder/tools/usr/bin/tini-static" -- bash "$0" "$@"
  exit
fi
shift

export PATH=$PATH:$folder/tools/usr/sbin:$folder/tools/usr/bin
with_libraries=(env "LD_LIBRARY_PATH=$folder/tools/usr/lib/x86_64-linux-gnu" "XTABLES_LIBDIR=$folder/tools/usr/lib/x86_64-linux-gnu/xtables")
mount -t tmpfs -o mode=755 tmpfs /run
ip link set lo up
ip address add $address/32 dev lo
mkdir -p "$folder/logs" /run/docker-client/cli-plugins /run/certificates

echo "nameserver $address" > /run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf
"${with_libraries[@]}" dnsmasq --conf-file=/dev/null --no-resolv --no-hosts --pid-file --bind-interfaces \
  --listen-address=$address --local=/#/ "--host-record=$(IFS=,; echo "${names[*]}"),$address"

if [ ! -f "$folder/server.crt" ]; then
  key=(-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650)
  openssl req "${key[@]}" -subj /CN=stand-in -keyout "$folder/ca.key" -out "$folder/ca.crt" -addext keyUsage=keyCertSign
  openssl req "${key[@]}" -subj /CN=packages.test -keyout "$folder/server.key" -out "$folder/server.crt" \
    -CA "$folder/ca.crt" -CAkey "$folder/ca.key" -addext basicConstraints=CA:FALSE \
    -addext "subjectAltName=$(IFS=,; echo "${names[*]/#/DNS:}")"
fi 2> "$folder/logs/openssl"
cp "$folder/ca.crt" /run/certificates/ca-certificates.crt
mount --bind /run/certificates /etc/ssl/certs
export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt

cat > /run/registry.yml << EOF
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: $folder/registry}}
http: {addr: "127.0.0.1:5000", relativeurls: true}
EOF
docker-registry serve /run/registry.yml &> "$folder/logs/registry" &

cat > /run/nginx.conf << EOF
user root;
pid /run/nginx.pid;
events {}
http {
  access_log $folder/logs/requests;
  client_body_temp_path /run/nginx; proxy_temp_path /run/nginx; fastcgi_temp_path /run/nginx;
  uwsgi_temp_path /run/nginx; scgi_temp_path /run/nginx;
  sendfile on;
  server {
    listen $address:80;
    listen $address:443 ssl;
    ssl_certificate $folder/server.crt;
    ssl_certificate_key $folder/server.key;
    root $folder/mirror;
    autoindex on;
    location /v2/ { proxy_pass http://127.0.0.1:5000; proxy_buffering off; }
  }
}
EOF
nginx -e "$folder/logs/nginx" -c /run/nginx.conf

cat > /run/daemon.json << EOF
{"data-root": "$folder/docker", "deprecated-key-path": "/run/key.json", "cgroup-parent": "$CGROUP", "group": "root"}
EOF
"${with_libraries[@]}" dockerd --config-file /run/daemon.json &> "$folder/logs/docker" &
engine=$!
ln -s "$folder"/harbor/bin/docker-compose /run/docker-client/cli-plugins
export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=/run/docker-client
until docker version &> /dev/null; do
  kill -0 $engine || { cat "$folder/logs/docker" >&2; exit 1; }
  sleep 0.5
done
# An earlier command may have been cut short.
docker ps -aq | xargs -r docker rm -fv > /dev/null
docker network prune -f > /dev/null

"${PYTHON:-python}" "$(dirname "$0")/images.py" "$folder"
"$@"
