#!/usr/bin/env bash
# Puts the servers, the Node client and the oldest SDKs that the tests use into .tools and .node. Nothing else on the
# machine is changed. A test whose program is missing is skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.tools/bin:$PATH"

missing=()
command -v redis-server >/dev/null || missing+=(redis-server)
command -v llama-server >/dev/null || missing+=("llama.cpp=*=cpu*")
command -v npm >/dev/null || missing+=(nodejs)
if ((${#missing[@]})); then
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    [ -d .tools/conda-meta ] && verb=install || verb=create
    "$conda" "$verb" --quiet --yes --prefix "$PWD/.tools" --override-channels --channel conda-forge "${missing[@]}" ||
      echo "Could not install ${missing[*]}, so their tests are skipped." >&2
  else
    echo "Without micromamba or conda, the tests of ${missing[*]} are skipped." >&2
  fi
fi

if command -v npm >/dev/null && [ ! -d .node/node_modules/openai ]; then
  npm install --silent --no-package-lock --prefix .node openai
fi

[ -d .tools/oldest ] || .venv/bin/pip install --quiet --no-deps --target .tools/oldest openai==2.0.0 anthropic==0.73.0
