# shellcheck shell=bash
# Sourced by every step, which runs at the top of the repository.
set -euo pipefail

# Installs those of the Debian packages that are missing.
need_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>&1) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# Installs a folder's locked npm packages.
need_node_modules() {
  npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel error
}

# Puts a Python environment with the given requirements first on the path.
need_python_packages() {
  [[ -d .venv ]] || python3 -m venv .venv
  PATH=$PWD/.venv/bin:$PATH
  pip install --quiet --disable-pip-version-check --requirement "$1"
}

# Puts a package of conda-forge first on the path. It needs micromamba.
need_conda_package() {
  local prefix=$PWD/.conda/${1%%=*}
  [[ -d $prefix/bin ]] || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$1"
  PATH=$prefix/bin:$PATH
}

# Makes every build of the Python package quick, and share its compiled dependencies with the others.
share_python_builds() {
  CARGO_TARGET_DIR=$(realpath "${CARGO_TARGET_DIR:-target}")/python
  export CARGO_TARGET_DIR MATURIN_PEP517_ARGS="--profile dev" MATURIN_PEP517_USE_BASE_PYTHON=1
  export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PYTHONDONTWRITEBYTECODE=1
}

# Builds the binary that outside clients are tested against, and names it in MAYBED.
need_maybed() {
  cargo build --locked --workspace
  MAYBED=$(realpath "${CARGO_TARGET_DIR:-target}/debug/maybed")
  export MAYBED
}
