#!/usr/bin/env bash
# The slice ensemble on UCSD's official split and then on Soares, with and without lung masking
# and window normalisation. About 20 minutes on one core.
# Usage: recipes/ucsd.sh DATA WORK [BACKBONES]
set -euo pipefail
here=$(dirname "$0")
data=$1 work=$2 backbones=${3:-vgg16,resnet50,inception_v3}

study() {
  model=$work/$1
  [ -d "$model" ] || pneumoct train slice-ensemble "$data/cohorts/ucsd/manifest.csv" -o "$model" \
    --backbones "$backbones" "${@:2}"
  [ -d "$model-soares" ] || pneumoct evaluate "$model" "$data/cohorts/soares/manifest.csv" -o "$model-soares"
}
study masked
study as-they-came --no-lung-mask --no-normalise
study masked-pooled --pool
study as-they-came-pooled --no-lung-mask --no-normalise --pool
python "$here/classifier_table.py" "$work"/{as-they-came,masked}{,-pooled}{,-soares}
