import numpy as np
import pytest
import torch

from speakergraph.errors import InputError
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
