#!/bin/sh
# Hands goal.yaml to a coordinator, on REMIT_MODEL or else the embedded model.
# The agents work in a copy of this folder, which is kept for you to look at.
set -eu

folder=$(mktemp -d "${TMPDIR:-/tmp}/remit-bills.XXXXXX")
(cd "$(dirname "$0")" && cp goal.yaml check.sh power.txt water.txt phone.txt "$folder")
cd "$folder"

echo "In $folder:  remit delegate --file goal.yaml --yes"
[ -n "${REMIT_MODEL:-}" ] || echo "On the embedded model this takes a minute or two, after a download the first time."
echo
status=0
remit delegate --file goal.yaml --yes || status=$?
[ "$status" -le 1 ] || exit "$status"  # it never started, or it waits for you

newest=$(remit goals list --limit 1 2>/dev/null | awk 'NR == 2 { print $1 }')
page=$(remit goals report "$newest" --output "$folder/goal.html")

if [ -f report.txt ]; then printf '\nThe agents wrote report.txt:  %s' "$(cat report.txt)"; fi
printf '\nThe whole story, for a browser:  file://%s\n' "$page"
printf 'To use remit in this shell:  export PATH="%s:$PATH"\n' "$(dirname "$(command -v remit)")"
exit "$status"
