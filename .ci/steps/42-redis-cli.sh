#!/usr/bin/env bash
# redis-cli.
source .ci/common.sh

need_packages redis-tools wamerican
need_maybed
tests/clients/with-server.sh tests/clients/redis-cli.sh
