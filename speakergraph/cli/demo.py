"""``speakergraph demo``."""

import typer


def demo() -> None:
    """Train SaGMN and AMFN on a small generated corpus, and compare them. Needs no download."""
    import pandas as pd

    from speakergraph.corpus.generated import generate_corpus
    from speakergraph.emotion.recognizer import EmotionRecognizer
    from speakergraph.report.terminal import print_table

    corpus = generate_corpus()
    typer.echo(
        f"This corpus is generated: {len(corpus):,} utterances in three modalities, with a bias "
        "for each speaker.\nIt shows how the graph works, and says nothing about real speech."
    )
    rows = []
    for name in ("SaGMN", "AMFN"):
        result = EmotionRecognizer(name.lower(), epochs=12).fit(corpus).evaluate(corpus)
        rows.append(
            {"model": name} | {key: 100 * scores["uar"] for key, scores in result["conditions"].items()}
        )
    rows.append(
        {"model": "majority class"} | dict.fromkeys(result["conditions"], 100 * result["majority"]["uar"])
    )
    print_table("UAR in % on unseen speakers of the generated corpus", pd.DataFrame(rows))
    typer.echo("Next: speakergraph predict clip.wav, or speakergraph train manifest.csv --out run")
