"""Workers on one machine share its cores, memory and GPUs."""

import re
from types import SimpleNamespace

import pytest
import torch

from pplm.models import devices, memory
from pplm.settings import Settings
from pplm_workers.runtime import process
from pplm_workers.runtime.machine import WorkerSlot
from tests.support.forks import Deployment
from tests.support.processes import Processes
from tests.support.servers import wait_for


def test_workers_started_together_share_the_cores_and_a_dead_one_is_not_counted(tmp_path):
    def threads(worker):
        return int(wait_for(lambda: re.search(r"threads: (\d+)", worker.output()))[1])

    with Processes(tmp_path, OMP_NUM_THREADS="2") as processes:
        workers = [processes.start("worker") for _ in range(2)]
        assert [threads(worker) for worker in workers] == [1, 1]
        assert (own := WorkerSlot(Settings(home=tmp_path / "home"))).workers() == 3
        for worker in workers:
            worker.kill()
            worker.wait()
    assert own.workers() == 1


def test_each_worker_takes_a_gpu_of_its_own_until_there_are_no_more(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    cards = [SimpleNamespace(uuid=name, total_memory=80) for name in "abc"]
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: cards[device.index])
    monkeypatch.setattr(memory, "_sharers", {})
    slots, taken = [], []
    for device in ("cuda:1", "auto", "cuda", "auto", "auto", "cpu"):
        settings = Settings(home=tmp_path, device=device, threads=torch.get_num_threads())
        slots.append(WorkerSlot(settings))
        taken.append(process.claim_resources(settings, slots[-1]).device)
    assert taken == ["cuda:1", "cuda:0", "cuda:2", "cuda:0", "cuda:1", "cpu"]
    assert slots[0].workers() == 6
    for slot, device in zip(slots[:3], map(torch.device, taken), strict=False):
        process.share_card(device, slot)
    assert [memory.total_memory(torch.device("cuda", at)) for at in range(3)] == [40, 40, 80]


def test_one_command_keeps_a_worker_on_each_device_and_fails_where_there_is_no_gpu(tmp_path):
    with Deployment(tmp_path) as deployment:
        deployment.start_api()
        parent = deployment.start("worker", "--devices", "cpu,cpu", "--heartbeat-file", healthy := tmp_path / "healthy")
        wait_for(healthy.exists)
        assert len(deployment.workers()) == 2
        parent.terminate(), parent.join(30)
        assert (parent.exitcode, deployment.workers()) == (0, [])
        if not torch.cuda.is_available():
            status, printed = deployment.run("worker", "--devices", "cuda")
            assert status and 'no device "cuda"' in printed


def test_a_worker_that_cannot_write_to_its_home_still_starts(tmp_path, caplog):
    (tmp_path / "file").touch()
    slot = WorkerSlot(Settings(home=tmp_path / "file"))
    assert (slot.workers(), slot.gpu(["cuda:0", "cuda:1"])) == (1, "cuda:0")
    assert "PPLM_HOME is unusable" in caplog.text


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 8), ("250000 100000", 2), ("50000 100000", 1)])
def test_a_containers_limits_count_as_the_machines(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(devices, "_CGROUP", tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert memory.total_memory(torch.device("cpu")) > 2**20
    (tmp_path / "cpu.max").write_text(f"{quota}\n")
    (tmp_path / "memory.max").write_text(f"{2**20}\n")
    assert (devices.usable_cores(), memory.total_memory(torch.device("cpu"))) == (cores, 2**20)
