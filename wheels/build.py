"""Cross-compiles an sdist into a wheel for each platform, and audits the wheels.

`make dist` runs this on Linux x86-64, after it has put conda-forge's compilers and each platform's
Python in the folder of tools. Only the Pythons' headers and import library are used, so nothing is
emulated.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

PYTHON = "3.11"  # the oldest: later ones load the same wheel
MANYLINUX = "manylinux_2_17"  # the Makefile's GLIBC
SYSTEM_DLLS = re.compile(r"python3\.dll|kernel32\.dll|api-ms-win-crt-[-\w]+\.dll", re.IGNORECASE)
ALIGNED_MOVE = re.compile(r"\bvmov(?:ap[sd]|dqa\d*) (?=.*%[yz]mm).*\(")


class Platform(NamedTuple):
    triplet: str  # the compiler's prefix
    system: str
    cpu: str
    tag: str  # as sysconfig.get_platform() gives it


# By conda's names.
PLATFORMS = {
    "linux-64": Platform("x86_64-conda-linux-gnu", "linux", "x86_64", "linux-x86_64"),
    "linux-aarch64": Platform("aarch64-conda-linux-gnu", "linux", "aarch64", "linux-aarch64"),
    "win-64": Platform("x86_64-w64-mingw32", "windows", "x86_64", "win-amd64"),
}


def run(*command, **options):
    """Returns what it printed, which is shown only if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{done.stdout}{done.stderr}Failed: {' '.join(map(str, command))}")
    return done.stdout


def cross_file(platform, binutils, specs):
    return f"""
[binaries]
c = '{binutils}-gcc'
ar = '{binutils}-ar'
strip = '{binutils}-strip'
cython = 'cython'

[built-in options]
c_link_args = ['-s', '-specs={specs}']

[properties]
needs_exe_wrapper = true

[host_machine]
system = '{platform.system}'
cpu_family = '{platform.cpu}'
cpu = '{platform.cpu}'
endian = 'little'
"""


def build_details(platform, python):
    """What Meson would otherwise learn by running that Python, in the form of PEP 739."""
    if platform.system == "windows":
        suffix, headers, library = ".pyd", python / "include", str(python / "python3.dll")
        # Meson 1.13 looks for the second key with a hyphen, where the PEP has an underscore.
        keys = "dynamic", "dynamic_stableabi", "dynamic-stableabi"
        libpython = {"link_extensions": True} | dict.fromkeys(keys, library)
    else:
        suffix, headers = ".abi3.so", python / "include" / f"python{PYTHON}"
        libpython = {"link_extensions": False}
    return {
        "schema_version": "1.0",
        "base_prefix": str(python),
        "platform": platform.tag,
        "language": {"version": PYTHON},
        "implementation": {"name": "cpython"},
        "abi": {"flags": [], "extension_suffix": suffix, "stable_abi_suffix": suffix},
        "libpython": libpython,
        "c_api": {"headers": str(headers)},
    }


def compile_wheel(sdist, platform, binutils, python, builder, scratch):
    # GCC's own rules for linking. Conda's would have the module look for libraries in `tools`.
    (scratch / "gcc.specs").write_text(run(f"{binutils}-gcc", "-dumpspecs"))
    (scratch / "cross.ini").write_text(cross_file(platform, binutils, scratch / "gcc.specs"))
    (scratch / "details.json").write_text(json.dumps(build_details(platform, python)))
    options = [
        f"--cross-file={scratch / 'cross.ini'}",
        f"-Dpython.build_config={scratch / 'details.json'}",
        "-Dpython.allow_limited_api=true",
    ]
    run(
        *(builder, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", scratch),
        *(f"-Csetup-args={option}" for option in options),
        sdist,
        env=os.environ | {"_PYTHON_HOST_PLATFORM": platform.tag},
    )
    (wheel,) = scratch.glob("*.whl")
    return wheel


def extracted(wheel, name, scratch):
    with zipfile.ZipFile(wheel) as archive:
        return archive.extract(f"lmfast/core/{name}", scratch)


def audit_for_linux(wheel, binutils, scratch):
    """Returns it with the manylinux tag of the oldest glibc that it can use."""
    module = extracted(wheel, "_lmcore.abi3.so", scratch)
    if re.search(r"\(R(UN)?PATH\)", run(f"{binutils}-readelf", "--dynamic", module)):
        raise SystemExit(f"{wheel.name} looks for libraries in a folder of this machine.")
    run("auditwheel", "repair", "--wheel-dir", scratch / "tagged", wheel)
    (wheel,) = scratch.glob("tagged/*.whl")
    if MANYLINUX not in wheel.name:
        raise SystemExit(f"{wheel.name} should be {MANYLINUX}.")
    return wheel


def audit_for_windows(wheel, binutils, scratch):
    module = extracted(wheel, "_lmcore.pyd", scratch)
    listing = run(f"{binutils}-objdump", "--private-headers", "--disassemble", module)
    needed = re.findall(r"DLL Name: (\S+)", listing)
    if "python3.dll" not in needed or not all(map(SYSTEM_DLLS.fullmatch, needed)):
        raise SystemExit(f"{wheel.name} should need only Python's DLL and the system's: {needed}")
    if moves := ALIGNED_MOVE.findall(listing):
        raise SystemExit(f"{wheel.name} has {len(moves)} AVX moves that need aligned memory.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sdist", type=Path, help="the wheels are put beside it")
    parser.add_argument("tools", type=Path)
    parser.add_argument("platforms", nargs="+", choices=PLATFORMS)
    given = parser.parse_args()
    tools = given.tools.resolve()
    # The wheel's tag names the version of the Python that builds it.
    builder = tools / "linux-64" / "bin" / "python"
    for name in given.platforms:
        platform = PLATFORMS[name]
        binutils = tools / "compilers" / "bin" / platform.triplet
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            wheel = compile_wheel(given.sdist, platform, binutils, tools / name, builder, scratch)
            if platform.system == "windows":
                audit_for_windows(wheel, binutils, scratch)
            else:
                wheel = audit_for_linux(wheel, binutils, scratch)
            run("abi3audit", "--strict", wheel)
            print(shutil.copy(wheel, given.sdist.parent), flush=True)


if __name__ == "__main__":
    main()
