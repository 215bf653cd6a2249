# shellcheck shell=bash
# What the scripts share: Debian's packages, and a Python to start from. Git Bash on Windows runs it too.

checkout=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
bootstrap=$checkout/scripts/lib/bootstrap.py
missing_packages=()

# fail STATUS LINE...
fail() {
    printf 'error: ' >&2
    printf '%s\n' "${@:2}" >&2
    exit "$1"
}

on_windows() { [[ $OSTYPE == msys* || $OSTYPE == cygwin* ]]; }

# need "PROGRAM..." PACKAGE...: asks for Debian's packages unless one of the programs is there.
need() {
    local program
    on_windows && return
    for program in $1; do
        command -v "$program" >/dev/null && return
    done
    missing_packages+=("${@:2}")
}

need_wine() { need "wine wine64" wine wine64; }
need_7zip() { need "7zz 7z 7za" 7zip; }

find_python() {
    for python in python3 python python3.14 python3.13 python3.12 python3.11; do
        "$python" -I "$bootstrap" usable >/dev/null 2>&1 && return
    done
    return 1
}

install_missing_packages() {
    local install=(apt-get install -y --no-install-recommends "${missing_packages[@]}") as_root=(env)
    local problem="This machine lacks: ${missing_packages[*]}."
    local command="sudo apt-get update && sudo ${install[*]}"
    command -v apt-get >/dev/null || fail 2 "$problem" "Install them with its package manager. On Debian: $command"
    if [[ $(id -u) != 0 ]]; then
        sudo -n true 2>/dev/null || fail 2 "$problem" "Run this, then try again: $command"
        as_root=(sudo -n env)
    fi
    echo "== Installing ${missing_packages[*]}" >&2
    # One stale repository fails the update, though the others may still serve.
    "${as_root[@]}" apt-get update -qq >&2 || true
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive "${install[@]}" -qq >&2 ||
        fail 3 "apt-get could not install ${missing_packages[*]}." "Put right what it reports above, then run: $command"
}

# Installs what was asked for with `need`, and sets $python.
set_up() {
    find_python || on_windows || missing_packages+=(python3 python3-venv ca-certificates)
    if ((${#missing_packages[@]})); then
        install_missing_packages
    fi
    find_python || fail 2 "No usable Python was found." "Install CPython 3.11 to 3.14 with its venv module, on PATH."
}

# run_python GROUP ARGUMENT...: the Python of .build-env, with requirements/GROUP.txt installed.
run_python() { "$python" -I "$bootstrap" run "$@"; }

# The same in place of this shell, so that a signal reaches it.
exec_python() { exec "$python" -I "$bootstrap" run "$@"; }
