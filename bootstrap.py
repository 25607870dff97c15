"""Set up .venv from the lock file, then run something in it. It needs only Python 3.11 or later, with pip.

python3 bootstrap.py demo     any faceveil command, with the core install
python3 bootstrap.py test     the tests, with every extra; further words go to pytest
python3 bootstrap.py setup    every extra and development tool; --uv is faster, but ignores pip's settings
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
LOCK = ROOT / "requirements.lock"


def install(*, everything: bool, with_uv: bool) -> None:
    wanted = hashlib.sha256(LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    stamp = ENVIRONMENT / f"installed-{'all' if everything else 'core'}-{wanted}"
    if stamp.exists():
        return
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    print(f"Installing into {ENVIRONMENT}; this happens once.", file=sys.stderr)
    installer = [PYTHON, "-m", "pip", "install"]
    if with_uv:
        subprocess.check_call([*installer, "--quiet", "uv==0.14.0"])
        installer = [PYTHON, "-m", "uv", "--system-certs", "pip", "install", "--python", PYTHON]
    options = ["--no-compile", *(["--no-deps", "--requirement"] if everything else ["--constraint"])]
    if subprocess.call([*installer, "--quiet", *options, LOCK, "--editable", ROOT]):
        sys.exit("The installation failed: see the message above.")
    # On every core, where pip would use one. Some packages ship files that do not compile, which does no harm.
    subprocess.call([PYTHON, "-W", "ignore", "-m", "compileall", "-qq", "-j", "0", ENVIRONMENT, ROOT / "src"])
    stamp.touch()


def main(words: list[str]) -> int:
    command = words[0] if words else "--help"
    install(everything=command in ("test", "setup"), with_uv=words == ["setup", "--uv"])
    if command == "setup":
        return 0
    if command == "test":
        os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # the tests already fill every core
        return subprocess.call([PYTHON, "-m", "pytest", "--numprocesses=auto", *words[1:]], cwd=ROOT)
    return subprocess.call([PYTHON, "-m", "faceveil", command, *words[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
