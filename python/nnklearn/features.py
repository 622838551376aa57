"""Turning inputs into feature vectors with a neural network. This needs the `torch` extra.

The cosine kernel on these features is the DNN kernel of Shekkizhar and Ortega (their equation 9).
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from tqdm.auto import tqdm

__all__ = ["extract"]


def _run(module: torch.nn.Module, batch: object, device: torch.device) -> object:
    if isinstance(batch, Mapping):
        return module(
            **{name: torch.as_tensor(value, device=device) for name, value in batch.items()}
        )
    inputs = torch.as_tensor(batch[0] if isinstance(batch, tuple | list) else batch, device=device)
    like = next(module.parameters(), inputs)
    return module(inputs.to(like.dtype) if inputs.is_floating_point() else inputs)


def _pooled(output: Any, mask: torch.Tensor | ArrayLike | None) -> NDArray[np.float32]:
    """Reduce a layer's output to one vector for each input."""
    if isinstance(output, Mapping):
        named = {name: value for name, value in output.items() if name != "loss"}
        output = [named.get("pooler_output"), *named.values()]
    if isinstance(output, tuple | list):  # A model that is given labels puts its loss first.
        output = next((value for value in output if torch.is_tensor(value) and value.ndim), None)
    if not (torch.is_tensor(output) and output.ndim):
        raise ValueError(
            "The output holds no tensor with a value for each input. Choose a layer whose output "
            "does, and pass it as `layer`."
        )
    output = output.float()
    if output.ndim == 3 and mask is not None:
        kept = torch.as_tensor(mask, device=output.device)[..., None]
        output = (output * kept).sum(dim=1) / kept.sum(dim=1).clamp(min=1)
    elif output.ndim == 3:
        output = output.mean(dim=1)
    elif output.ndim > 3:
        output = output.flatten(2).mean(dim=2)
    return output.reshape(len(output), -1).cpu().numpy().copy()  # A later layer may work in place.


def _restore(modes: Mapping[torch.nn.Module, bool]) -> None:
    """Put the modules back in their modes through `train`, which a module may override.

    That method also sets all the modules below, so parents come first.
    """
    for module, mode in modes.items():
        if module.training != mode:
            module.train(mode)
    for module, mode in modes.items():
        if module.training != mode:  # An override of `train` may have ignored the mode.
            module.training = mode


def extract(
    module: torch.nn.Module,
    batches: Iterable[object],
    *,
    layer: str | torch.nn.Module | None = None,
    progress: bool = True,
) -> NDArray[np.float32]:
    """Run a network on batches of inputs, and return one feature vector for each input.

    The network runs in evaluation mode, on the device that holds its parameters. An output of shape
    (n, tokens, width) is averaged over the tokens, leaving out any that the batch's
    "attention_mask" hides. An output of shape (n, channels, height, width) is averaged over the
    positions. From a Hugging Face model, the "pooler_output" is taken if there is one, and
    otherwise the first output that is not the loss.

    Parameters
    ----------
    module : torch.nn.Module
        The network, which is left as it was. A TorchScript module works too, but not with `layer`.
    batches : iterable
        The inputs. Each batch is a tensor, an array, an (inputs, labels) pair such as a DataLoader
        gives, or a mapping from the module's argument names to tensors.
    layer : str or torch.nn.Module, default=None
        A submodule whose output to take in place of the network's, or its name in
        `module.named_modules()`.
    progress : bool, default=True
        Whether to show a progress bar.

    Returns
    -------
    ndarray of float32, shape (n_inputs, width)
        The feature vectors, in the order of the inputs.
    """
    if isinstance(batches, torch.Tensor | np.ndarray | Mapping):
        raise ValueError(
            "batches must be an iterable of batches, such as [inputs] or inputs.split(64)."
        )
    named = dict(module.named_modules())
    source = module if layer is None else named.get(layer) if isinstance(layer, str) else layer
    if source is None or not any(source is submodule for submodule in named.values()):
        raise ValueError(
            f"The module has no layer {layer!r}. Its layers are: {', '.join(list(named)[1:])}."
        )

    if source is not module and isinstance(source, torch.jit.ScriptModule):
        raise ValueError(f"Layer {layer!r} is part of a TorchScript module, so it cannot be read.")

    modes = {submodule: getattr(submodule, "training", False) for submodule in named.values()}
    device = next(module.parameters(), torch.empty(0)).device
    found: list[NDArray[np.float32]] = []
    mask = None
    with ExitStack() as cleanup:
        if source is not module:
            cleanup.enter_context(
                source.register_forward_hook(lambda _, __, out: found.append(_pooled(out, mask)))
            )
        cleanup.callback(_restore, modes)
        module.eval()
        for count, batch in enumerate(tqdm(batches, unit="batch", disable=not progress), 1):
            mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
            with torch.no_grad():
                output = _run(module, batch, device)
            if source is module:
                found.append(_pooled(output, mask))
            if len(found) != count:
                raise ValueError(
                    f"Layer {layer!r} must run once for each batch, but it ran "
                    f"{len(found) - count + 1} times."
                )
    if not found:
        raise ValueError("batches is empty.")
    return np.vstack(found)
