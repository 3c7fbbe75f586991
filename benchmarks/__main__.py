"""Run benchmarks one after another, each in a process of its own, on an otherwise idle machine."""

import subprocess
import sys

ALL = ("runtime", "scale", "server", "gateway", "search", "insight", "pages", "capacity", "workspaces")

for name in sys.argv[1:] or ALL:
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
