"""Run nox sessions on a machine that has only Python: `python dev.py tests`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

root = Path(__file__).resolve().parent
home = root / ".nox" / "launcher"
scripts = home / ("Scripts" if os.name == "nt" else "bin")
if not any(scripts.glob("nox*")):
    venv.create(home, with_pip=True, clear=True, symlinks=os.name != "nt")
    subprocess.run([scripts / "python", "-m", "pip", "install", "--quiet", "nox[uv]"], check=True)
sessions = ["--sessions", *sys.argv[1:]] if sys.argv[1:] else ["--list"]
sys.exit(subprocess.run([scripts / "nox", *sessions], cwd=root).returncode)
