import copy

import pytest

from steadybench.toolchain.build import compiler_version


@pytest.fixture(params=["xla", "native"])
def engine(request):
    if request.param == "native" and compiler_version(cxx=True) is None:
        pytest.skip("needs a C++ compiler")
    return request.param


@pytest.fixture(scope="session")
def save_tiny(tmp_path_factory):
    """Makes a random model of a transformers family, and returns it with its folder."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"vocab_size": 53, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 64, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}

    def save(family, shard_size="1GB", dtype=torch.float32, spread=0.25, **options):
        if family != "gpt2":
            options = {"intermediate_size": 35, "num_key_value_heads": 2} | options
        config = transformers.AutoConfig.for_model(family, **sizes | options)
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config).eval()
        with torch.no_grad():  # biases start at 0 and norms at 1, which would hide a mistake
            corrections = [each for name, each in model.named_buffers() if name.endswith("correction_bias")]
            for weight in (*model.parameters(), *corrections):
                weight.copy_((weight + spread * torch.randn_like(weight)).to(dtype))
        folder = tmp_path_factory.mktemp(family)
        copy.deepcopy(model).to(dtype).save_pretrained(folder, max_shard_size=shard_size)
        return model, folder

    return save


@pytest.fixture(scope="session")
def tiny_llama(save_tiny):
    """Small, but with rows that every format's blocks divide. Its attention is sharp, so that positions matter."""
    sizes = {"vocab_size": 512, "hidden_size": 256, "intermediate_size": 512, "max_position_embeddings": 512}
    return save_tiny("llama", spread=0.05, tie_word_embeddings=True, **sizes)
