#!/bin/sh
# Runs suite.yaml on two sizes of SmolLM2, a small local model, and compares the two.
set -eu

suite=$(dirname "$0")/suite.yaml

# Prints the new eval's id.
evaluate() {
    remit evals run "$suite" --model "local:HuggingFaceTB/SmolLM2-$1-Instruct" \
        --tool calculate --tool read_file --max-steps 3 --json | sed 's/.*"id":\([0-9]*\).*/\1/'
}

before=$(evaluate 1.7B)
after=$(evaluate 135M)
remit evals compare "$before" "$after" "$@"
