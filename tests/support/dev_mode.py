"""Scripts under Python's development mode, which reports unclosed resources and misuse of asyncio."""

import re
import subprocess
import sys


def run_in_dev_mode(code, *arguments):
    """Its stderr leaves out asyncio's reports of slow callbacks, which any busy machine causes."""
    command = [sys.executable, "-X", "dev", "-c", code, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    ended.stderr = re.sub(r"(?m)^Executing <.* took [\d.]+ seconds\n", "", ended.stderr)
    return ended
