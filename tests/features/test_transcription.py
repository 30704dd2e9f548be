import numpy as np
import pytest
import soundfile
import torch

from speakergraph.features.hub import find_checkpoint
from speakergraph.features.transcription import Transcriber
from speakergraph.features.whisper_decoder import WhisperDecoder


@pytest.fixture(scope="module")
def phone(shared_data):
    return soundfile.read(shared_data / "conversations/phone.flac", dtype="float32")[0]


def words(transcriber, clips):
    return [text.tobytes().decode() for text in transcriber(clips)]


def test_the_decoder_agrees_with_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {f"{part}_{name}": 2 for part in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    config = transformers.WhisperConfig(
        d_model=16, decoder_ffn_dim=24, encoder_ffn_dim=8, init_std=0.3, **sizes
    )
    (model := transformers.WhisperForConditionalGeneration(config).eval()).save_pretrained(tmp_path)
    decoder, heard, tokens = (
        WhisperDecoder(find_checkpoint(str(tmp_path), None, "")),
        torch.randn(3, 7, 16),
        torch.randint(999, (3, 5)),
    )
    step = decoder.start(heard)
    ours = torch.stack([decoder.logits(step(column), slice(None)) for column in tokens.T], 1)
    theirs = model(encoder_outputs=(heard,), decoder_input_ids=tokens).logits
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_words_depend_on_the_clip_alone_and_need_speech(phone):
    first, second = phone[231_000:285_000], phone[285_000:344_000]
    noise = np.random.default_rng(0).normal(0, 0.1, 32_000).astype(np.float32)
    transcriber = Transcriber()
    together = words(transcriber, [first, noise, second])
    assert together == [*words(transcriber, [0.1 * first]), "", together[2]]
    assert "from Chicago" in together[0]
    assert "New Jersey" in together[2]


def test_a_long_clip_is_cut_and_a_loop_gets_the_whole_window(phone, monkeypatch):
    def decode(_, clips, seconds):
        return [f"{len(clip)}" if seconds == 30 else None for clip in clips]

    monkeypatch.setattr(Transcriber, "_decode", decode)
    lengths = list(map(int, words(Transcriber(), [np.tile(phone, 2)])[0].split()))
    assert max(lengths) <= 160_000 < 600_000 < sum(lengths)
