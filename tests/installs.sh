#!/usr/bin/env bash
# Installs the last commit as a wheel and from its git URL, each in a new environment outside the
# checkout, and trains and predicts there. The first installation and its HOME are read-only.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"

train_and_predict() {
    "$@" train "$checkout/build/demo/tiles" -o tiles.pyramatch
    "$@" predict tiles.pyramatch "$checkout/build/demo/tiles/test/brick/00.png" | grep '^brick '
}

"${PYTHON:-python3}" -m venv wheel
wheel/bin/pip wheel --quiet --no-deps --wheel-dir dist "git+file://$checkout"
wheel/bin/pip install --quiet dist/*.whl
chmod -R a-w wheel
# With the capability dac_override, root would bypass the file permissions.
drop_capability=()
[[ $EUID != 0 ]] || drop_capability=(setpriv --bounding-set=-dac_override)
train_and_predict "${drop_capability[@]}" \
    env -u XDG_CACHE_HOME HOME="$work/wheel" wheel/bin/pyramatch
[[ -z $(find wheel -name '*.nbi') ]]

"${PYTHON:-python3}" -m venv git
git/bin/pip install --quiet "git+file://$checkout"
train_and_predict git/bin/pyramatch
