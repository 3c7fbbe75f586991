#!/bin/sh
# Hands goal.yaml to a coordinator, on REMIT_MODEL or else the embedded model.
# The agents work in a copy of this folder, which is kept for you to look at.
set -eu

folder=$(mktemp -d "${TMPDIR:-/tmp}/remit-bills.XXXXXX")
(cd "$(dirname "$0")" && cp goal.yaml check.sh power.txt water.txt phone.txt "$folder")
cd "$folder"

echo "In $folder:  remit delegate --file goal.yaml --yes"
echo "On the embedded model this takes about two minutes, after a download the first time."
echo
status=0
remit delegate --file goal.yaml --yes || status=$?

if [ -f report.txt ]; then printf '\n%s/report.txt says:\n%s\n' "$folder" "$(cat report.txt)"; fi
printf '\nTo use those commands in this shell:  export PATH="%s:$PATH"\n' "$(dirname "$(command -v remit)")"
exit "$status"
