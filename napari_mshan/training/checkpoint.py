"""Everything that the next epoch depends on, in one safetensors file."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch

from napari_mshan.io.writing import write_whole
from napari_mshan.models.network import Network
from napari_mshan.models.tensor_files import read_work_file, to_bytes
from napari_mshan.training.schedule import Epoch


@dataclass
class State:
    network: Network
    optimisers: list[torch.optim.Optimizer]
    scores: torch.Tensor
    best: dict[str, torch.Tensor] = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)

    def save(self, path: Path) -> None:
        history = torch.frombuffer(bytearray(json.dumps(self.history).encode()), dtype=torch.uint8)
        groups = {
            "network": self.network.state_dict(),
            "best": self.best,
            "": {"scores": self.scores, "history": history},
        }
        for number, optimiser in enumerate(self.optimisers):
            groups |= {
                f"{number} {index}": own for index, own in optimiser.state_dict()["state"].items()
            }
        tensors = {f"{g}/{k}": v for g, group in groups.items() for k, v in group.items()}
        write_whole(path, to_bytes(tensors, {}))

    def restore(self, path: Path) -> None:
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, tensor in read_work_file(path).items():
            group, _, key = name.partition("/")
            groups[group][key] = tensor
        self.network.load_state_dict(groups["network"])
        self.best = groups["best"]
        self.scores.copy_(groups[""]["scores"])
        self.history = [
            Epoch(*epoch) for epoch in json.loads(groups[""]["history"].numpy().tobytes())
        ]
        for number, optimiser in enumerate(self.optimisers):
            own = {
                int(g.split()[1]): group
                for g, group in groups.items()
                if g.startswith(f"{number} ")
            }
            optimiser.load_state_dict(optimiser.state_dict() | {"state": own})
