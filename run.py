"""Set dpjax up in ./.venv and run it: `python run.py sweep`, or `python run.py test`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
#: The oldest driver and compute capability that each extra's wheels support.
CUDA_NEEDS = {"cuda": (580, 7.5), "cuda12": (525, 5.2)}


def gpu_extra() -> str:
    """The extra that lets JAX use this machine's NVIDIA driver, or none, with the reason."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    said = subprocess.run(query, capture_output=True, text=True).stdout
    cards = [(int(a), float(b)) for a, b in re.findall(r"^(\d+)\S*, *(\d+\.\d+)", said, re.M)]
    if sys.platform != "linux":
        reason = "JAX uses NVIDIA cards only on Linux, which includes WSL 2"
    elif not cards:
        reason = "nvidia-smi lists no card"
    else:
        for extra, (driver, capability) in CUDA_NEEDS.items():
            if all(own[0] >= driver and own[1] >= capability for own in cards):
                return extra
        reason = f"JAX needs driver {driver} and compute capability {capability}, or later"
    print(f"The GPU will not be used: {reason}.", file=sys.stderr)
    return ""


def interpreter() -> str:
    """The Python that .python-version names, for which every dependency has a build."""
    wanted = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
    own, needed = sys.version_info[:2], tuple(map(int, wanted.split(".")))
    if own == needed:
        return sys.executable
    if found := shutil.which(f"python{wanted}"):
        return found
    if own < needed:
        sys.exit(f"error: dpjax needs Python {wanted}, and python{wanted} is not on the PATH")
    print(f"python{wanted} is not on the PATH, so pip may have to compile.", file=sys.stderr)
    return sys.executable


def install(*names: str) -> None:
    """Install the checkout with these extras, unless that was done for this pyproject.toml."""
    extras = f"[{','.join(filter(None, names))}]" if any(names) else ""
    stamp, wanted = ENVIRONMENT / f"installed{extras}", (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing dpjax{extras} in {ENVIRONMENT}", file=sys.stderr)
    if not PYTHON.exists() and subprocess.call(
        [interpreter(), "-m", "venv", ENVIRONMENT], cwd=ROOT
    ):
        sys.exit("error: the environment could not be made; the message is above")
    if subprocess.call(
        [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}{extras}"]
    ):
        sys.exit(
            "error: the installation failed; pip's message is above. "
            f"If it is about Python's version, delete {ENVIRONMENT}"
        )
    stamp.write_bytes(wanted)


def main(arguments: list[str]) -> int:
    """`test` passes its arguments to pytest; anything else goes to the `dpjax` command."""
    if arguments[:1] == ["test"]:
        install("test")
        return subprocess.call(
            [PYTHON, "-m", "pytest", "-n", "auto", "--maxprocesses", "4", *arguments[1:]], cwd=ROOT
        )
    install(gpu_extra())
    command = [str(PYTHON), "-m", "dpjax", *arguments]
    if os.name == "posix":  # so that signals reach the command, and it has time to save its work
        os.execv(PYTHON, command)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
