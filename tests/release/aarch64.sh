#!/usr/bin/env bash
# Runs pytest on this tree under an emulated AArch64 Python: aarch64.sh FOLDER [PYTEST ARGUMENTS]
#
# The first run fills FOLDER with qemu-user, the distribution's arm64 Python and the aarch64
# wheels. That needs Debian's apt, but not root, and installs nothing outside FOLDER.
set -euo pipefail
folder=$(realpath -m "$1")
shift
cd "$(dirname "$0")/../.."
host_python=${PYTHON:-python3}
unset PYTHONDONTWRITEBYTECODE  # compiling a module is slow under emulation

# unpack ARCHITECTURE PACKAGE...: with their dependencies, into $folder/ARCHITECTURE
unpack() {
    local state=$folder/apt-$1 root=$folder/$1
    local apt=(apt-get -qq -o "APT::Architecture=$1" -o "APT::Architectures=$1"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
        -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
    shift
    mkdir -p "$state/lists/partial" "$state/debs/partial" "$root"
    touch "$state/status"
    "${apt[@]}" update || true  # a source that lacks this architecture does no harm
    "${apt[@]}" -o "Dir::Cache::archives=$state/debs" install --download-only --no-install-recommends "$@"
    for package in "$state"/debs/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -r "$state"
}

set_up() {
    local host version
    host=$(dpkg --print-architecture)
    unpack "$host" qemu-user-static
    unpack arm64 python3 libstdc++6
    [ -e "$folder/arm64/lib" ] || ln -s usr/lib "$folder/arm64/lib"
    version=$(readlink "$folder/arm64/usr/bin/python3")

    # Python takes this script for its own executable, so that tests can start it again.
    mkdir -p "$folder/bin"
    cat > "$folder/bin/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/arm64/usr" PYTHONPATH="\${PYTHONPATH:+\$PYTHONPATH:}\$TILECAST_SOURCE"
exec "$folder/$host/usr/bin/qemu-aarch64-static" -cpu "\${QEMU_CPU:-neoverse-n1}" \\
    -L "$folder/arm64" -0 "\$0" "$folder/arm64/usr/bin/$version" "\$@"
END
    chmod +x "$folder/bin/python"

    "$host_python" tests/release/requirements.py > "$folder/requirements.txt"
    "$host_python" -m pip install --quiet --no-compile --upgrade --only-binary=:all: \
        --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 \
        --platform manylinux_2_27_aarch64 --python-version "${version#python}" \
        --target "$folder/arm64/usr/lib/python3/dist-packages" \
        --requirement "$folder/requirements.txt" pytest pytest-xdist hypothesis ml_dtypes
    touch "$folder/ready"
}

[ -e "$folder/ready" ] || set_up

export TILECAST_SOURCE=$PWD/src
export TILECAST_OTHER_HOST=$folder/fingerprints-$$.json
trap 'rm -f "$TILECAST_OTHER_HOST"' EXIT
PYTHONPATH=src:tests "$host_python" -c \
    "from support.operations import print_fingerprints as p; p()" > "$TILECAST_OTHER_HOST"
"$folder/bin/python" -m pytest -q "$@"
