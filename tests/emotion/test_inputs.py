import numpy as np
import pandas as pd
import pytest

from speakergraph.audio.clip import Clip
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.generated import generate_corpus
from speakergraph.corpus.mosei.generated import generate_sdk_folder
from speakergraph.emotion.inputs import load_corpus
from speakergraph.errors import InputError
from tests.features.samples import noise, sound, tiny_bert, tiny_whisper, write_wav


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tiny_bert(folder / "bert")
    tiny_whisper(folder / "whisper")
    return {"audio_encoder": str(folder / "whisper"), "text_encoder": str(folder / "bert")}


@pytest.fixture
def manifest(tmp_path):
    write_wav(tmp_path / "a.wav", sound(2))
    write_wav(tmp_path / "silent.wav", np.zeros(8000))
    (tmp_path / "face.csv").write_text("timestamp,au\n" + "".join(f"{n / 10},{n}\n" for n in range(20)))
    (tmp_path / "manifest.csv").write_text(
        "path,start,end,text,visual,speaker,emotion\n"
        "a.wav,1,2,hi,face.csv,x,sad\na.wav,,,,,x,sad\n,,,hey,,y,sad\n,0,0.6,,face.csv,y,sad\n"
        "silent.wav,,,,,z,sad\nsilent.wav,,,hi,,z,sad\n,,,,,z,sad\n"
    )
    return tmp_path / "manifest.csv"


def test_rows_keep_what_they_have_and_are_marked(manifest, encoders):
    corpus = load_corpus(manifest, **encoders)
    notes = [
        "",
        "no text, no visual",
        "no visual, no audio",
        "no text, no audio",
        "silent",
        "silent",
        "no input",
    ]
    assert list(corpus.table["note"]) == notes
    assert list(corpus.lengths) == [5, 10, 5, 3, 0, 4, 0]
    assert corpus.steps("visual", 0)[:, 0].tolist() == [10.5, 12.5, 14.5, 16.5, 18.5]
    assert corpus.steps("visual", 3)[:, 0].tolist() == [0.5, 2.5, 4.5]
    assert not corpus.steps("audio", 5).any()
    np.testing.assert_allclose(np.linalg.norm(corpus.voice, axis=1), [1, 1, 0, 0, 0, 0, 0], atol=1e-5)


def test_a_prepared_corpus_is_the_same_and_knows_its_audio(manifest, encoders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    direct = load_corpus(".", **encoders, out="corpus")
    stored = load_corpus("corpus", **encoders, front_end=direct.front_end)
    np.testing.assert_equal(stored.features, direct.features)
    pd.testing.assert_frame_equal(stored.table, direct.table)
    assert stored.clips()[:3] == [Clip(tmp_path / "a.wav", 1, 2), Clip(tmp_path / "a.wav"), None]
    other = load_corpus(tmp_path / "a.wav", audio_encoder="logmel").front_end
    for options in ({"audio_encoder": "logmel"}, {"front_end": other}, {"labels": "sad"}):
        with pytest.raises(InputError, match="prepare it again"):
            load_corpus("corpus", **options)


def test_a_runs_front_end_decides_what_is_read(manifest, encoders, tmp_path):
    trained = load_corpus(manifest, **encoders)
    bare = load_corpus(tmp_path / "a.wav", front_end=trained.front_end)
    assert (bare.widths, bare.front_end) == (trained.widths, trained.front_end)
    np.testing.assert_array_equal(bare.steps("audio", 0), trained.steps("audio", 1))
    text_only = {"text": trained.front_end["text"]}
    table = pd.DataFrame({"path": ["gone.wav"], "text": ["hey"]})
    np.testing.assert_array_equal(
        load_corpus(table, front_end=text_only).steps("text", 0), trained.steps("text", 2)
    )
    with pytest.raises(InputError, match="The run reads text"):
        load_corpus(tmp_path / "a.wav", front_end=text_only)
    with pytest.raises(InputError, match="ready-made"):
        load_corpus(manifest, front_end=generate_corpus(3, 1).front_end)
    with pytest.raises(InputError, match="cannot use logmel"):
        load_corpus(manifest, front_end=trained.front_end, audio_encoder="logmel")


def test_an_encoder_of_ones_own_must_be_passed_again(tmp_path):
    class Energy:
        def __init__(self, size):
            self.settings = {"size": size}

        def __call__(self, clips):
            return [clip.reshape(-1, self.settings["size"]).std(axis=1, keepdims=True) for clip in clips]

    path = write_wav(tmp_path / "a.wav")
    front_end = load_corpus(
        pd.DataFrame({"path": [path], "emotion": "hum"}), audio_encoder=Energy(4000)
    ).front_end
    assert load_corpus(path, audio_encoder=Energy(4000), front_end=front_end).steps("audio", 0).shape == (
        4,
        1,
    )
    for other in (None, Energy(2000)):
        with pytest.raises(InputError, match="'size': 4000"):
            load_corpus(path, audio_encoder=other, front_end=front_end)


def test_faults_of_every_modality_come_in_one_list(tmp_path, encoders):
    write_wav(tmp_path / "a.wav")
    rows = f"gone.wav,,,,\na.wav,0.8,0.2,,\n,,,gone.csv,\n,,,,{'a ' * 30_000}\n"
    (tmp_path / "m.csv").write_text("path,start,end,visual,text\n" + rows)
    with pytest.raises(InputError, match="4 faults") as error:
        load_corpus(tmp_path / "m.csv", **encoders, out=tmp_path / "out")
    assert all(f"m.csv, row {row}" in str(error.value) for row in (2, 3, 4, 5))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.wav", "m.csv"]


def test_a_folder_of_clips_and_a_long_recording(tmp_path):
    (tmp_path / "more").mkdir()
    write_wav(tmp_path / "b.WAV")
    (tmp_path / "._b.WAV").write_text("what macOS leaves beside a file")
    (tmp_path / "notes.txt").touch()
    write_wav(tmp_path / "more" / "call.flac", np.tile(np.concatenate([np.zeros(32_000), noise(64_000)]), 3))
    corpus = load_corpus(tmp_path, front_end={"audio": {"name": "logmel"}})  # of a run that hears any sound
    assert corpus.identifying == ["path", "start", "end"]
    np.testing.assert_allclose(
        corpus.table[["start", "end"]], [[np.nan] * 2, [1.8, 6.2], [7.8, 12.2], [13.8, 18]]
    )
    assert list(corpus.lengths) == [10, 44, 44, 42]
    assert load_corpus([tmp_path / "b.WAV"] * 2, audio_encoder="logmel").identifying == ["path"]


def test_a_ten_minute_clip_among_short_ones(tmp_path):
    paths = [write_wav(tmp_path / "short.wav"), write_wav(tmp_path / "long.wav", np.tile(sound(10), 60))]
    corpus = load_corpus(pd.DataFrame({"path": paths, "emotion": "hum"}), audio_encoder="logmel")
    assert list(corpus.lengths) == [10, 6000]
    assert np.isfinite(corpus.voice).all()


def test_inputs_that_cannot_be_read_together_or_at_all(manifest, tmp_path):
    (tmp_path / "empty").mkdir()
    for inputs, message in [
        ([manifest, tmp_path / "a.wav"], "only input"),
        (tmp_path / "empty", "holds no manifest"),
        (tmp_path / "gone", "does not exist"),
        (tmp_path / "list.xlsx", "does not exist"),
        (pd.DataFrame({"text": [""]}), "nothing to read"),
    ]:
        with pytest.raises(InputError, match=message):
            load_corpus(inputs)


def test_mosei_files_and_known_folders_go_to_their_readers(tmp_path):
    generate_sdk_folder(tmp_path / "mosei")
    assert load_corpus(tmp_path / "mosei").widths == {"text": 300, "visual": 711, "audio": 74}
    (tmp_path / "crema").mkdir()
    for name in ("1001_DFA_ANG_XX.wav", "1002_DFA_SAD_XX.wav"):
        write_wav(tmp_path / "crema" / name)
    corpus = load_corpus(tmp_path / "crema", audio_encoder="logmel")
    assert (list(corpus.table["speaker"]), corpus.emotions) == (["1001", "1002"], ["anger", "sad"])


def test_the_real_mosei_video_gives_three_modalities(shared_data, encoders, tmp_path):
    video = shared_data / "samples" / "-3nNcZdcdvU.mp4"
    table = video.with_name(f"{video.stem}_au_activations.csv")
    rows = pd.read_csv(shared_data / "mosei" / "sentences.csv").query(f"video_id == '{video.stem}'")
    load_corpus(rows.assign(path=video, visual=table), **encoders, out=tmp_path / "corpus")
    corpus = Corpus.open(tmp_path / "corpus")
    assert (list(corpus.lengths), corpus.widths["visual"]) == ([46, 40, 39], 20)
    assert list(corpus.features) == ["text", "visual", "audio"]
    assert all(present.all() for present in corpus.present.values())
    frames = pd.read_csv(table).query("12.014 <= StartTime < 20.098").iloc[:, 3:]
    np.testing.assert_allclose(corpus.steps("visual", 1).mean(axis=0), frames.mean(), atol=0.03)
