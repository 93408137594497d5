"""Any Isthmus model as a `torch.nn.Module`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from isthmus.data.encodings import encode
from isthmus.graph import size_of
from isthmus.interop import needs_keys
from isthmus.model import Model
from isthmus.noise import Keys
from isthmus.parameters import Weights, check_weights
from isthmus.schema import Schema
from isthmus_pyg.convert import tensor_batch, to_numpy
from isthmus_pyg.paths import get_ops


class GraphModule(nn.Module):
    """Maps PyG's `Batch` or `Data` to `[graphs, schema.outputs]`.

    Its `state_dict` has the model's own names. If the model needs an encoding and the data has no
    `encoding` attribute, each call computes one. Dropout draws from PyTorch's generator.
    """

    def __init__(
        self,
        model: Model,
        schema: Schema,
        weights: Mapping[str, np.ndarray] | None = None,
        seed: int = 0,
        *,
        fused: bool = True,
    ) -> None:
        super().__init__()
        self._model, self._schema, self._fused = model, schema, fused
        self._needs_keys = needs_keys(model, schema)
        declared = model.parameters(schema)
        weights = model.init(schema, seed) if weights is None else weights
        check_weights(declared, weights)
        self._places: dict[str, tuple[nn.Module, str]] = {}
        for name, param in declared.items():
            *path, leaf = name.split(".")
            owner: nn.Module = self
            for part in path:
                if part not in dict(owner.named_children()):
                    owner.add_module(part, nn.Module())
                owner = owner.get_submodule(part)
            value = torch.tensor(weights[name], dtype=torch.float32)
            if param.trainable:
                owner.register_parameter(leaf, nn.Parameter(value))
            else:
                owner.register_buffer(leaf, value)
            self._places[name] = owner, leaf

    def forward(self, data: Any) -> Tensor:
        weights = {name: getattr(*place) for name, place in self._places.items()}
        like = next(iter(weights.values()))
        batch = tensor_batch(data, self._schema, like)
        if (encoding := self._model.encoding()) and not batch.encoding.shape[1]:
            batch = batch._replace(encoding=like.new_tensor(encode(to_numpy(batch), encoding).encoding))
        ops = get_ops(like.device, self._fused)
        keys = None
        if self.training and self._needs_keys:
            keys = Keys._make(
                torch.randint(-(2**31), 2**31, (rows,), dtype=torch.int32, device=like.device)
                for rows in size_of(batch)
            )
        outputs, state = self._model.apply(ops, self._schema, weights, batch, self.training, keys)
        # Through `data`, as BatchNorm does, or a backward pass that is still to come would refuse to run.
        for name, value in state.items():
            weights[name].data.copy_(value.detach())
        return outputs

    def weights(self) -> Weights:
        """A copy of the weights in the form that every backend loads."""
        return {name: value.float().numpy(force=True).copy() for name, value in self.state_dict().items()}

    def extra_repr(self) -> str:
        return repr(self._model)
