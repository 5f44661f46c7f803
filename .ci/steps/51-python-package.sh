#!/usr/bin/env bash
# The Python package: its lints, its types, and its tests on a wheel installed outside the checkout.
source .ci/common.sh

need_packages openssl
need_python_packages python/requirements.txt
need_maybed
root=$PWD
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

share_python_builds
cargo fmt --manifest-path python/Cargo.toml --check
cargo clippy --locked --manifest-path python/Cargo.toml -- -D warnings
ruff check --no-cache python
ruff format --no-cache --check python
(cd python && mypy --strict --cache-dir "$folder/mypy" maybed benchmark.py)

pip wheel --wheel-dir "$folder" ./python
git clone --quiet . "$folder/clone"
cd "$folder"
python -m venv --without-pip from-file from-git
pip --python from-file install maybed-*-abi3-*.whl --requirement "$root/python/requirements.txt"
pip --python from-git install "git+file://$folder/clone#subdirectory=python"

from-file/bin/python -m mypy.stubtest maybed
from-file/bin/python -m pytest --quiet -p no:cacheprovider "$root/python/tests"
"$root/tests/clients/with-server.sh" from-git/bin/python -c '
import maybed, os
words = maybed.Client("127.0.0.1:" + os.environ["PORT"]).create("words", prob=1e-9)
words.add("apple")
assert words.check_many(["apple", "pear"]) == [True, False]'
