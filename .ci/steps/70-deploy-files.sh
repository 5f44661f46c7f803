#!/usr/bin/env bash
# The Prometheus settings, the alert rules, the Compose files and the systemd unit.
source .ci/common.sh

need_packages docker-compose systemd
need_maybed
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

# Unpacked and not installed, since installing the package starts a server.
apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq
(cd "$folder" && apt-get download -qq prometheus && dpkg --extract prometheus_*.deb .)
promtool=$folder/usr/bin/promtool
"$promtool" check config --syntax-only deploy/prometheus.yml
"$promtool" check rules deploy/alerts.yml
"$promtool" test rules tests/deploy/alerts.test.yml

# This only reads the files, and needs no Docker. Debian's Compose is older than the key `name`.
for file in deploy/compose*.yaml; do
  sed '/^name:/d' "$file" | docker-compose --project-directory deploy --file - config --quiet
done

sed "s|/usr/local/bin/maybed|$MAYBED|" deploy/maybed.service >"$folder/maybed.service"
# It only warns of a line that it does not understand.
complaints=$(systemd-analyze verify "$folder/maybed.service" 2>&1) || { echo "$complaints"; exit 1; }
if grep maybed <<<"$complaints"; then exit 1; fi
systemd-analyze security --offline true --threshold 20 "$folder/maybed.service" | tail -n 1
