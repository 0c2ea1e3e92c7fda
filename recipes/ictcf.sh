#!/usr/bin/env bash
# The radiomics protocol on the iCTCF feature table, and from one of its hospitals to the other.
# Usage: recipes/ictcf.sh DATA WORK
set -euo pipefail
table=$1/cohorts/ictcf/features.csv work=$2

time pneumoct train radiomics "$table" -o "$work/all"
pneumoct train radiomics "$table" --model demographic --repeats 2 -o "$work/demographic"
pneumoct compare "$work/all" "$work/demographic"

pneumoct train radiomics "$table" --subset "site=HUST-Union Hospital" --test-share 0 --repeats 2 -o "$work/union"
pneumoct evaluate "$work/union" "$table" --subset "site=HUST-Liyuan Hospital" -o "$work/union-on-liyuan"
