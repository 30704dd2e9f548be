import json


def test_every_benchmark_runs_at_a_tiny_size(tmp_path):
    from benchmarks.__main__ import NAMES, main

    main(["--quick", "--out", str(tmp_path)])
    assert {"adjacency", "knn", "models", "scale"} <= set(NAMES)
    for name in NAMES:
        assert all("case" in row for row in json.loads((tmp_path / f"{name}.json").read_text())["rows"])
    assert (tmp_path / "adjacency.png").exists()
