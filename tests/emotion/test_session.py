import numpy as np
import pandas as pd
import pytest
import soundfile

from speakergraph import EmotionRecognizer, InputError, load_corpus
from speakergraph.corpus.generated import generate_recordings
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    manifest = generate_recordings(tmp_path_factory.mktemp("recordings"))
    rows = pd.read_csv(manifest, dtype=str).sort_values("speaker")[:60].sample(12, random_state=0)
    clips = [soundfile.read(manifest.parent / path) for path in rows["path"]]
    return load_corpus(manifest, audio_encoder="logmel", voice_encoder=VoiceEncoder.shipped()), clips


def assert_follows_predict(recognizer, clips, speakers, checked, memory=1000):
    session = recognizer.session(memory)
    rows = [session.add(clip, speaker) for clip, speaker in zip(clips, speakers, strict=True)]
    for last in checked:
        heard = slice(max(0, last + 1 - memory), last + 1)
        expected = recognizer.predict(pd.DataFrame({"path": clips[heard], "speaker": speakers[heard]})).iloc[
            -1
        ]
        chances = expected.filter(regex="^p_").astype(float)
        np.testing.assert_allclose(rows[last][chances.index].astype(float), chances, atol=1e-4)
        assert rows[last][["speaker", "prediction"]].tolist() == expected[["speaker", "prediction"]].tolist()
    return session, rows


@pytest.mark.parametrize(
    "settings",
    [
        {"k": 3},
        {"k": 8, "between_speakers": True},
        {"layers": {"centre": False}, "model_per_emotion": True},
        {"layers": {"adjacency": "dense"}},
        {"model": "p-amfn"},
    ],
    ids=str,
)
def test_each_answer_is_that_of_predict_so_far(generated, settings):
    corpus, clips = generated
    recognizer = EmotionRecognizer(epochs=1, hidden_channels=8, **settings).fit(corpus)
    assert_follows_predict(recognizer, clips, ["a", "a", "b", None] * 3, [0, 9, 11])


def test_memory_is_bounded_nothing_is_written_and_bad_input_costs_nothing(generated, tmp_path, monkeypatch):
    corpus, clips = generated
    recognizer = EmotionRecognizer(epochs=1, hidden_channels=8).fit(corpus)
    session, _ = assert_follows_predict(recognizer, clips, ["a"] * 12, [11], memory=4)
    monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path / "cache"))
    soundfile.write(tmp_path / "clip.wav", *clips[0])
    assert session.add(tmp_path / "clip.wav")["speaker"] == "voice 1"
    silent = session.add(np.zeros(8000), "a")
    assert (pd.isna(silent["prediction"]), silent["note"]) == (True, "silent")
    with pytest.raises(InputError, match="NaN"):
        session.add(np.full(8000, np.nan))
    assert (len(session), [path.name for path in tmp_path.iterdir()]) == (3, ["clip.wav"])


def test_the_shipped_model_finds_speakers_and_keeps_their_names(shared_data, campplus):
    names = [f"{speaker}_{text}_NEU_XX" for text in ("DFA", "IOM", "ITH", "IWL") for speaker in (1001, 1002)]
    clips = [soundfile.read(shared_data / f"crema-d/audio/{name}.mp3") for name in names]
    recognizer = EmotionRecognizer.load()
    assert_follows_predict(recognizer, clips, [None] * 8, [7])
    session = recognizer.session(memory=4)
    assert [session.add(clip)["speaker"] for clip in clips[:2] * 4] == ["voice 1", "voice 2"] * 4
