#!/usr/bin/env bash
# Installs the coding agents that tests/agents/real starts, and the Node that they need, into $TOOLS_DIR (default ./.tools):
#   install_agents.sh          agents/, the versions below, skipping what is already there
#   install_agents.sh newest   agents-newest/, each agent's newest version
# No agent is run, not even by an install script.
set -euo pipefail

pinned=(@openai/codex@0.177.3 @earendil-works/pi-coding-agent@1.10.0 opencode-ai@1.19.5 @google/gemini-cli@0.72.0)

mkdir -p "${TOOLS_DIR:=$(dirname "${BASH_SOURCE[0]}")/../.tools}"
tools=$(cd "$TOOLS_DIR" && pwd)
case ${1:-pinned} in
    pinned) folder=$tools/agents packages=("${pinned[@]}") ;;
    newest) folder=$tools/agents-newest packages=("${pinned[@]/%@[0-9]*/@latest}") ;;
    *) echo "usage: install_agents.sh [pinned|newest]" >&2 && exit 2 ;;
esac

if [[ ! -x $tools/node/bin/node ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "install_agents.sh: micromamba is needed for Node 22: install it and put it on PATH" >&2
        exit 1
    fi
    echo "Installing Node 22 and ripgrep into $tools/node" >&2
    micromamba create --yes --quiet --prefix "$tools/node" --override-channels --channel conda-forge \
        'nodejs>=22.19,<23' ripgrep
fi

if [[ ${1:-} == newest || $(cat "$folder/installed" 2>/dev/null) != "${packages[*]}" ]]; then
    echo "Installing ${packages[*]} into $folder" >&2
    rm -rf "$folder"
    mkdir -p "$folder/bin"
    export PATH=$tools/node/bin:$PATH
    npm install --prefix "$folder" --ignore-scripts --no-package-lock --no-audit --no-fund --loglevel error "${packages[@]}"
    ln -s ../node_modules/.bin/{codex,pi,gemini} ../../node/bin/{node,rg} "$folder/bin/"
    # OpenCode's install script would choose this build by running it. The baseline one suits any x64 processor.
    case $(uname -m) in x86_64) build=x64-baseline ;; *) build=arm64 ;; esac
    ln -s "../node_modules/opencode-linux-$build/bin/opencode" "$folder/bin/"
    npm list --prefix "$folder" --depth 0 >&2
    echo "${packages[*]}" >"$folder/installed"
fi
