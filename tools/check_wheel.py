"""Check a wheel's contents, and run a model with it in a new environment: python tools/check_wheel.py WHEEL

An sdist or a git URL in the wheel's place is installed and run in the same way.
"""

import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
LARGEST_WHEEL = 12_000_000  # bytes
SHIPPED, LEFT_OUT = {".py", ".pyi", ".cl", ".typed"}, {".c", ".h", ".pyx", ".pxd"}


def faults(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        members = set(map(Path, archive.namelist()))
    sources = {path.relative_to(CHECKOUT) for path in (CHECKOUT / "graphexec").rglob("*") if path.suffix in SHIPPED}
    found = [f"{path} is missing" for path in sorted(sources - members)]
    found += [f"{path} does not belong" for path in sorted(members) if path.suffix in LEFT_OUT]
    return found + [f"it is over {LARGEST_WHEEL:,} bytes"] * (wheel.stat().st_size > LARGEST_WHEEL)


def try_out(package: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        for arguments in (
            ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", package],
            [CHECKOUT / "examples/stripes.py", "stripes.onnx"],
            ["bin/graphexec", "run", "stripes.onnx", "--shape", "batch=3", "--output", "out.npz"],
        ):
            subprocess.run([Path(folder, "bin/python"), "-I", *arguments], cwd=folder, check=True)


if __name__ == "__main__":
    package = sys.argv[1]
    if package.endswith(".whl") and (found := faults(Path(package))):
        sys.exit("\n".join(f"{package}: {fault}" for fault in found))
    try_out(package if "://" in package else str(Path(package).resolve()))
    print(f"{package} is sound")
