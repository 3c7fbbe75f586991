#!/bin/sh
# Passes if report.txt has the total of the bills, and no amount but that and the amounts due.
# The agents are shown what this prints, so it never names the right amount.
[ -f report.txt ] || { echo "There is no report.txt."; exit 1; }

LC_ALL=C awk '
  function cents(amount) { gsub(/[$,]/, "", amount); return sprintf("%.2f", amount * 100) }
  FILENAME != "report.txt" {
    line = tolower($0)
    if (sub(/.*amount due/, "", line) && match(line, /[0-9][0-9,]*\.[0-9][0-9]/)) {
      amount = cents(substr(line, RSTART, RLENGTH)); due[amount]; total += amount
    }
    next
  }
  {
    for (rest = $0; match(rest, /-?\$[0-9][0-9,]*(\.[0-9]+)?|-?[0-9][0-9,]*\.[0-9]+/); rest = substr(rest, RSTART + RLENGTH)) {
      written = substr(rest, RSTART, RLENGTH)
      if (cents(written) + 0 == total) found = 1
      else if (!(cents(written) in due)) wrong = written
    }
  }
  END {
    if (wrong != "") { print "report.txt says " wrong ", which is neither an amount due nor their total."; exit 1 }
    if (!found) { print "report.txt does not give the total of the amounts due."; exit 1 }
    print "The total in report.txt matches the bills."
  }
' power.txt water.txt phone.txt report.txt
