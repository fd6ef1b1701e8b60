#!/usr/bin/env python3
"""Runs clang-tidy on every source file that a build directory compiles. Usage: tidy.py BUILD

Nearly all of clang-tidy's time goes to library headers, so a target's files are checked together
as one translation unit, which is about three times as fast.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Some checks see preprocessor conditionals only in the main file.
NEEDS_OWN_UNIT = re.compile(r"^\s*#\s*if", re.MULTILINE)
# Likewise using-declarations and aliases, but only two fast checks need a separate run.
USING_DECLARATION = re.compile(r"^\s*(using [\w:]*::\w+;|namespace \w+ =)", re.MULTILINE)
ONLY_UNUSED_NAMES = "--checks=-*,misc-unused-using-decls,misc-unused-alias-decls"
# Clang would otherwise use the standard library of Debian's GCC, which is too old.
GCC_DIR = Path(subprocess.check_output(["g++", "-print-libgcc-file-name"], text=True)).parent
CLANG_TIDY = ["clang-tidy-22", "--quiet", f"--extra-arg=--gcc-install-dir={GCC_DIR}"]


def group_units(build: Path) -> list[list[Path]]:
    groups = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if build in file.resolve().parents:
            continue
        target = re.findall(r"CMakeFiles/([^/]+)\.dir/", entry["command"])[-1]
        groups[str(file) if NEEDS_OWN_UNIT.search(file.read_text()) else target].append(file)
    return sorted(groups.values(), key=len, reverse=True)


def run_tidy(build: Path, files: list[Path], *flags: str) -> bool:
    includes = [f"--extra-arg=-include{file}" for file in files[1:]]
    command = [*CLANG_TIDY, f"-p={build}", *flags, *includes, str(files[0])]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode == 0:
        return True
    if len(files) > 1 and "[clang-diagnostic-error]" in result.stdout:
        # Two files may use the same private name.
        return all([run_tidy(build, files[0::2]), run_tidy(build, files[1::2])])
    print(result.stdout, flush=True)
    return False


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    units = group_units(build)
    single_files = [file for files in units if len(files) > 1 for file in files
                    if USING_DECLARATION.search(file.read_text())]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = [pool.submit(run_tidy, build, files) for files in units]
        runs += [pool.submit(run_tidy, build, [file], ONLY_UNUSED_NAMES) for file in single_files]
    results = [run.result() for run in runs]
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
