"""Tests that layers.py fails on each kind of wrong include."""

from pathlib import Path

import pytest

import layers


@pytest.mark.parametrize("source, header, is_allowed", [
    ("engine/codes/a.cc", "engine/field/b.h", True),
    ("engine/field/a.cc", "engine/codes/b.h", False),
    ("common/a.h", "common/rpc/b.h", False),
    ("engine/operations/a.cc", "common/rpc/b.h", False),
    ("engine/operations/a.cc", "parityd/v1/parityd.pb.h", False),
    ("engine/devices/opencl/a.cc", "kernels/b.h", True),
    ("engine/devices/a.h", "kernels/b.h", False),
    ("engine/devices/cpu/simd/a.cc", "engine/devices/opencl/b.h", False),
    ("engine/verification/a.cc", "engine/devices/b.h", True),
    ("engine/verification/a.cc", "engine/devices/cpu/b.h", False),
    ("server/config/a.cc", "server/b.h", True),
    ("server/calls/a.cc", "server/b.h", False),
    ("server/calls/a.cc", "../b.h", False),
    ("server/unlisted/a.cc", "common/b.h", False),
    ("server/main.cc", "parityd/client.h", False),
    ("server/main.cc", "tests/support/b.h", False),
    ("client/cli/a.cc", "parityd/client.h", True),
    ("client/cli/a.cc", "engine/field/b.h", False),
    ("tests/a.cc", "server/b.h", True),
    ("common/a.h", "absl/status/status.h", True),
])
def test_exit_code_and_message(source: str, header: str, is_allowed: bool, tmp_path: Path,
                               monkeypatch: pytest.MonkeyPatch,
                               capsys: pytest.CaptureFixture[str]) -> None:
    monkeypatch.chdir(tmp_path)
    Path(source).parent.mkdir(parents=True)
    Path(source).write_text(f'#pragma once\n#include "{header}"\n')
    assert layers.main([source]) == (0 if is_allowed else 1)
    assert (f"{source}:2: includes {header}" in capsys.readouterr().out) != is_allowed
