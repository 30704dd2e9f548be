import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.mosei import is_mosei, read_mosei
from speakergraph.corpus.mosei.generated import FILES, generate_sdk_folder
from speakergraph.corpus.mosei.labels import read_labels
from speakergraph.errors import InputError
from tests.corpus.mosei.encoders import WordLengths

VIDEO = "100000"


def rewrite(folder, root, change, key=VIDEO):
    """Replace an entry by ``change(features, intervals)``, or remove it if that is None."""
    with h5py.File(folder / FILES[root], "r+") as file:
        entries = file[root]["data"]
        changed = change(entries[key]["features"][()], entries[key]["intervals"][()])
        del entries[key]
        if changed is not None:
            entries[f"{key}/features"], entries[f"{key}/intervals"] = changed


def rows_of(corpus, video=VIDEO):
    return np.flatnonzero(corpus.table["video_id"] == video)


def assert_same(corpus, clean, modalities=("text", "visual", "audio")):
    columns = ["id", "speaker", "split", "note"]
    assert corpus.table[columns].equals(clean.table[columns])
    np.testing.assert_array_equal(corpus.y, clean.y)
    np.testing.assert_array_equal(corpus.lengths, clean.lengths)
    for modality in modalities:
        np.testing.assert_allclose(corpus.features[modality], clean.features[modality], atol=1e-5)


def test_a_folder_becomes_a_stored_corpus_with_ids_as_text(clean_folder, clean, tmp_path, log):
    read_mosei(clean_folder, tmp_path / "corpus")
    stored = Corpus.open(tmp_path / "corpus")
    assert_same(stored, clean)
    assert stored.widths == {"text": 300, "visual": 711, "audio": 74}
    assert stored.emotions == ["happy", "sad", "anger", "surprise", "disgust", "fear"]
    assert dict(zip(stored.table["speaker"], stored.table["split"], strict=True)) == {
        "100000": "train",
        "-gen_000001": "valid",
        "gen00000002": "test",
    }
    assert "Pauses dropped from all modalities" in log.text
    assert "Infinite, NaN or overflowing COVAREP values left out" in log.text


def test_steps_are_spoken_words_and_ids_count_label_rows_not_time(clean, videos):
    scores, spans = videos[0].sequences["All Labels"]
    words, times = videos[0].sequences["words"]
    frames, frame_times = videos[0].sequences["COVAREP"]
    assert spans[0, 0] > spans[1, 0] < 0
    for index, row in enumerate(rows_of(clean)):
        assert clean.table["id"][row] == f"{VIDEO}[{index}]"
        assert list(clean.y[row]) == list(scores[index, 1:] > 0)
        spoken = times[
            (words[:, 0] != b"sp") & (times[:, 1] > spans[index, 0]) & (times[:, 0] < spans[index, 1])
        ]
        masked = np.ma.masked_invalid(frames)
        means = [
            masked[(frame_times[:, 1] > a + 1e-5) & (frame_times[:, 0] < b - 1e-5)].mean(0) for a, b in spoken
        ]
        np.testing.assert_allclose(clean.steps("audio", row), means, rtol=1e-5, atol=1e-5)


def test_files_are_found_by_root_name_under_any_file_and_folder_names(folder, clean):
    with h5py.File(folder / FILES["COVAREP"], "r+") as file:
        file.move("COVAREP", "COAVAREP")
        del file["COAVAREP/metadata"]
    for number, name in enumerate(FILES.values()):
        (folder / "CMU-MOSEI" / f"part{number}").mkdir(parents=True)
        (folder / name).rename(folder / "CMU-MOSEI" / f"part{number}" / f"{number}.csd")
    (folder / "._0.csd").write_text("what macOS leaves on a stick")
    assert_same(read_mosei(folder), clean)


def test_aligned_files_equal_raw_ones_and_raw_ones_win_beside_them(folder, videos, clean, log):
    generate_sdk_folder(folder / "final_aligned", videos, aligned=True)
    aligned = read_mosei(folder / "final_aligned")
    assert_same(aligned, clean)
    assert (aligned.voice * clean.voice).sum(axis=1).min() > 0.9  # from word means, not frames
    assert_same(read_mosei(folder), clean)
    assert "Not using 'COVAREP'" in log.text
    (folder / FILES["COVAREP"]).unlink()
    with pytest.raises(InputError, match="mixes raw files with aligned ones"):
        read_mosei(folder)


def test_frames_cut_to_sentences_are_averaged_by_word(tmp_path, videos, clean):
    folder = generate_sdk_folder(tmp_path, videos, aligned=True)
    rewrite(folder, "COVAREP", lambda *_: videos[0].sequences["COVAREP"], key=f"{VIDEO}[0]")
    assert_same(read_mosei(folder), clean)


def test_files_aligned_to_other_rows_than_the_labels_are_refused(tmp_path, folder, videos):
    aligned = generate_sdk_folder(tmp_path / "aligned", videos, aligned=True)
    assert len(read_mosei(aligned, labels=folder / FILES["All Labels"])) == 9
    rewrite(folder, "All Labels", lambda scores, spans: (scores[::-1], spans[::-1]))
    with pytest.raises(InputError, match=r"100000\[0\] lies outside its label's time"):
        read_mosei(aligned, labels=folder / FILES["All Labels"])


def test_multibench_hdf5_needs_no_intervals_and_has_words_for_text(tmp_path, folder, videos, clean):
    with h5py.File(folder / "mosei.hdf5", "w") as file:
        for video in videos:
            for index, entry in enumerate(video.sentences(pauses=True)):
                for root in entry.keys() - {"glove_vectors"}:
                    file[f"{root}/{video.name}[{index}]/features"] = entry[root][0]
    corpus = read_mosei(folder / "mosei.hdf5", text_encoder=WordLengths)
    assert_same(corpus, clean, ["visual", "audio"])
    assert corpus.front_end["text"] == {"name": "lengths"}
    assert corpus.features["text"].min() == 2  # "it"
    assert corpus.widths["text"] == 1


def test_word_vectors_give_way_to_an_encoder_only_when_asked(clean_folder, clean):
    assert_same(read_mosei(clean_folder, text_encoder=pytest.fail), clean)
    corpus = read_mosei(clean_folder, text_encoder=WordLengths, prefer_words=True)
    assert corpus.widths == {"text": 1, "visual": 711, "audio": 74}
    assert_same(read_mosei(clean_folder, text_encoder=WordLengths, front_end=corpus.front_end), corpus)


def test_word_vectors_without_pause_rows_or_without_the_words_file(folder, clean):
    rewrite(folder, "glove_vectors", lambda vectors, times: (vectors[vectors.any(1)], times[vectors.any(1)]))
    assert_same(read_mosei(folder), clean)
    (folder / FILES["words"]).unlink()
    assert_same(read_mosei(folder), clean)
    (folder / FILES["glove_vectors"]).unlink()
    with pytest.raises(InputError, match="no words to align to"):
        read_mosei(folder)


def test_a_run_gets_its_own_features_or_a_message(folder, clean):
    audio_only = {**clean.front_end, "mosei": {"audio": "COVAREP"}}
    assert read_mosei(folder, front_end=audio_only).widths == {"audio": 74}
    with pytest.raises(InputError, match="trained on FACET features"):
        read_mosei(folder, front_end={"mosei": {"visual": "FACET", "audio": "COVAREP"}})
    with pytest.raises(InputError, match="trained on other input"):
        read_mosei(folder, front_end={"audio": {}})


@pytest.mark.parametrize(
    "damage", ["empty", "half", "half, then zeros", "web page", "one byte", "no entries"]
)
def test_a_damaged_file_is_named_and_nothing_is_left_behind(folder, tmp_path, damage):
    path = folder / FILES["COVAREP"]
    whole, half = path.read_bytes(), path.stat().st_size // 2
    if damage == "no entries":
        with h5py.File(path, "w") as file:
            file.create_group("COVAREP/data")
    else:
        spoilt = {
            "empty": b"",
            "half": whole[:half],
            "half, then zeros": whole[:half].ljust(len(whole), b"\0"),
            "web page": b"<html>Quota exceeded</html>",
            "one byte": whole[:half] + bytes([whole[half] ^ 1]) + whole[half + 1 :],
        }
        path.write_bytes(spoilt[damage])
    with pytest.raises(InputError, match=r"CMU_MOSEI_COVAREP\.csd.*Download .* again"):
        read_mosei(folder, tmp_path / "corpus")
    assert [path.name for path in tmp_path.iterdir()] == ["mosei"]


def test_a_sentence_with_no_face_frames_is_kept_and_marked(folder, log):
    rewrite(folder, "OpenFace_2", lambda frames, times: (frames[times[:, 0] > 5], times[times[:, 0] > 5]))
    corpus = read_mosei(folder)
    assert list(corpus.table["note"][rows_of(corpus)]) == ["", "no visual", ""]
    assert list(corpus.present["visual"][rows_of(corpus)]) == [True, False, True]
    assert "Sentences without OpenFace, kept and marked: 1 (100000[1])" in log.text
    assert "Words without OpenFace frames, given zeros" in log.text


@pytest.mark.parametrize("change", [lambda *_: None, lambda *_: ([], []), lambda f, t: (f[:, :43], t)])
def test_a_video_missing_empty_or_of_another_width_loses_only_that_modality(folder, clean, log, change):
    rewrite(folder, "COVAREP", change)
    corpus = read_mosei(folder)
    assert list(np.flatnonzero(corpus.table["note"] == "no audio")) == list(rows_of(corpus))
    assert not corpus.voice[rows_of(corpus)].any()
    np.testing.assert_array_equal(corpus.features["visual"], clean.features["visual"])
    assert "Sentences without COVAREP, kept and marked: 3" in log.text


def test_another_width_is_named(folder, log):
    rewrite(folder, "COVAREP", lambda frames, times: (frames[:, :43], times))
    read_mosei(folder)
    assert "is 74 columns wide, except in 100000 (43)" in log.text


def test_values_that_overflow_float32_never_reach_a_mean(folder, clean):
    def spoil(frames, times):
        return np.where(np.isinf(frames), 1e300, frames.astype(np.float64)), times

    rewrite(folder, "COVAREP", spoil)
    assert_same(read_mosei(folder), clean)


def test_sentences_without_words_or_scores_keep_their_rows(folder, log):
    def spoil(scores, spans):
        scores[0, 2], spans[1] = np.nan, [500, 510]
        return scores, spans

    rewrite(folder, "All Labels", spoil)
    rewrite(folder, "All Labels", lambda *_: None, key="gen00000002")
    corpus = read_mosei(folder)
    assert list(corpus.labelled[rows_of(corpus)]) == [False, True, True]
    assert list(corpus.table["note"][rows_of(corpus)]) == ["", "no input", ""]
    assert "Entries without labels, left out: 1 (gen00000002)" in log.text


@pytest.mark.parametrize("spelling", [json.dumps, str, ",".join])
def test_emotion_columns_are_taken_by_name(folder, videos, clean, spelling):
    for video in videos:
        rewrite(
            folder, "All Labels", lambda scores, spans: (scores[:, [3, 5, 6, 1, 2, 4]], spans), video.name
        )
    with h5py.File(folder / FILES["All Labels"], "r+") as file:
        names = ["Anger", "Disgust", "Fear", "Happiness", "Sadness", "Surprise"]
        file["All Labels/metadata/dimension names"] = [spelling(names)]
    assert_same(read_mosei(folder), clean)


def test_the_older_pair_of_label_files(folder, videos, clean):
    for root, columns in {"Sentiment Label": slice(1), "Emotion Labels": slice(1, 7)}.items():
        with h5py.File(folder / f"{len(root)}.csd", "w") as file:
            for video in videos:
                scores, file[f"{root}/data/{video.name}/intervals"] = video.sequences["All Labels"]
                file[f"{root}/data/{video.name}/features"] = scores[:, columns]
    (folder / FILES["All Labels"]).unlink()
    assert_same(read_mosei(folder), clean)


def test_real_sentiment_only_files_say_what_is_missing(shared_data):
    with pytest.raises(InputError, match=r"holds sentiment but no emotions\. Add `labels`"):
        read_mosei(shared_data / "mosei" / "mosi")


def test_real_sentiments_are_read(shared_data):
    labels = read_labels(next((shared_data / "mosei" / "mosi").glob("*Label*.csd")))
    assert (len(labels), labels["sentiment"].min(), labels["sentiment"].max()) == (2199, -3, 3)


@pytest.mark.parametrize("root", ["words", "COVAREP"])
def test_files_of_two_corpora_are_refused(folder, shared_data, root):
    shutil.copy(shared_data / "mosei" / "alignment" / FILES[root], folder)
    with pytest.raises(InputError, match="none of the labelled ids"):
        read_mosei(folder)


def test_videos_in_no_fold_are_marked_and_counted(folder, log):
    text = (folder / "cmu_mosei_std_folds.py").read_text()
    (folder / "cmu_mosei_std_folds.py").write_text(text.replace("gen00000002", "other"))
    corpus = read_mosei(folder)
    assert pd.Series(corpus.table["split"]).value_counts().to_dict() == {"train": 3, "valid": 3, "none": 3}
    assert "in no fold, marked none and left out of training: 3 (gen00000002)" in log.text
    assert "/ 0 sentences in train, valid and test, where CMU-MOSEI has 16,327 / 1,871 / 4,662" in log.text
    (folder / "cmu_mosei_std_folds.py").write_text(text.replace("0", "7"))
    with pytest.raises(InputError, match="none of its videos"):
        read_mosei(folder)


def test_without_folds_there_is_no_random_split(folder):
    (folder / "cmu_mosei_std_folds.py").unlink()
    with pytest.raises(InputError, match=r"could not be downloaded.*`folds`"):
        read_mosei(folder)


def test_only_mosei_files_are_claimed(clean_folder, tmp_path):
    (tmp_path / "model.pkl").touch()
    assert is_mosei(clean_folder)
    assert is_mosei(tmp_path / "model.pkl")
    assert not is_mosei(tmp_path)
    assert not is_mosei(tmp_path / "manifest.csv")
