#!/usr/bin/env bash
# Puts the servers and the Node client that the tests start into .tools. A test whose program is missing is skipped.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.tools/bin:$PATH"

missing=()
command -v redis-server >/dev/null || missing+=(redis-server)
command -v llama-server >/dev/null || missing+=('llama.cpp=*=cpu*')
command -v npm >/dev/null || missing+=(nodejs)
if ((${#missing[@]})); then
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    [ -d .tools/conda-meta ] && verb=install || verb=create
    "$conda" "$verb" --quiet --yes --prefix "$PWD/.tools" --override-channels --channel conda-forge "${missing[@]}"
  else
    echo "micromamba would install: ${missing[*]}" >&2
  fi
fi

if command -v npm >/dev/null && [ ! -d .node/node_modules/openai ]; then
  npm install --silent --no-package-lock --prefix .node openai
fi

if ! command -v chromium >/dev/null && command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null
fi
