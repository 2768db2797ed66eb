"""Everything that the next epoch depends on, in one safetensors file."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import torch

from napari_mshan.io.writing import write_whole
from napari_mshan.models.migration import order_in_format_1, weights_from_format_1
from napari_mshan.models.network import Network
from napari_mshan.models.tensor_files import read_metadata, read_work_file, to_bytes
from napari_mshan.runs import FORMAT_VERSION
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
                f"{number} {index}": parameter_state
                for index, parameter_state in optimiser.state_dict()["state"].items()
            }
        tensors = {f"{g}/{k}": v for g, group in groups.items() for k, v in group.items()}
        write_whole(path, to_bytes(tensors, {"format_version": FORMAT_VERSION}))

    def restore(self, path: Path, aggregator: str) -> None:
        groups: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for name, tensor in read_work_file(path).items():
            group, _, key = name.partition("/")
            groups[group][key] = tensor
        old = "format_version" not in read_metadata(path)
        for name in ("network", "best") * old:
            groups[name] = weights_from_format_1(groups[name], aggregator)
        self.network.load_state_dict(groups["network"])
        self.best = groups["best"]
        self.scores.copy_(groups[""]["scores"])
        self.history = [
            Epoch(*epoch) for epoch in json.loads(groups[""]["history"].numpy().tobytes())
        ]
        for number, optimiser in enumerate(self.optimisers):
            names = optimiser.param_groups[0]["param_names"]
            order = order_in_format_1(names) if old else range(len(names))
            stored = {index: groups[f"{number} {place}"] for place, index in enumerate(order)}
            state = {index: moments for index, moments in stored.items() if moments}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
