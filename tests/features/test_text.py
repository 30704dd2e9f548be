import numpy as np
import pytest
import torch

from speakergraph.errors import InputError
from speakergraph.features.front_ends import make_text_encoder
from speakergraph.features.pretrained import PretrainedEncoder
from speakergraph.features.text import TextEncoder
from tests.features.samples import tiny_bert


def reference(tokenizer, model, text):
    with torch.no_grad():
        return (
            model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
            .hidden_states[2][0]
            .numpy()
        )


def test_token_states_match_transformers_text_by_text(tmp_path):
    parts = tiny_bert(tmp_path)
    texts = [
        "a longer sentence",
        "hi",
        "?",
        "hi",
        *("ab " * (n % 14) + "z" * (n // 14 + 1) for n in range(56)),
    ]
    for text, states in zip(texts, TextEncoder(str(tmp_path))(texts), strict=True):
        np.testing.assert_allclose(states, reference(*parts, text), atol=1e-5)


def test_a_long_text_loses_no_token(tmp_path):
    parts = tiny_bert(tmp_path)
    expected = np.concatenate([reference(*parts, text) for text in ("a " * 30, "b " * 30, "c d")])
    np.testing.assert_allclose(
        TextEncoder(str(tmp_path))(["a " * 30 + "b " * 30 + "c d"])[0], expected, atol=1e-5
    )


def test_cached_texts_need_no_model_until_it_changes(tmp_path):
    tiny_bert(tmp_path)
    [first] = TextEncoder(str(tmp_path))(["cached"])
    again = TextEncoder(str(tmp_path))
    again._encode = None
    np.testing.assert_array_equal(again(["cached"])[0], first)
    parts = tiny_bert(tmp_path, seed=1)
    np.testing.assert_allclose(
        TextEncoder(str(tmp_path))(["cached"])[0], reference(*parts, "cached"), atol=1e-5
    )


def test_the_wrong_kind_of_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"config\.json"):
        TextEncoder(str(tmp_path))
    tiny_bert(tmp_path)
    with pytest.raises(InputError, match="type bert"):
        PretrainedEncoder(str(tmp_path))
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="no vocabulary"):
        TextEncoder(str(tmp_path))(["words"])


FAMILIES = {
    "gpt2": {"n_embd": 12, "n_layer": 3, "n_head": 2},
    "t5": {"d_model": 12, "num_layers": 3, "num_heads": 2, "d_ff": 16, "d_kv": 6},
    "modernbert": {"hidden_size": 12, "num_hidden_layers": 3, "num_attention_heads": 2, "pad_token_id": 0},
    "xlnet": {"d_model": 12, "n_layer": 3, "n_head": 2, "d_inner": 16},
    "bart": {
        "d_model": 12,
        "encoder_layers": 3,
        "decoder_layers": 1,
        "encoder_attention_heads": 2,
        "decoder_attention_heads": 2,
    },
}


@pytest.mark.parametrize("family", [*FAMILIES, "t5-encoder"])
def test_a_layer_is_the_same_as_in_the_whole_model(tmp_path, family):
    from transformers import AutoConfig, AutoModel, T5EncoderModel

    tokenizer, _ = tiny_bert(tmp_path)
    kind = family.removesuffix("-encoder")
    config = AutoConfig.for_model(kind, **FAMILIES[kind], vocab_size=len(tokenizer))
    model = (AutoModel.from_config(config) if kind == family else T5EncoderModel(config)).eval()
    model.save_pretrained(tmp_path)
    encoder = model.get_encoder() if kind in ("t5", "bart") else model
    with torch.no_grad():
        ids = tokenizer("so sad", return_tensors="pt").input_ids
        expected = encoder(input_ids=ids, output_hidden_states=True).hidden_states[2][0]
    np.testing.assert_allclose(
        TextEncoder(str(tmp_path), 2)(["so sad", "a longer one"])[0], expected, atol=1e-4
    )


def test_e5_gets_its_prefix_unless_the_run_was_trained_without(tmp_path):
    tiny_bert(folder := tmp_path / "e5-tiny")
    plain = make_text_encoder(None, {"name": str(folder), "revision": None, "layer": 2})
    prefixed = TextEncoder(str(folder))(["so sad"])[0]
    assert (plain.prefix, prefixed.shape) == ("", plain(["so sad"])[0].shape)
    np.testing.assert_allclose(prefixed[1:], plain(["query: so sad"])[0][7:], atol=1e-5)
