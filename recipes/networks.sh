#!/usr/bin/env bash
# Cross-validates and trains the shipped networks; the settings are the commands' defaults.
# About 90 minutes on two cores. Run it again to resume.
# Usage: recipes/networks.sh DATA WORK
set -euo pipefail
here=$(dirname "$0")
data=$1 work=$2

[ -f "$work/lobes.csv" ] || python "$here/prepare_data.py" "$data" "$work"
for kind in lobes segmentation; do
  for fold in 0 1 2 3; do
    model=$work/$kind-$fold
    [ -d "$model" ] || pneumoct train $kind "$work/$kind.csv" --hold-out $fold -o "$model"
    pneumoct evaluate "$model" "$work/$kind.csv" --fold $fold -o "$model-test"
  done
  [ -d "$work/$kind-all" ] || pneumoct train $kind "$work/$kind.csv" -o "$work/$kind-all"
done
python "$here/summarise_folds.py" "$work"
python "$here/score_floor.py" "$work"
echo "To ship: copy $work/KIND-all to src/pneumoct/segment/weights/KIND."
