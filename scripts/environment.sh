# Sourced by the other scripts. Sets root, build and python, and defines the steps they share.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
if [[ -n ${PYTHON:-} ]]; then
  python=$(command -v -- "$PYTHON") || { echo "PYTHON: cannot run '$PYTHON'" >&2; exit 1; }
  [[ $python == /* ]] || python=$PWD/$python
else
  python=$venv/bin/python
fi
# A library serves one torch, so another environment gets a build folder of its own.
build=$root/build
[[ $(dirname "$python") -ef $venv/bin || -z ${PYTHON:-} ]] || build=$root/build/external
PATH=$(dirname "$python"):$PATH
export PYTHONPATH=$build/stage${PYTHONPATH:+:$PYTHONPATH}

# Installs a requirements file into .venv, once for each version of it. Never touches $PYTHON.
install_requirements() {
  local stamp=$venv/installed-${1##*/}
  if [[ -z ${PYTHON:-} ]] && ! cmp -s "$1" "$stamp"; then
    "$python" -m pip install --quiet --no-compile --requirement "$1"
    cp "$1" "$stamp"
  fi
}
