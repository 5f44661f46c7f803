#!/usr/bin/env bash
# A group under partitions, kills, pauses and a lost disk, on a network that only this step can see.
source .ci/common.sh

need_packages iproute2 mount nftables util-linux
need_python_packages tests/clients/requirements.txt
need_maybed
# Every node ends with the process namespace, however the test ends.
timeout 300 unshare --net --mount --pid --fork --kill-child --mount-proc python -B tests/partitions/main.py
