"""The verifier that needs no training."""

import numpy as np
import pandas as pd
import pytest

from speakergraph import InputError, SpeakerVerifier
from speakergraph.audio.degradation import through_channel
from speakergraph.audio.speech import without_long_pauses
from speakergraph.cli.app import main
from speakergraph.downloads import UnavailableError
from speakergraph.speaker.ready import ReadyCosine
from speakergraph.speaker.set_up import quality
from tests.speaker.voices import RATE, voice


@pytest.fixture(scope="module")
def clips(shared_data):
    """Each EmoDB speaker's neutral clips."""
    table = pd.read_csv(shared_data / "emodb/manifest.csv", dtype=str).query("emotion == 'neutral'")
    return {
        name: [shared_data / "emodb" / path for path in rows]
        for name, rows in table.groupby("speaker")["path"]
    }


def test_the_commands_need_no_system(campplus, clips, monkeypatch, tmp_path, capsys):
    def status(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main(["speaker", *map(str, arguments)])
        return exit_.value.code

    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / name)
    assert status("enroll", "ann", *clips["08"][:2]) == 0
    assert [status("verify", "ann", clips[name][2]) for name in ("08", "03")] == [0, 3]
    assert [status("identify", clips[name][3]) for name in ("08", "16")] == [0, 3]
    assert status("enroll", "ann", clips["03"][0]) == 1
    assert "--force" in capsys.readouterr().err
    verifier = SpeakerVerifier.load()
    assert verifier.enroll("ann", clips["08"][1:3]) == {"ann": 3}
    assert SpeakerVerifier.load(store=tmp_path / "others").speakers() == {}
    verifier.save(tmp_path / "copy")
    assert SpeakerVerifier.load(tmp_path / "copy").verify("ann", clips["08"][3])


def test_it_never_swaps_campplus_for_another_encoder(without_campplus, tmp_path):
    with pytest.raises(UnavailableError, match="SPEAKERGRAPH_MODELS"):
        SpeakerVerifier.load(store=tmp_path)
    with pytest.raises(InputError, match="campplus alone"):
        SpeakerVerifier.load(store=tmp_path, encoder="shipped")
    assert SpeakerVerifier.embed(voice(0)).shape == (1, 128)


def test_embed_gives_the_networks_own_vector(campplus):
    clip = np.concatenate([voice(0), np.zeros(2 * RATE, np.float32), voice(0, 1)])
    np.testing.assert_allclose(SpeakerVerifier.embed(clip), campplus([clip]), atol=1e-5)


def test_the_same_cosine_counts_for_less_with_more_speech_or_a_shared_narrow_band():
    def score(enrolled, probed):
        scorer = ReadyCosine()
        model, probe = (
            {"embedding": np.float32([[0.6, 0.8]]), "quality": np.float32(side)}
            for side in (enrolled, probed)
        )
        return float(scorer.scores(scorer.model(scorer.describe([model]))[None], [probe]))

    assert score([1, 0], [1, 0]) > score([9, 0], [1, 0]) > score([9, 0], [9, 0])
    assert score([9, 0], [9, 0]) == score([9, 1], [9, 0]) > score([9, 1], [9, 1])


def test_a_telephone_band_is_noticed_and_long_pauses_are_cut():
    clip = voice(0, seconds=2)
    assert quality(clip)[1] == 0
    assert quality(through_channel(clip, "8 kHz"))[1] > 0.7
    np.testing.assert_array_equal(without_long_pauses(clip[:-7]), clip[:-7])
    assert len(without_long_pauses(np.pad(clip, 5 * RATE))) == pytest.approx(3 * RATE, rel=0.1)
