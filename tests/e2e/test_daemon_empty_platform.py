"""An OpenCL driver that loads and lists no device."""

import shutil
from pathlib import Path

import pytest

from api_client import MIN_MEMORY_FLAGS, Api, make_code

pytest_plugins = ["api_fixtures"]

POCL = Path("/etc/OpenCL/vendors/pocl.icd")


@pytest.mark.skipif(not POCL.exists(), reason="needs PoCL")
def test_empty_platform_is_reported_and_cpu_is_used(api, start_daemon, tmp_path):
    shutil.copy(POCL, tmp_path)
    daemon = start_daemon("--devices=auto", *MIN_MEMORY_FLAGS, env={
        "OCL_ICD_VENDORS": f"{tmp_path}/", "OCL_ICD_FILENAMES": "", "POCL_DEVICES": "none"})
    code = make_code("leopard16", 10, 4)
    with Api(daemon.address) as client:
        listed, health = client.ListDevices(), client.GetHealth()
        assert client.make_stripe(code, 4096) == api.make_stripe(code, 4096)
    assert len(listed.platforms) == 1 and [device.id for device in listed.devices] == ["cpu"]
    assert health.serving and not health.on_gpu
    assert listed.platforms[0] in health.summary and "none listed by" in health.summary
