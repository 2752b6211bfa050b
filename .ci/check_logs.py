"""Check `streampr eval` against the public logs listed in a folder's expected.json."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

folder = Path(sys.argv[1])
cases = json.loads((folder / "expected.json").read_text())
failed = 0
for case in cases:
    command = [sys.executable, "-m", "streampr", "eval", folder / case["file"], "--json"]
    result = json.loads(subprocess.check_output(command + shlex.split(case["flags"])))
    found, expected = result["average_precision"], case["average_precision"]
    right = found is expected if None in (found, expected) else abs(found - expected) <= 1e-12
    right = right and all(result[key] == case[key] for key in ("rows", "skipped", "positives"))
    print(f"{'ok' if right else 'WRONG':5} {case['file']}: AP {found}, expected {expected}")
    failed += not right
print(f"logs: {len(cases) - failed} passed, {failed} failed")
sys.exit(bool(failed))
