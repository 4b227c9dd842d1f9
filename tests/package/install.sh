#!/usr/bin/env bash
# install.sh PYTHON REQUIREMENT: installs stepbox into a new environment and runs main_job.py there.
set -euo pipefail

python=$1 requirement=$2
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m venv --without-pip "new env"
"$python" -m pip --python "new env/bin/python" install --quiet "$requirement"
PATH="$scratch/new env/bin:$PATH" "new env/bin/python" -I "$checkout/tests/package/main_job.py"
