#!/usr/bin/env bash
# HAProxy, redis-benchmark, redis_exporter and go-redis.
source .ci/common.sh

need_packages curl golang-go golang-gopkg-redis.v5-dev haproxy iproute2 prometheus-redis-exporter redis-tools
need_maybed
cd tests/clients
./with-server.sh ./redis-tools.sh

# Debian's libraries are in a GOPATH.
export GO111MODULE=off GOPATH=/usr/share/gocode CGO_ENABLED=0
gofmt -d go | (! grep .)
go vet ./go
./with-server.sh go test -count=1 ./go
