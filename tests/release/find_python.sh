#!/usr/bin/env bash
# Prints the path of a Python of a version such as 3.10: find_python.sh VERSION FOLDER
#
# It looks on PATH and among those of pyenv and uv. Failing that, it has micromamba, mamba or conda
# install conda-forge's into FOLDER.
set -euo pipefail
version=$1 folder=$2

answer_if_it_runs() {
    if "$1" -c "import ensurepip, sys; assert sys.version.startswith('$version.')" 2> /dev/null; then
        "$1" -c "import sys; print(sys.executable)"
        exit
    fi
}

for python in "python$version" "$folder/bin/python" \
    "$(pyenv root 2> /dev/null)/versions/$version".*/bin/python \
    "$(uv python find --system "$version" 2> /dev/null)"; do
    answer_if_it_runs "$python"
done
for tool in micromamba mamba conda; do
    if command -v "$tool" > /dev/null; then
        "$tool" create --quiet --yes --prefix "$PWD/$folder" --override-channels \
            --channel conda-forge "python=$version" >&2 || continue
        answer_if_it_runs "$folder/bin/python"
    fi
done
echo "Python $version was not found; put python$version on PATH, or install it with pyenv or uv" >&2
exit 1
