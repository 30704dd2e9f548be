from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakergraph.corpus.generated import generate_corpus
from speakergraph.corpus.splits import with_splits
from speakergraph.errors import InputError


@pytest.fixture(scope="module")
def corpus():
    return generate_corpus(speakers=20, utterances=6, widths={"a": 1})


def changed(corpus, **columns):
    return replace(corpus, table=corpus.table.assign(**columns))


def speakers_by_part(corpus):
    return corpus.table.groupby("split")["speaker"].agg(set).to_dict()


def test_given_parts_are_kept_and_a_missing_one_comes_from_train(corpus):
    assert list(with_splits(corpus).table["split"]) == list(corpus.table["split"])
    drawn = speakers_by_part(with_splits(changed(corpus, split=corpus.table["split"].replace("valid", ""))))
    assert drawn["test"] == speakers_by_part(corpus)["test"]
    assert (len(drawn["train"]), len(drawn["valid"])) == (14, 2)


@given(st.integers(0, 1000))
def test_drawn_parts_share_no_speaker_whatever_the_row_order(corpus, seed):
    blank = changed(corpus, split="")
    parts = speakers_by_part(with_splits(blank, seed))
    assert [len(parts[part]) for part in ("train", "valid", "test")] == [14, 3, 3]
    assert (
        speakers_by_part(with_splits(blank.select(np.random.default_rng(seed).permutation(120)), seed))
        == parts
    )


def test_a_blank_row_follows_its_speaker_and_none_stays_out(corpus):
    split = corpus.table["split"].tolist()
    split[0], split[-1] = "none", ""
    assert with_splits(changed(corpus, split=split)).table["split"].iloc[[0, -1]].tolist() == ["none", "test"]


def test_rows_without_a_speaker_go_by_their_group_or_recording(corpus):
    who = corpus.table["speaker"]
    anonymous = changed(corpus, split="", speaker="")
    for drawn in (with_splits(anonymous, groups=who.to_numpy()), with_splits(changed(anonymous, clip=who))):
        assert (drawn.table["split"].groupby(who).nunique() == 1).all()


def test_the_only_speaker_of_an_emotion_stays_in_train(corpus):
    rare = replace(changed(corpus, split=""), y=np.where(np.arange(120) == 0, 3, corpus.y % 3))
    assert {with_splits(rare, seed).table["split"][0] for seed in range(15)} == {"train"}


def test_a_leak_an_unseen_emotion_and_too_few_speakers_are_named(corpus):
    with pytest.raises(InputError, match=r"s000 \(test and train\)"):
        with_splits(changed(corpus, split=["test", *corpus.table["split"][1:]]))
    with pytest.raises(InputError, match="train has the emotion sad"):
        with_splits(replace(corpus, y=np.where(corpus.table["split"] == "train", corpus.y % 3, corpus.y)))
    with pytest.raises(InputError, match="2 speakers"):
        with_splits(changed(corpus, split="").select(slice(12)))


def test_folds_by_video_are_kept_when_true_speakers_cross_them(corpus, caplog):
    kept = with_splits(changed(corpus, video_id=corpus.table["speaker"], speaker="anna"))
    assert list(kept.table["split"]) == list(corpus.table["split"])
    assert "anna (train and valid and test)" in caplog.text
