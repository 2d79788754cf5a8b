"""The keys under which PEFT saves an adapter, and the model's own names for those tensors."""

from typing import Any

from torch import nn

from fltom.core.seeds import seeded

PROMPT = "prompt_embeddings"


def _active_adapter(model: nn.Module) -> str:
    """A `PeftModel` names it. After transformers' `add_adapter` only the adapted layers do, in a list."""
    for layer in model.modules():
        active = getattr(layer, "active_adapter", None)
        if isinstance(active, str):
            return active
        if isinstance(active, list) and active:
            return active[0]
    raise ValueError("the model has PEFT adapters, and none of them is active")


def peft_names(model: Any, *, embeddings: bool = False) -> dict[str, str]:
    """The model's names, by the keys of `get_peft_model_state_dict` and in their order; none if it has no adapter.

    A key whose array is computed, and is no tensor of the model, stands for itself.

    Args:
        embeddings: Count the embedding layers in, as PEFT does if they are adapted or resized.
    """
    if not getattr(model, "peft_config", None):
        return {}
    from peft import get_peft_model_state_dict  # it is installed, since it made the model

    adapter, state = _active_adapter(model), model.state_dict()
    # Left at "auto", PEFT would ask the Hugging Face hub about the base model.
    with_embeddings = embeddings and hasattr(model, "get_input_embeddings")
    with seeded("peft"):  # it runs a prompt's encoder, which may have dropout
        saved = get_peft_model_state_dict(model, state, adapter, save_embedding_layers=with_embeddings)
    name_by_identity = {id(tensor): name for name, tensor in state.items()}
    names = {key: name_by_identity.get(id(tensor), key) for key, tensor in saved.items()}
    if PROMPT in names:
        encoder = [name for name in state if f"prompt_encoder.{adapter}." in name]
        if len(encoder) == 1:  # a plain table, which is saved as it is
            names[PROMPT] = encoder[0]
    return names
