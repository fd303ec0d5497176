"""Checks that no cubin in a folder calls a routine of the driver's.

The driver gives each thread of the card a large stack for such a routine, which no plan counts.

Usage: check_imports.py FOLDER TARGET
"""

import re
import sys
from pathlib import Path


def main(folder, target):
    units = [path for path in Path(folder).glob(f"kernels-{target}_*") if not path.suffix]
    if not units:
        sys.exit(f"there is no image for sm_{target}")
    for unit in units:
        if found := re.search(rb"__cuda_syscall\w*", unit.read_bytes()):
            sys.exit(f"{unit.name} imports {found[0].decode()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
