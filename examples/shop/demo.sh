#!/bin/sh
# Has Remit fix this folder's failing tests, on REMIT_MODEL or else the embedded model.
# The agents work in a new repository with a copy of the files, which is kept for you to look at.
set -eu

folder=$(mktemp -d "${TMPDIR:-/tmp}/shop.XXXXXX")
(cd "$(dirname "$0")" && cp AGENTS.md .gitignore pytest.ini ./*.py "$folder")
cd "$folder"
# Without your own git settings, which might ask to sign the commit.
plain_git() { GIT_CONFIG_GLOBAL=/dev/null git -c user.name=Remit -c user.email=remit@localhost "$@"; }
plain_git init --quiet --initial-branch main
plain_git add .
plain_git commit --quiet --message "A cart with two bugs"

echo "In $folder:"
echo '  remit delegate "Fix the failing tests" --verify "pytest -q" --budget 2 --yes'
[ -n "${REMIT_MODEL:-}" ] || echo "On the embedded model this takes a few minutes, after a download the first time."
echo
status=0
# With no sandbox it asks before pytest runs what the agents wrote, so it keeps the terminal.
remit delegate "Fix the failing tests" --verify "pytest -q" --budget 2 --yes --no-stdin || status=$?
[ "$status" -le 1 ] || exit "$status"  # it never started, or it waits for you

newest=$(remit goals list --limit 1 2>/dev/null | awk 'NR == 2 { print $1 }')
[ "$status" -eq 0 ] && printf '\nThe verified change' || printf '\nThis change did not pass the check'
printf ', from `remit goals diff %s`:\n\n' "$newest"
remit goals diff "$newest"
if plain_git diff --quiet; then
  printf '\nYour files are as they were. To take the change anyway:  remit goals apply %s\n' "$newest"
else
  printf '\nIt is in the folder now. To take it out again:  remit goals undo %s\n' "$newest"
fi

page=$(remit goals report "$newest" --output "$folder.html")
printf '\nThe whole story, for a browser:  file://%s\n' "$page"
printf 'To use remit in this shell:  export PATH="%s:$PATH"\n' "$(dirname "$(command -v remit)")"
exit "$status"
