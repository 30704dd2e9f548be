import numpy as np
import pandas as pd

from speakergraph.metrics.emotion import emotion_metrics
from speakergraph.report.terminal import print_metrics, print_table


def test_markup_and_control_codes_are_shown_as_text(capsys):
    print_table(
        "[/title]", pd.DataFrame({"[bold]": ["[red]x[/] :smile:", "a\x1b[2J\u202e"], "n": [1.26, None]})
    )
    shown = capsys.readouterr().out
    for text in ("[/title]", "[bold]", "[red]x[/] :smile:", r"a\x1b[2J\u202e", "1.3"):
        assert text in shown
    assert "\x1b" not in shown


def test_metrics_stand_beside_the_majority_and_under_each_condition(capsys):
    y = np.array([0, 0, 0, 1, -1])
    result = emotion_metrics(y, [0, 0, 1, 1, 1], None, ["calm", "[angry]"])
    print_metrics({**result, "conditions": {"whole speaker": result, "alone": result}})
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Scores in % on 4 utterances; 1 more have no label or no input" in lines
    assert "alone 83.3 75.0 76.7 73.3 -" in lines
    assert "always the majority 50.0 75.0 64.3 42.9 -" in lines
    assert "[angry] 0 1" in lines


def test_multi_label_metrics_have_no_class_confusion(capsys):
    print_metrics(emotion_metrics(np.eye(2), np.eye(2), np.eye(2), ["happy", "sad"]))
    shown = capsys.readouterr().out
    assert "happy" in shown
    assert "Confusion" not in shown
