from dataclasses import fields

import numpy as np
import pytest

import speakergraph as sg
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.settings import Settings


@pytest.mark.parametrize("name", [field.name for field in fields(Settings)][1:])
@pytest.mark.parametrize("value", [-1, "many", float("nan"), [3]])
def test_every_field_refuses_nonsense_by_name(name, value):
    with pytest.raises(sg.InputError, match=f"`{name}` must be"):
        sg.EmotionRecognizer(**{name: value})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "no setting 'epoch'.*epochs"),
        ({"layers": {"drop_out": 0.1}}, "no layer setting 'drop_out'.*dropout"),
        ({"layers": {"dropout": 1}}, "`dropout` must be 0 or more, and under 1"),
        ({"hidden_channels": {"adio": 8}}, "adio.*audio"),
    ],
)
def test_misspelt_names_are_refused(settings, message):
    with pytest.raises(sg.InputError, match=message):
        sg.EmotionRecognizer(**settings).fit(generate_corpus(10, 12, steps=(1, 3)))


def test_one_width_a_lower_case_optimizer_and_numpy_numbers_work(tmp_path):
    recognizer = sg.EmotionRecognizer(hidden_channels=16, optimizer="adamw", epochs=np.int64(1))
    recognizer.fit(generate_corpus(10, 12, steps=(1, 3)), tmp_path)
    assert set(sg.EmotionRecognizer.load(tmp_path).network_.models[0].hidden_channels.values()) == {16}
