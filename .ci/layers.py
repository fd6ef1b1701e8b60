#!/usr/bin/env python3
"""Fails on an #include that violates the layering. Usage: layers.py FILE..., from the root."""

import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path

# A file may include files of its own layer and of the layers before it.
LAYERS = [
    "common", "common/rpc", "kernels",
    "engine/field", "engine/codes", "engine/planning", "engine/devices", "engine/verification",
    "engine/operations",
    "server/devices", "server/scheduling", "server/memory", "server/metrics", "server/calls",
    "server/transport", "server/diagnostics", "server", "server/config", "server/main.cc",
    "client/include", "client/library", "client/c", "client/cli", "client/examples",
]
# Exceptions to that order, as patterns: (including file, included file).
FORBIDDEN = [
    ("engine/*", "common/rpc/*"),
    ("kernels/*", "common/rpc/*"),
    ("engine/devices/cpu/*", "engine/devices/opencl/*"),
    ("engine/devices/opencl/*", "engine/devices/cpu/*"),
    ("engine/verification/*", "engine/devices/*/*"),
    ("engine/operations/*", "engine/devices/*/*"),
    ("client/*", "engine/*"),
    ("client/*", "server/*"),
]
KERNEL_USERS = ("kernels/", "engine/devices/opencl/")
# Headers that are not included by their path from the root.
INCLUDE_DIRECTORIES = {"parityd/v1/": "common/rpc/", "parityd/": "client/include/"}
PROJECT_DIRECTORIES = ("client/", "common/", "engine/", "kernels/", "server/", "tests/")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def find_layer(path: str) -> int | None:
    """Returns the index of the most specific layer that contains `path`."""
    for prefix in (Path(path), *Path(path).parents):
        if str(prefix) in LAYERS:
            # A new subdirectory of server/ needs its own entry.
            is_unlisted = str(prefix) == "server" and prefix != Path(path).parent
            return None if is_unlisted else LAYERS.index(str(prefix))
    return None


def check_include(source: str, header: str) -> str | None:
    """Returns the reason why `source` may not include `header`, or None if it may."""
    if ".." in Path(header).parts:
        return "expected a path from the repository root"
    header = next((directory + header for prefix, directory in INCLUDE_DIRECTORIES.items()
                   if header.startswith(prefix)), header)
    if source.startswith("tests/") or not header.startswith(PROJECT_DIRECTORIES):
        return None
    source_layer, header_layer = find_layer(source), find_layer(header)
    if source_layer is None or header_layer is None:
        return f"{source if source_layer is None else header} is in no layer"
    if header_layer > source_layer:
        return f"{LAYERS[source_layer]} may not use {LAYERS[header_layer]}"
    if header.startswith("kernels/") and not source.startswith(KERNEL_USERS):
        return "only engine/devices/opencl may use kernels"
    for source_pattern, header_pattern in FORBIDDEN:
        if fnmatchcase(source, source_pattern) and fnmatchcase(header, header_pattern):
            return f"{source_pattern} may not use {header_pattern}"
    return None


def main(sources: list[str]) -> int:
    exit_code = 0
    for source in sources:
        for line_number, line in enumerate(Path(source).read_text().splitlines(), start=1):
            if (match := INCLUDE.match(line)) and (reason := check_include(source, match[1])):
                print(f"{source}:{line_number}: includes {match[1]}: {reason}")
                exit_code = 1
    return exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
