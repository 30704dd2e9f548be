import pickle
from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest

from speakergraph.corpus.mosei import read_mosei
from speakergraph.corpus.mosei.generated import (
    generate_pickle,
    generate_sdk_folder,
    generate_table,
    generate_videos,
)
from speakergraph.corpus.mosei.labels import match_labels, named_scores, read_labels
from speakergraph.corpus.mosei.sentences import EMOTIONS
from speakergraph.corpus.mosei.unpickling import load_pickle
from speakergraph.emotion.inputs import load_corpus
from speakergraph.errors import InputError
from tests.corpus.mosei.encoders import WordLengths


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pickles")
    forms = {form: generate_pickle(folder / f"{form}.pkl", form) for form in ("multibench", "mult", "mmsa")}
    return {
        **forms,
        "table": generate_table(folder / "labels.csv"),
        "csd": generate_sdk_folder(folder / "csd"),
    }


@pytest.fixture(scope="module")
def from_csd(files):
    return read_mosei(files["csd"])


@pytest.fixture
def changed(files, tmp_path):
    def write(form, change):
        content = pickle.loads(files[form].read_bytes())
        for part in content.values():
            change(part)
        (tmp_path / "changed.pkl").write_bytes(pickle.dumps(content))
        return tmp_path / "changed.pkl"

    return write


def assert_agrees(corpus, from_csd):
    order = [list(from_csd.table["id"]).index(name) for name in corpus.table["id"]]
    expected = from_csd.select(order)
    assert sorted(order) == list(range(len(from_csd)))
    assert list(corpus.table["split"]) == list(expected.table["split"])
    assert list(corpus.table["speaker"]) == list(expected.table["speaker"])
    np.testing.assert_array_equal(corpus.y, expected.y)
    for row in range(len(corpus)):
        np.testing.assert_allclose(corpus.steps("text", row)[:, :300], expected.steps("text", row))
        np.testing.assert_allclose(corpus.steps("audio", row), expected.steps("audio", row), atol=1e-5)
        np.testing.assert_allclose(
            corpus.steps("visual", row)[:, -35:], expected.steps("visual", row)[:, -35:]
        )


def test_multibench_equals_the_sdk_files(files, from_csd):
    corpus = read_mosei(files["multibench"])
    assert_agrees(corpus, from_csd)
    assert corpus.widths == from_csd.widths
    assert corpus.front_end["mosei"] == from_csd.front_end["mosei"]


@pytest.mark.parametrize("form", ["multibench", "mult", "mmsa"])
def test_emotions_are_joined_from_either_label_file(files, from_csd, form):
    assert_agrees(read_mosei(files[form], labels=files["table"]), from_csd)
    assert_agrees(read_mosei(files[form], labels=files["csd"] / "CMU_MOSEI_Labels.csd"), from_csd)


@pytest.mark.parametrize("form", ["mult", "mmsa"])
def test_sentiment_only_needs_labels_except_to_predict(files, form):
    with pytest.raises(InputError, match=r"holds sentiment but no emotions\. Add `labels`"):
        read_mosei(files[form])
    assert read_mosei(files[form], front_end={"mosei": {"audio": "COVAREP"}}).y is None


@pytest.mark.parametrize("form", ["csd", "multibench", "mult", "mmsa"])
def test_every_form_gives_its_sentiment_with_no_label_file(files, form, tmp_path):
    corpus = load_corpus(files[form], ratings="sentiment", out=tmp_path / "corpus")
    labels = read_labels(files["table"])
    assert (corpus.rated, corpus.emotions) == (True, ["sentiment"])
    for video, rows in corpus.table.groupby("video_id").indices.items():
        expected = labels["sentiment"][labels["video_id"] == video]
        np.testing.assert_allclose(np.sort(corpus.y[rows, 0]), np.sort(expected), atol=1e-6)
    np.testing.assert_array_equal(load_corpus(tmp_path / "corpus").y, corpus.y)


def test_a_corpus_prepared_for_emotions_keeps_its_sentiment(files, from_csd):
    np.testing.assert_array_equal(
        load_corpus(from_csd, ratings="sentiment").y, load_corpus(files["csd"], ratings="sentiment").y
    )
    with pytest.raises(InputError, match="no rating called happy; it has sentiment"):
        load_corpus(files["mmsa"], ratings="happy")


@pytest.mark.parametrize("form", ["multibench", "mult"])
def test_right_padding_float64_and_ids_as_bytes_change_nothing(changed, files, from_csd, form):
    def pad_right(part):
        counts = part["text"].any(axis=2).sum(axis=1)
        for key in ("text", "vision", "audio"):
            rolled = [np.roll(steps, count, axis=0) for steps, count in zip(part[key], counts, strict=True)]
            part[key] = np.array(rolled, np.float64)
        part["id"] = part["id"].astype("S")

    assert_agrees(read_mosei(changed(form, pad_right), labels=files["table"]), from_csd)


@pytest.mark.parametrize("form", ["multibench", "mult"])
def test_an_unseen_face_at_the_edge_does_not_shift_the_steps(changed, files, form):
    def hide(part):
        part["vision"][:, -2:] = 0
        part["vision"][0] = 0
        part["audio"][:, -1, 7] = -np.inf

    corpus, whole = (read_mosei(path, labels=files["table"]) for path in (changed(form, hide), files[form]))
    np.testing.assert_array_equal(corpus.steps("visual", 1)[:-2], whole.steps("visual", 1)[:-2])
    assert corpus.steps("audio", 1)[-1, 7] == 0
    assert corpus.table["note"][0] == "no visual"


def test_unaligned_mmsa_frames_are_pooled_up_to_their_lengths(changed, files, from_csd):
    def unalign(part):
        counts = part["text_bert"][:, 1].sum(axis=1) - 2
        for key in ("vision", "audio"):
            frames = np.repeat(part[key][:, 1:], 3, axis=1)
            frames[np.arange(frames.shape[1]) >= 3 * counts[:, None]] = 9
            part[key], part[f"{key}_lengths"] = frames, list(3 * counts)

    assert_agrees(read_mosei(changed("mmsa", unalign), labels=files["table"]), from_csd)


def test_unaligned_mult_frames_are_pooled_to_the_words(changed, files, from_csd):
    def unalign(part):
        part.update({key: np.repeat(part[key], 4, axis=1) for key in ("vision", "audio")})

    assert_agrees(read_mosei(changed("mult", unalign), labels=files["table"]), from_csd)


def test_only_mmsa_has_transcripts_for_a_text_encoder(files):
    options = {"labels": files["table"], "text_encoder": WordLengths, "prefer_words": True}
    corpus = read_mosei(files["mmsa"], **options)
    first = pd.read_csv(files["table"])["text"][0]
    assert list(corpus.steps("text", 0)[:, 0]) == [len(word) for word in first.split()]
    with pytest.raises(InputError, match="has no transcripts"):
        read_mosei(files["mult"], **options)


def test_mmsa_rows_are_never_guessed(changed, files, from_csd, log):
    def spoil(part):
        for key in part:
            part[key] = part[key][1:]
        part["regression_labels"][-1] = 7

    corpus = read_mosei(changed("mmsa", spoil), labels=files["table"])
    truth = dict(zip(from_csd.table["id"], from_csd.y, strict=True))
    assert 0 < (~corpus.labelled).sum() < 20
    for row in np.flatnonzero(corpus.labelled):
        np.testing.assert_array_equal(corpus.y[row], truth[corpus.table["id"][row]])
        twin = list(truth).index(corpus.table["id"][row])
        np.testing.assert_allclose(corpus.steps("audio", row), from_csd.steps("audio", twin), atol=1e-5)
    assert "no certain match in the label file" in log.text


def test_labels_of_another_corpus_are_refused(files, tmp_path):
    other = generate_sdk_folder(tmp_path, generate_videos(2, seed=1))
    with pytest.raises(InputError, match="must be of one corpus"):
        read_mosei(files["mult"], labels=other / "CMU_MOSEI_Labels.csd")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.pop("id"), "has no ids"),
        (lambda part: part.update(id=[["a"], ["a", "b"]]), "its ids cannot be read"),
        (lambda part: part.pop("audio"), "has no 'audio'"),
        (lambda part: part.update(audio=part["audio"][1:]), "'audio' is float32 of shape"),
        (lambda part: part.update(id=["clip"] * len(part["id"])), "'clip' is not a sentence id"),
        (lambda part: part.update(labels=part["labels"][..., :3]), "3 label columns"),
    ],
)
def test_other_layouts_are_named(changed, change, message):
    with pytest.raises(InputError, match=message):
        read_mosei(changed("multibench", change))


def test_ragged_transcripts_do_not_stop_the_features(changed):
    assert len(read_mosei(changed("multibench", lambda part: part.update(raw_text=["a", ["b"]])))) == 48


def test_an_impossible_code_point_is_damage(tmp_path):
    whole = pickle.dumps(np.array(["ab"]))
    (tmp_path / "a.pkl").write_bytes(whole.replace("ab".encode("utf-32-le"), b"a\0\0\0\xff\xff\xff\x7f"))
    with pytest.raises(InputError, match="incomplete or not a pickle"):
        load_pickle(tmp_path / "a.pkl")


def test_real_label_rows_are_found_by_time_and_by_clip_number(shared_data):
    path = shared_data / "mosei" / "sentences.csv"
    labels = read_labels(path)
    given = pd.read_csv(path, dtype={"video_id": str, "clip_id": str})
    given = given[given["video_id"].isin(given["video_id"].unique()[::8])].sample(frac=1, random_state=0)
    given["id"] = given["video_id"] + "[" + given["sdk_index"].astype(str) + "]"
    by_time = given[["video_id", "start", "end", "sentiment"]]
    assert list(labels["id"][match_labels(by_time, labels)]) == list(given["id"])
    given = given.dropna(subset="clip_id")
    by_clip = given[["video_id", "sentiment"]].assign(clip=given["clip_id"])
    assert list(labels["id"][match_labels(by_clip, labels)]) == list(given["id"])


def test_unnamed_real_labels_in_another_order_are_found_out(shared_data):
    scores = read_labels(shared_data / "mosei" / "sentences.csv")[list(EMOTIONS)].to_numpy()
    assert list(named_scores(scores, [], "labels.csd")) == list(EMOTIONS)
    with pytest.raises(InputError, match="are happy, sad, anger, fear, disgust, surprise"):
        named_scores(scores[:, [0, 1, 2, 5, 4, 3]], [], "labels.csd")


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_containers_load_as_with_pickle(tmp_path, protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    arrays = [grid, grid.T, grid.transpose(1, 0, 2), grid.astype(">i4"), grid > 3, grid[:0], grid[:, ::2]]
    arrays += [
        np.array(["é", "bc"]),
        np.array([b"a"]),
        np.array([["a", 1.5]], object),
        np.float32(2),
        np.str_("x"),
    ]
    (tmp_path / "a.pkl").write_bytes(
        pickle.dumps(OrderedDict(arrays=arrays, plain=(1, None, b"x")), protocol)
    )
    loaded = load_pickle(tmp_path / "a.pkl")
    assert loaded["plain"] == (1, None, b"x")
    for ours, theirs in zip(loaded["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_a_pickle_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"train": np.array([Touch()])}))
    with pytest.raises(InputError, match=r"asks for _?io\.open, which could run code"):
        read_mosei(tmp_path / "a.pkl")
    assert not (tmp_path / "touched").exists()


def test_a_pickle_cannot_pass_off_bytes_as_objects(tmp_path):
    class Forged:
        def __reduce__(self):
            return np.ndarray, ((1,), np.dtype(object), b"AAAAAAAA")

    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Forged()))
    with pytest.raises(InputError, match="incomplete or not a pickle"):
        load_pickle(tmp_path / "a.pkl")


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_half_downloaded_pickle_is_named(files, tmp_path, share):
    whole = files["mult"].read_bytes()
    (tmp_path / "a.pkl").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=r"a\.pkl is incomplete"):
        read_mosei(tmp_path / "a.pkl")
