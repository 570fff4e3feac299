import pytest

import jaxnn
from jaxnn import resources

CGROUP_V1_FILES = {
    "cpu,cpuacct/cpu.cfs_quota_us": "50000",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "4096",
    "memory/memory.limit_in_bytes": "9223372036854771712",
}
CGROUP_V2_FILES = {
    "job/cpu.max": "50000 100000",
    "job/memory.max": "4096",
    "job/step/memory.max": "max",
}


@pytest.mark.parametrize(
    ("membership", "cgroup_files"),
    [("2:cpu,cpuacct:/a\n1:memory:/job", CGROUP_V1_FILES), ("0::/job/step", CGROUP_V2_FILES)],
)
def test_cpu_and_memory_limits_come_from_cgroup(tmp_path, monkeypatch, membership, cgroup_files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    files["proc/self/cgroup"] = membership
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_FILESYSTEM_ROOT", tmp_path)

    assert resources.get_cpu_count() == 1
    assert resources.get_memory_limit() == 4096
    with pytest.raises(jaxnn.InputError, match="too large"):
        jaxnn.init_runs(jaxnn.mapnet(), [0])
