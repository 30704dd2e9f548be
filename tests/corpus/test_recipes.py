import itertools

import pandas as pd
import pytest

from speakergraph.audio.files import media_files
from speakergraph.corpus import recipes
from speakergraph.corpus.sources import read_source
from speakergraph.errors import InputError


def read_recipe(folder):
    return recipes.read_recipe(folder, media_files(folder))


def lay_out(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize("corpus", ["crema-d", "emodb"])
def test_real_folders_give_their_manifests(shared_data, corpus):
    expected = pd.read_csv(shared_data / corpus / "manifest.csv", dtype=str)[["path", "speaker", "emotion"]]
    assert read_recipe(shared_data / corpus).to_numpy().tolist() == sorted(expected.to_numpy().tolist())


def test_crema_d_counts_each_clip_once_and_prefers_wav(tmp_path):
    names = ["AudioWAV/1040_ITH_SAD_X.wav", "AudioMP3/1040_ITH_SAD_XX.mp3", "VideoFlash/1040_ITH_SAD_XX.flv"]
    names += [
        "AudioMP3/1001_IEO_ANG_HI.mp3",
        "VideoFlash/1001_IEO_ANG_HI.flv",
        "AudioWAV/1001_IEO_ANG_LO.WAV",
    ]
    names += ["AudioWAV/._1001_IEO_ANG_HI.wav", "docs/intro.mp4", "VideoDemographics.csv"]
    assert read_recipe(lay_out(tmp_path, names)).to_numpy().tolist() == [
        ["AudioMP3/1001_IEO_ANG_HI.mp3", "1001", "anger"],
        ["AudioWAV/1001_IEO_ANG_LO.WAV", "1001", "anger"],
        ["AudioWAV/1040_ITH_SAD_X.wav", "1040", "sad"],
    ]


def test_emodb_reads_german_initials_and_keeps_leading_zeros(tmp_path):
    table = read_recipe(lay_out(tmp_path, ["wav/03a01Fa.wav", "wav/08b10Aa.wav"]))
    assert table.to_numpy().tolist() == [
        ["wav/03a01Fa.wav", "03", "happy"],
        ["wav/08b10Aa.wav", "08", "fear"],
    ]


def test_ravdess_takes_each_spoken_recording_once(tmp_path, caplog):
    names = [
        f"{parent}Actor_12/{kind}-{channel}-{emotion:02}-01-02-01-12.{'wav' if kind == '03' else 'mp4'}"
        for parent, kind, channel, emotion in itertools.product(
            ["", "audio_speech_actors_01-24/"], ["01", "02", "03"], ["01", "02"], range(1, 9)
        )
    ]
    with caplog.at_level("INFO"):
        table = read_recipe(lay_out(tmp_path, names))
    assert list(table.emotion) == ["neutral", "calm", "happy", "sad", "anger", "fear", "disgust", "surprise"]
    assert table.path[5] == "Actor_12/03-01-06-01-02-01-12.wav"
    assert set(table.speaker) == {"12"}
    for count in ("(video without sound): 32", "(song): 32", "(second copies): 24"):
        assert count in caplog.text


def test_ravdess_song_videos_alone_are_read(tmp_path):
    table = read_recipe(lay_out(tmp_path, ["01-02-03-01-01-01-01.mp4", "02-02-03-01-01-01-01.mp4"]))
    assert table.to_numpy().tolist() == [["01-02-03-01-01-01-01.mp4", "01", "happy"]]


def test_other_folders_are_not_claimed(tmp_path):
    assert read_recipe(tmp_path) is None
    assert read_recipe(lay_out(tmp_path, ["call.wav", "meeting.mp3", "03a01Fa.wav"])) is None


def test_two_corpora_in_one_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match="CREMA-D and EmoDB"):
        read_recipe(lay_out(tmp_path, ["a/1001_IEO_ANG_HI.wav", "b/03a01Fa.wav"]))


def test_ones_own_clip_among_a_corpus_is_named(tmp_path, caplog):
    assert len(read_source(lay_out(tmp_path, ["03a01Fa.wav", "08b10Aa.wav", "mine.wav"]))) == 2
    assert (caplog.records[0].levelname, "mine.wav" in caplog.text) == ("WARNING", True)


def test_folders_named_for_emotions_and_parts_give_them(tmp_path):
    manifest = read_source(lay_out(tmp_path / "a", ["test/Sad/1.wav", "train/awe/2.wav", "train/sad/3.wav"]))
    assert (manifest.emotions, list(manifest.y)) == (["awe", "sad"], [1, 0, 1])
    assert list(manifest.table["split"]) == ["test", "train", "train"]
    assert read_source(lay_out(tmp_path / "b", ["ann/1.wav", "bo/2.wav"])).y is None
