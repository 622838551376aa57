"""Setting up what it takes to run another platform's Python on this machine."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from platforms import PYTHON, ROOT, Platform, run


def need_from_debian(*packages: str) -> None:
    if subprocess.run(["dpkg", "--status", *packages], capture_output=True).returncode:
        apt = ["sudo"] * (os.geteuid() != 0) + ["apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--no-install-recommends", *packages, stdout=subprocess.DEVNULL)


def install(platform: Platform, packages: Path, groups: list[str]) -> None:
    """Put the platform's wheel into a folder of packages, with what it and those groups need."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needs = project["project"]["dependencies"]
    needs += [need for group in groups for need in project["dependency-groups"][group]]
    if platform.system == "Windows":
        needs += ["colorama", "tzdata"]  # pip tests a requirement's markers against this machine.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-compile"]
    pip += [f"--target={packages}", f"--python-version={PYTHON}", "--only-binary=:all:"]
    pip += [f"--platform={tag}" for tag in platform.accepted_tags]
    done = packages / "requirements.txt"
    if not done.exists() or not set(needs) <= set(done.read_text().splitlines()):
        run(*pip, *needs)
        done.write_text("\n".join(needs))
    run(*pip, "--no-deps", platform.wheel())
