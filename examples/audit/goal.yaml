# remit delegate --file goal.yaml
# Exit 0: the docs agree with the code. 1: they don't, or the audit failed. 3: it ran out of budget.
title: Audit the docs against the code
budget: 0.50
timeout: 10m

agents:
  - name: docs-auditor
    system_prompt: You check documentation against source code. You quote both exactly, and never guess.
    tools: [list_files, read_file, search_files, write_file]

tasks:
  - key: audit
    title: Check each claim in docs/ against the code in src/
    description: |
      Write audit.json: a list with one object for each claim that a page in docs/ makes about the code, such as
      {"doc": "docs/a.md", "doc_quote": "...", "code": "src/a.py", "code_quote": "...", "agrees": true}
      Copy each quote exactly from its file. Cover every page.
    agent: docs-auditor
    # Is the audit sound? If not, the auditor is told why and tries again. A finding doesn't count against it.
    verifier:
      kind: command
      cmd: python3 -I check.py evidence  # -I, so that it imports no file that an agent wrote
      protect: [check.py, docs, src]

# Are the docs right? If not, the goal ends as stuck, with the findings as its reason.
verifier:
  kind: command
  cmd: python3 -I check.py findings
