# remit delegate --file goal.yaml
# It asks you three times: for the specialist, for the password (docs/agents.md has it) and for the command.
title: Open the encrypted export
budget: 0.50
max_spawn_depth: 1
keep: [orders.csv]  # git ignores it, but it is the result

agents:
  - name: export-lead
    system_prompt: >-
      You lead. For work that needs a secret, propose a specialist with only the tools that it needs,
      and hand it that work as a subtask.
    # It can hand on only what it holds itself.
    tools: [propose_agent, create_subtasks, read_file, shell]

tasks:
  - key: open
    title: Have a specialist decrypt orders.csv.enc
    description: |
      The specialist must ask the owner for the secret EXPORT_PASSWORD, and then run:
      openssl enc -d -aes-256-cbc -pbkdf2 -a -pass env:EXPORT_PASSWORD -in orders.csv.enc -out orders.csv
    agent: export-lead
    verifier:
      kind: command
      cmd: openssl dgst -sha256 -r orders.csv | cmp - orders.sha256
      protect: [orders.sha256, orders.csv.enc]
