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
# A .venv made under PYTHON holds no packages: it borrows that environment's.
borrowed=$venv/borrowed

python_is_in_venv() {
  [[ $(dirname "$python") -ef $venv/bin ]]
}

# A library serves one torch, so another environment gets a build folder of its own.
build=$root/build
if [[ -n ${PYTHON:-} ]] && { [[ -e $borrowed ]] || ! python_is_in_venv; }; then
  build=$root/build/external
fi
build=${SCENEOPS_BUILD:-$build}
PATH=$(dirname "$python"):$PATH
export PYTHONPATH=$build/stage${PYTHONPATH:+:$PYTHONPATH}

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# Installs a requirements file into .venv, once for each version of it. Never touches $PYTHON.
install_requirements() {
  local stamp=$venv/installed-${1##*/}
  if [[ -z ${PYTHON:-} ]] && ! cmp -s "$1" "$stamp"; then
    "$python" -m pip install --quiet --no-compile --requirement "$1"
    cp "$1" "$stamp"
  fi
}

site_packages() {
  "$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

make_environment() {
  if [[ -z ${PYTHON:-} ]]; then
    if [[ -e $borrowed ]]; then
      python3 -m venv --clear "$venv"
    elif [[ ! -x $python ]]; then
      python3 -m venv "$venv"
    fi
    [[ -x $venv/bin/pip ]] || "$python" -m pip --version &>/dev/null || "$python" -m ensurepip
    [[ -e $venv/installed-requirements.txt ]] || echo "Installing torch and the tools into .venv"
    install_requirements "$root/requirements.txt"
  elif [[ $build == "$root/build/external" && (! -e $venv || -e $borrowed) ]] && ! python_is_in_venv; then
    "$python" -m venv --clear --without-pip "$venv"
    touch "$borrowed"
    "$python" -c 'import site, sys
for folder in [*site.getsitepackages(), site.getusersitepackages()]:
    if folder in sys.path:
        print(f"import site; site.addsitedir({folder!r})")' >"$(site_packages)/borrowed.pth"
  fi
}

# Empty leaves the choice to CMake, which takes this machine's GPUs. Without any, one is enough.
architectures() {
  if [[ -n ${TORCH_CUDA_ARCH_LIST:-} ]]; then
    echo "$TORCH_CUDA_ARCH_LIST"
  elif ! nvidia-smi --list-gpus &>/dev/null; then
    echo 9.0+PTX
  fi
}

# Sets `environment` to build/torch-RELEASE, which has that torch and is kept for the next run.
make_torch_environment() {
  local release=$1 torch=torch==$1
  [[ $release =~ ^(newest|[0-9]+(\.[0-9]+)+)$ ]] ||
    fail "expected 'newest' or a release of torch such as 2.16.0, got '$release'"
  [[ $release != newest ]] || torch=torch
  environment=$root/build/torch-$release
  [[ -x $environment/bin/python ]] || python3 -m venv "$environment"
  "$environment/bin/python" -m pip install --quiet --upgrade "$torch"
}
