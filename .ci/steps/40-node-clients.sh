#!/usr/bin/env bash
# npm's bloomd with a real word list and telnet beside it, node-redis and ioredis.
source .ci/common.sh

need_packages telnet wamerican
need_node_modules tests/clients
need_maybed
cd tests/clients
npx eslint --max-warnings 0
./with-server.sh node --test
