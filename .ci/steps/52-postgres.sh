#!/usr/bin/env bash
# maybed follow, against Debian's PostgreSQL. Each test starts a cluster of its own.
source .ci/common.sh

need_packages postgresql openssl
need_python_packages postgres/tests/requirements.txt
need_maybed
share_python_builds
pip install --force-reinstall ./python

ruff check --no-cache --config python/pyproject.toml postgres
ruff format --no-cache --config python/pyproject.toml --check postgres
mypy --strict --cache-dir /dev/null postgres/benchmark.py
pytest --quiet -p no:cacheprovider postgres/tests
