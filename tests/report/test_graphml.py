from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from speakergraph.cli.app import main
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.graphs import corpus_graph
from speakergraph.graph.statistics import graph_statistics
from speakergraph.report.graphml import write_graphml

IDS = ["03", "3", "NA", "1e5", '<a href="x">&', "=1+1", "-3g5yACwYnA[0]", "bell\x07", "é 怒", "two\nlines"]


def to_networkx(data, corpus, folder):
    write_graphml(data, corpus, folder / "graph.graphml")
    return nx.read_graphml(folder / "graph.graphml")


@pytest.fixture
def corpus():
    corpus = generate_corpus(speakers=5, utterances=2, widths={"audio": 3})
    table = corpus.table.assign(id=IDS, speaker=np.repeat(["03", "3", "NA", "true", "<b>"], 2))
    table.loc[1, "note"] = "silent"
    return replace(corpus, table=table, lengths=corpus.lengths * (np.arange(10) != 1))


@pytest.mark.parametrize("name", ["graph.graphml", "graph.graphml.gz"])
def test_graphml_keeps_every_row_its_text_and_its_edges(corpus, tmp_path, name):
    data = corpus_graph(corpus, k=3)
    write_graphml(data, corpus, tmp_path / name)
    graph = nx.read_graphml(tmp_path / name)
    names = [name.replace("\x07", r"\x07") for name in IDS]
    assert list(graph) == names
    assert [speaker for _, speaker in graph.nodes(data="speaker")] == list(corpus.table["speaker"])
    assert graph.nodes["03"]["emotion"] == corpus.emotions[corpus.y[0]]
    assert (graph.nodes["3"]["note"], graph.degree["3"]) == ("silent", 0)
    del names[1]
    expected = {
        (names[a], names[b]): w for a, b, w in zip(*data.edge_index, data.edge_weight.tolist(), strict=True)
    }
    assert nx.get_edge_attributes(graph, "weight") == pytest.approx(expected, abs=1e-6)


def test_repeated_ids_stay_separate_nodes(corpus, tmp_path):
    corpus.table["id"] = "same"
    assert list(to_networkx(corpus_graph(corpus), corpus, tmp_path)) == [f"{row}:same" for row in range(10)]


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("k", [2, 6])
def test_statistics_equal_counting_in_networkx(k, multi_label, tmp_path):
    corpus = generate_corpus(speakers=6, utterances=4, widths={"audio": 3}, multi_label=multi_label)
    data = corpus_graph(corpus, k)
    graph = to_networkx(data, corpus, tmp_path)

    def share(pairs, key):
        return np.mean([graph.nodes[a].get(key) == graph.nodes[b].get(key) for a, b in pairs])

    assert graph_statistics(data) == pytest.approx(
        {
            "utterances": 24,
            "speakers": 6,
            "edges": graph.number_of_edges(),
            "without_neighbours": 0,
            "components": nx.number_weakly_connected_components(graph),
            "same_speaker": share(graph.edges, "speaker"),
            "same_emotion": share(graph.edges, "emotion"),
            "same_emotion_by_chance": share(nx.complete_graph(graph.nodes).edges, "emotion"),
        }
    )


def test_one_unlabelled_utterance_has_no_shares(corpus):
    statistics = graph_statistics(corpus_graph(replace(corpus.select([0]), y=None)))
    assert list(statistics.values()) == [1, 1, 0, 1, 1, None, None, None]


def test_the_command_writes_the_graph_and_spares_other_files(corpus, tmp_path, capsys):
    corpus.select(corpus.lengths > 0).save(tmp_path / "corpus")
    (tmp_path / "manifest.csv").write_text("mine")
    for out, status in (("graph.graphml", 0), ("graph.graphml", 1), ("manifest.csv", 1)):
        with pytest.raises(SystemExit, match=str(status)):
            main(["graph", str(tmp_path / "corpus"), "--out", str(tmp_path / out), "--k", "1"])
    assert max(degree for _, degree in nx.read_graphml(tmp_path / "graph.graphml").in_degree) == 1
    assert "connected components" in capsys.readouterr().out
    assert (tmp_path / "manifest.csv").read_text() == "mine"
