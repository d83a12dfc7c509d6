"""How many processes train together, who started them, and which of them this one is."""

import os
from dataclasses import dataclass

import torch
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.inference.runtime import Runtime


@dataclass(frozen=True)
class Cluster:
    environment: ClusterEnvironment
    devices: int = 1  # on each node
    nodes: int = 1
    rank: int = 0

    @property
    def size(self) -> int:
        return self.devices * self.nodes

    @classmethod
    def alone(cls) -> "Cluster":
        return cls(LightningEnvironment())

    @classmethod
    def find(cls, devices: int | None, runtime: Runtime) -> "Cluster":
        """torchrun and srun start the processes themselves. Otherwise Lightning starts `devices` of them."""
        variables = os.environ
        if TorchElasticEnvironment.detect():
            each, total = int(variables["LOCAL_WORLD_SIZE"]), int(variables["WORLD_SIZE"])
            cluster = cls(TorchElasticEnvironment(), each, total // each, int(variables["RANK"]))
        # Only srun sets this. A batch script's own commands run once, however many tasks it asked for.
        elif (total := int(variables.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
            nodes, rank = int(variables["SLURM_STEP_NUM_NODES"]), int(variables["SLURM_PROCID"])
            cluster = cls(SLURMEnvironment(auto_requeue=False), total // nodes, nodes, rank)
        elif devices is None or devices == 1:
            return cls.alone()
        else:
            cluster = cls(LightningEnvironment(), devices, rank=int(variables.get("LOCAL_RANK", 0)))

        if devices not in (None, cluster.devices):
            raise BioseqlmError(f"The launcher started {cluster.devices} on each node. Leave out --devices.")
        on_gpu = runtime.device.type == "cuda"
        available = torch.cuda.device_count() if on_gpu else max(2, os.cpu_count() or 1)
        if not 1 <= cluster.devices <= available:
            raise BioseqlmError(
                f"Cannot train on {counted(cluster.devices, 'device')}: this node has "
                f"{counted(available, 'GPU' if on_gpu else 'core')}. Give a number from 1 to {available}."
            )
        return cluster
