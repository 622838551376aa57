"""Reading a wheel's compiled module, to see that it is whole and needs only what its system has."""

import re
import sys
import tempfile
import zipfile

import lief
from platforms import ABI, MACOS, Platform

X86_LEVELS = "amx", "avx512", "avxvnni", "avx2", "portable"
ARM_LEVELS = "i8mm", "neon", "portable"
SYSTEM_LIBRARIES = {
    # auditwheel has checked the versions of these, and has put libgomp into the wheel.
    "Linux": r"(lib(c|m|dl|pthread|gcc_s)|libgomp-\w+|ld-linux-[\w-]+)\.so[.\d]*",
    # The api-ms-win libraries are the C library and the kernel's calls, as of Windows 10.
    "Windows": rf"(kernel32|ntdll|python{ABI}|api-ms-win-(crt|core)-[\w-]+)\.dll",
    "Darwin": r"/usr/lib/libSystem\.B\.dylib",
}


def _macos_faults(module: lief.MachO.Binary, platform: Platform) -> list[str]:
    """The linker lets any symbol be undefined, on the word that Python will bring it."""
    # A weak binding only offers to share a symbol that the module defines itself.
    needed = [bound for bound in module.bindings if bound.binding_class.name != "WEAK"]
    faults = [
        f"it needs {name}, which neither macOS nor Python has"
        for name in {bound.symbol.name for bound in needed if not bound.has_library}
        if not name.startswith(("_Py", "__Py"))
    ]
    if (oldest := ".".join(map(str, module.build_version.minos[:2]))) != MACOS:
        faults.append(f"it needs macOS {oldest}")
    if platform.processor == "arm64" and not module.has_code_signature:
        faults.append("it is not signed, so Apple's processors would refuse it")
    return faults


def check(platform: Platform) -> None:
    lief.logging.disable()
    wheel = platform.wheel()
    with zipfile.ZipFile(wheel) as archive, tempfile.TemporaryDirectory() as folder:
        name = f"nnklearn/_core{platform.module_suffix}"
        data, module = archive.read(name), lief.parse(archive.extract(name, folder))
        others = [other for other in archive.namelist() if re.search(r"\.(so|pyd)$", other)]
    is_x86 = platform.processor == "x86_64"
    levels = X86_LEVELS if is_x86 else ARM_LEVELS
    levels = [level for level in levels if (level, platform.system) != ("amx", "Darwin")]
    libraries = [str(library) for library in module.abstract.libraries if name[9:] not in library]
    exported = {function.name.lstrip("_") for function in module.abstract.exported_functions}

    faults = [f"it also holds {other}" for other in others if other != name]
    if not any(tag in wheel.name for tag in platform.accepted_tags):
        faults.append(f"it needs a newer system than {platform.tag}")
    if module.abstract.header.architecture.name != ("X86_64" if is_x86 else "ARM64"):
        faults.append("it is for another processor")
    faults += [f"it lacks {level}" for level in levels if f"{level}\0".encode() not in data]
    faults += [f"it lacks {entry}" for entry in {"PyInit__core", "nnklearn_core"} - exported]
    allowed = re.compile(SYSTEM_LIBRARIES[platform.system], re.IGNORECASE)
    faults += [f"it needs {library}" for library in libraries if not allowed.fullmatch(library)]
    if platform.system == "Darwin":
        faults += _macos_faults(module, platform)
    if faults:
        sys.exit(f"{wheel.name} is faulty: {'; '.join(faults)}.")
    print(f"{wheel.name} has {', '.join(levels)}, and needs only {', '.join(libraries)}.")
