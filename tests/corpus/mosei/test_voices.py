import numpy as np
import pytest

from speakergraph.corpus.mosei import read_mosei
from speakergraph.corpus.mosei.generated import generate_sdk_folder, generate_videos
from speakergraph.corpus.mosei.voices import covarep_voices, voice_terms
from speakergraph.errors import InputError


def test_covarep_voices_are_nearest_within_a_video(tmp_path):
    clean = read_mosei(generate_sdk_folder(tmp_path, generate_videos(9, seconds=8)))
    similarity = clean.voice @ clean.voice.T
    np.testing.assert_allclose(np.diag(similarity), 1, atol=1e-6)
    videos = clean.table["video_id"].to_numpy(str)
    same = videos[:, None] == videos
    nearest = (similarity - 3 * np.eye(len(clean))).argmax(axis=1)
    assert same[np.arange(len(clean)), nearest].all()


def test_a_voice_is_the_standardised_mean_of_voiced_frames_by_train_statistics():
    frames = np.random.default_rng(0).uniform(60, 200, (5, 20, 74)).astype(np.float32)
    frames[..., 1] = np.arange(20) < 8
    frames[4, :, 1] = 0
    sums = np.array([voice_terms(utterance).sum(axis=0) for utterance in frames], np.float64)
    voice, settings = covarep_voices(sums, np.arange(5) < 3, None)
    frames[..., 0] = np.log(frames[..., 0])
    means = frames[:4, :8, [0, 2, 3, 4, 5, 6, 8, *range(12, 36)]].mean(axis=1)
    expected = (means - means[:3].mean(axis=0)) / means[:3].std(axis=0)
    np.testing.assert_allclose(
        voice[:4], expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-3
    )
    assert not voice[4].any()
    np.testing.assert_array_equal(covarep_voices(sums[3:], np.ones(2, bool), settings)[0], voice[3:])


def test_a_run_gives_a_sentence_one_voice_whatever_is_read_with_it(clean, videos, tmp_path):
    folder = generate_sdk_folder(tmp_path, videos[2:])
    (folder / "cmu_mosei_std_folds.py").write_text(
        "standard_train_fold = ['gen00000002']\nstandard_valid_fold = ['a']\nstandard_test_fold = ['b']"
    )
    np.testing.assert_array_equal(read_mosei(folder, front_end=clean.front_end).voice, clean.voice[-3:])


def test_a_table_names_speakers_and_the_rest_stay_apart(clean_folder, tmp_path, log):
    table = tmp_path / "speakers.csv"
    table.write_text("Video ID;Speaker\n-gen_000001;100000\ngen00000002;100000\ngen00000002;100000\n")
    corpus = read_mosei(clean_folder, speakers=table)
    assert list(corpus.table["speaker"][::3]) == ["100000", "video 100000", "100000"]
    assert corpus.voice.any()
    assert "lacks 1 videos (100000)" in log.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video_id,speaker\n100000,a\n100000,b", "row 3: 100000 has a second speaker"),
        ("video_id,speaker\nother,a", "has none of the videos"),
        ("id,name\n1,a", "needs the columns video_id and speaker"),
    ],
)
def test_faulty_speaker_tables_are_named(clean_folder, tmp_path, text, message):
    (tmp_path / "speakers.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_mosei(clean_folder, speakers=tmp_path / "speakers.csv")


def test_embeddings_go_by_sentence_or_else_by_video(clean_folder, clean, tmp_path):
    np.savez(tmp_path / "voices.npz", **{"100000": [3, 4], "100000[1]": [[0, 2]]})
    corpus = read_mosei(clean_folder, speakers=tmp_path / "voices.npz")
    np.testing.assert_allclose(corpus.voice[2:6], [[0, 0], [0.6, 0.8], [0, 1], [0.6, 0.8]])
    for run, speakers in ((corpus, None), (clean, tmp_path / "voices.npz")):
        with pytest.raises(InputError, match="Pass the same `speakers`"):
            read_mosei(clean_folder, speakers=speakers, front_end=run.front_end)


@pytest.mark.parametrize("vector", [[1, 2, 3], [0, 0], [np.nan, 1], ["a", "b"], np.array([{}, {}])])
def test_faulty_embeddings_are_named(clean_folder, tmp_path, vector):
    np.savez(tmp_path / "voices.npz", **{"100000": [3, 4], "gen00000002": vector})
    with pytest.raises(InputError, match=r"voices\.npz.*numpy\.savez"):
        read_mosei(clean_folder, speakers=tmp_path / "voices.npz")


@pytest.mark.filterwarnings("error")
def test_a_cut_off_embedding_file_is_named_and_closed(clean_folder, tmp_path):
    (tmp_path / "voices.npz").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match="cannot be read as embeddings"):
        read_mosei(clean_folder, speakers=tmp_path / "voices.npz")


def test_raw_audio_is_cut_at_the_label_times_from_zero(clean_folder, tmp_path):
    class Times:
        settings = {"name": "times"}  # noqa: RUF012

        def __call__(self, clips):
            assert {clip.path for clip in clips} == {tmp_path / "Full" / "100000.wav"}
            return [np.array([clip.start, clip.end]) for clip in clips]

    (tmp_path / "Full").mkdir()
    for name in ("Full/100000.wav", "100000.mp4"):
        (tmp_path / name).touch()
    corpus = read_mosei(clean_folder, speakers=tmp_path, voice_encoder=Times)
    assert corpus.voice[2:6].tolist() == [[0, 0], [7.75, 12], [0, 4], [3.75, 8]]
    assert corpus.front_end["voice"] == {"name": "times"}
