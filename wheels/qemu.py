"""Run Python for Linux on Arm under QEMU, with the aarch64 wheel from dist/ installed in it.

The arguments are Python's. The system's libraries are the oldest that the wheel allows.
"""

import os
import sys

from foreign import install, need_from_debian
from platforms import PLATFORMS, PYTHON, gcc_for, python_for

if __name__ == "__main__":
    arm = PLATFORMS["linux-aarch64"]
    need_from_debian("qemu-user")
    python = python_for(arm)
    install(arm, python / "lib" / f"python{PYTHON}" / "site-packages", groups=[])
    system = gcc_for(arm) / "aarch64-conda-linux-gnu" / "sysroot"
    os.environ.pop("OPENBLAS_CORETYPE", None)  # This machine's kernel would not suit Arm.
    qemu = "qemu-aarch64", "-cpu", "neoverse-n1", "-L", system
    os.execvp(qemu[0], [*qemu, python / "bin" / "python", *sys.argv[1:]])
