"""`evidence` fails unless audit.json covers every page with real quotes. `findings` fails if a claim is wrong."""

import json
import sys
from pathlib import Path

KEYS = {"doc": str, "doc_quote": str, "code": str, "code_quote": str, "agrees": bool}


def words(text):
    return " ".join(text.split())


def evidence(claims):
    files = {"doc": set(Path("docs").rglob("*.md")), "code": set(Path("src").rglob("*.py"))}
    for claim in claims:
        for side, paths in files.items():
            path, quote = Path(claim[side]), words(claim[f"{side}_quote"])
            if not (quote and path in paths and quote in words(path.read_text(encoding="utf-8"))):
                yield f"{path} is not a {side} file that says {quote!r}."
    for page in sorted(files["doc"] - {Path(claim["doc"]) for claim in claims}):
        yield f"No claim of {page} was checked."


def findings(claims):
    for claim in claims:
        if not claim["agrees"]:
            yield "{doc} says {doc_quote!r}, but {code} has {code_quote!r}.".format(**claim)


def read_claims():
    try:
        claims = json.loads(Path("audit.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        sys.exit(f"audit.json can't be read: {error}")
    if not isinstance(claims, list) or not all(map(is_claim, claims)):
        sys.exit(f"audit.json must be a list of objects with {', '.join(KEYS)}. `agrees` is true or false.")
    return claims


def is_claim(claim):
    return isinstance(claim, dict) and all(isinstance(claim.get(key), kind) for key, kind in KEYS.items())


if __name__ == "__main__":
    check, claims = {"evidence": evidence, "findings": findings}[sys.argv[1]], read_claims()
    if problems := list(check(claims)):
        sys.exit("\n".join(problems))
    print(f"{len(claims)} claims were checked.")
