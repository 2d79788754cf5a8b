"""PEFT's adapters, on a tiny language model, as Flower carries them."""

import copy

import pytest
import torch
from helpers import blamed

from fltom import FLToMFilter
from fltom.belief.probes import TokensProbe
from fltom.filter.measures import measure
from fltom.filter.uploads import UploadReader

peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
ArrayRecord, Keys = pytest.importorskip("flwr.app").ArrayRecord, pytest.importorskip("fltom.flower.wire").Keys

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

VOCABULARY, LENGTH = 23, 6
LORA = {"task_type": "CAUSAL_LM", "r": 2, "target_modules": ["q_proj", "v_proj"]}
PROMPT = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 3}


def base():
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=VOCABULARY, **sizes))


def added_by_transformers():
    model = base()
    model.add_adapter(peft.LoraConfig(**LORA), "mine")
    return model


def second_adapter():
    model = peft.get_peft_model(base(), peft.LoraConfig(**LORA))
    model.add_adapter("mine", peft.LoraConfig(**LORA, modules_to_save=["input_layernorm"]))
    model.set_adapter("mine")
    return model


def adapted(config, adapter="default"):
    return lambda: peft.get_peft_model(base(), copy.deepcopy(config), adapter)


MODELS = {
    "dora": adapted(peft.LoraConfig(**LORA, use_dora=True)),
    "adalora": adapted(peft.AdaLoraConfig(**LORA | {"r": 8}, init_r=3, target_r=2, total_step=9)),
    "ia3": adapted(peft.IA3Config(task_type="CAUSAL_LM")),
    "prompt": adapted(peft.PromptTuningConfig(**PROMPT)),
    "prefix": adapted(peft.PrefixTuningConfig(**PROMPT), "mine"),
    "saved-first": adapted(peft.LoraConfig(**LORA, modules_to_save=["embed_tokens"])),
    "embeddings": adapted(peft.LoraConfig(**LORA | {"target_modules": ["embed_tokens", "q_proj"]})),
    "named-as-a-layer": adapted(peft.LoraConfig(**LORA), "self_attn"),
    "second": second_adapter,
    "transformers": added_by_transformers,
}


def trainable(model):
    return {name: tensor.detach().clone() for name, tensor in model.named_parameters() if tensor.requires_grad}


def saved(model):
    adapter = "default" if list(model.peft_config) == ["default"] else list(model.peft_config)[-1]
    return peft.get_peft_model_state_dict(model, adapter_name=adapter)


def by_position(state):
    return ArrayRecord([tensor.detach().numpy() for tensor in state.values()])


def counting(texts):
    return (torch.randint(VOCABULARY, (texts, 1)) + torch.arange(LENGTH)) % VOCABULARY


def trained(model):
    model, texts = copy.deepcopy(model), counting(64)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(input_ids=texts, labels=texts).loss.backward()
        optimizer.step()
    return model


def randomised(model, spread=1.0):
    model = copy.deepcopy(model)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, spread)
    return model


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    "form",
    [
        lambda model: ArrayRecord(saved(model)),
        lambda model: by_position(saved(model)),
        lambda model: by_position(trainable(model)),
    ],
    ids=["named", "pefts-order", "parameters-order"],
)
def test_each_array_reaches_its_tensor_and_comes_back_in_its_place(kind, form):
    model = randomised(MODELS[kind]())
    sent = form(model)
    keys = Keys(model, list(sent), None)
    state, whole = keys.state(sent), model.state_dict()
    assert state.keys() >= trainable(model).keys()
    assert all(torch.equal(tensor, whole[name]) for name, tensor in state.items())
    assert keys.of_reply(list(sent)) is keys
    assert {key: array.data for key, array in keys.record(state).items()} == {
        key: array.data for key, array in sent.items()
    }


@pytest.mark.parametrize("kind", MODELS)
def test_huge_random_weights_are_screened_out(kind):
    model = MODELS[kind]()
    sent = by_position(saved(model))
    keys = Keys(model, list(sent), None)
    state, clients = keys.state(sent), [randomised(model, 100), *(trained(model) for _ in range(5))]
    uploads = {site: keys.state(by_position(saved(client))) for site, client in enumerate(clients)}
    verdicts = FLToMFilter.pretrained(model, {"input_ids": counting(32)}, seed=1, on_error="raise").screen(
        state, uploads
    )
    assert 0 in blamed(verdicts) and len(blamed(verdicts)) <= 2


def test_orders_that_no_shape_tells_apart_need_names():
    layers = torch.nn.Sequential(torch.nn.Linear(4, 4, bias=False), torch.nn.Linear(4, 4))
    model = peft.get_peft_model(layers, peft.LoraConfig(r=4, target_modules=["1"], modules_to_save=["0"]))
    sent = by_position(saved(model))
    with pytest.raises(ValueError, match="fit both"):
        Keys(model, list(sent), None).state(sent)
    assert "modules_to_save" in Keys(model, list(sent), list(saved(model))).names["2"]


@pytest.mark.parametrize("form", [ArrayRecord, by_position])
def test_a_prompt_that_an_encoder_computes_is_not_taken_for_weights(form):
    model = peft.get_peft_model(base(), peft.PromptEncoderConfig(**PROMPT, encoder_hidden_size=8))
    with pytest.raises(ValueError, match="send the trainable parameters"):
        Keys(model, list(form(saved(model))), None)
    assert list(Keys(model, list(form(trainable(model))), None).names.values()) == list(trainable(model))


def test_no_probe_lies_in_a_prompt_or_in_the_padding_after_it():
    model, lengths = MODELS["prompt"](), torch.randint(1, LENGTH + 1, (32, 1))
    probe = TokensProbe(
        model, {"input_ids": counting(32), "attention_mask": (torch.arange(LENGTH) < lengths).long()}, 1
    )
    probe.read(model)
    rows, spots = probe.places()
    spots -= PROMPT["num_virtual_tokens"]
    assert (spots >= 0).all() and (spots < lengths[rows]).all()


@pytest.mark.parametrize("start", [lambda model: model, randomised], ids=["new", "trained"])
def test_adalora_is_measured_by_the_change_that_peft_would_merge(start):
    def merged(model):
        layers = [layer for layer in model.modules() if hasattr(layer, "lora_E")]
        return torch.cat([layer.get_delta_weight("default").detach().flatten() for layer in layers])

    model = start(MODELS["adalora"]())
    clients = [randomised(model), trained(model)]
    batch = UploadReader(model, trainable(model)).flatten([trainable(client) for client in clients])
    found, weights = measure(batch, model, None)
    changes = torch.stack([merged(client) - merged(model) for client in clients])
    torch.testing.assert_close(weights, merged(model), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(found.samples, changes, atol=1e-5, rtol=1e-4)
    lengths = changes.norm(dim=1)
    torch.testing.assert_close(found.relative / found.relative[0], lengths.double() / lengths[0], atol=0, rtol=1e-3)
