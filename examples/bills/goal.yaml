# No tasks are listed, so a coordinator plans them and proposes the agents.
title: Add up the bills
description: >-
  Find the amount due in power.txt, in water.txt and in phone.txt.
  Add up the three amounts with the calculate tool, and write the total to report.txt.
budget: 0.50
max_steps: 12
verifier:
  kind: command
  cmd: sh check.sh
  protect: [check.sh, power.txt, water.txt, phone.txt]
