import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion import linear_path
from speakergraph.emotion.graphs import corpus_graph
from speakergraph.emotion.normalization import Standardize


def test_with_no_ridge_and_no_speakers_it_is_scikit_learns_discriminant(monkeypatch):
    monkeypatch.setattr(linear_path, "RIDGES", [0.0])
    corpus = generate_corpus(400, 1, {"audio": 4, "text": 3})
    data, scaling = corpus_graph(corpus, k=0), Standardize(corpus.widths, 0)
    scaling.fit(data)
    path = linear_path.LinearPath(7, 4)
    path.fit(data, data, scaling)
    means = [np.hstack([corpus.steps(name, row).mean(0) for name in corpus.widths]) for row in range(400)]
    peer = LinearDiscriminantAnalysis("lsqr").fit(means, corpus.y)
    expected, found = peer.decision_function(means) - np.log(peer.priors_), path.logits(data, scaling).numpy()
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=1e-3)
