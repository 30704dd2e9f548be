"""Sounds, media files and tiny randomly initialised models for the tests."""

import av
import numpy as np
import soundfile
import torch


def sound(seconds=1.0, rate=16_000, pitch=220.0):
    """A few harmonics under a slow swell: the same signal at every rate."""
    time = np.arange(round(seconds * rate)) / rate
    tone = sum(np.sin(2 * np.pi * pitch * n * time * (1 + 0.01 * time)) / n for n in (1, 2, 3, 5))
    return (0.2 * tone * (0.6 + 0.4 * np.sin(2 * np.pi * 1.3 * time))).astype(np.float32)


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, count).astype(np.float32)


def write_wav(path, samples=None, rate=16_000, **options):
    soundfile.write(path, sound() if samples is None else samples, rate, **options)
    return path


def write_media(path, samples, rate, codec, layout="stereo"):
    channels = np.stack([samples, samples]) if samples.ndim == 1 else samples
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        stream.bit_rate = 128_000 if codec == "wmav2" else stream.bit_rate or 0
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def _save(model, folder, seed):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():  # fresh biases are 0 and gains 1, which would hide a mix-up
            weight.add_(0.1 * torch.randn(weight.shape, generator=generator))
    model.eval().save_pretrained(folder)
    return model


def tiny_whisper(folder, seed=0):
    """It takes 2 s at most."""
    from transformers import WhisperConfig, WhisperForConditionalGeneration

    sizes = {"d_model": 16, "encoder_layers": 3, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
    decoder = {"decoder_layers": 1, "decoder_attention_heads": 1, "decoder_ffn_dim": 4, "vocab_size": 8}
    tokens = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1)
    config = WhisperConfig(**sizes, **decoder, **tokens, max_source_positions=100, begin_suppress_tokens=None)
    return _save(WhisperForConditionalGeneration(config), folder, seed).model.encoder


def tiny_wav2vec2(folder, kind="wav2vec2", **options):
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    config = AutoConfig.for_model(kind, **sizes, conv_dim=[8] * 7, **options)
    return _save(AutoModel.from_config(config), folder, 0)


def tiny_bert(folder, seed=0):
    """Each letter is a token, and it takes 32 at most."""
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 12, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(**sizes, vocab_size=len(words), max_position_embeddings=32)
    return tokenizer, _save(BertModel(config), folder, seed)
