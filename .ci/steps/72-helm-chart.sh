#!/usr/bin/env bash
# The Helm chart: lint, Kubernetes's schemas, and its pods as processes on a network of their own.
source .ci/common.sh

need_packages iproute2 mount openssl util-linux
need_conda_package kubernetes-helm=4.2
need_python_packages tests/clients/requirements.txt
need_python_packages tests/deploy/requirements.txt
need_maybed
helm lint --strict deploy/helm --set image=maybed
# Every pod ends with the process namespace, however the test ends.
timeout 300 unshare --net --mount --pid --fork --kill-child --mount-proc python -B tests/deploy/chart.py
