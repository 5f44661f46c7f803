#!/usr/bin/env bash
# The server on a disk that is really full: a small tmpfs that only this step can see.
source .ci/common.sh

need_packages mount util-linux
need_maybed
unshare --mount tests/deploy/full-disk.sh
