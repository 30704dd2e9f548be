"""``speakergraph speaker``: verification."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from speakergraph.cli import options

if TYPE_CHECKING:
    import pandas as pd

    from speakergraph.speaker.verifier import Decision

app = typer.Typer(
    help="Verify and identify speakers, whatever their mood.", no_args_is_help=True, rich_markup_mode=None
)

NOT_ACCEPTED = 3
Table = Annotated[
    Path,
    typer.Argument(metavar="INPUT", help="A manifest with path and speaker, or a known corpus's folder."),
]
System = Annotated[
    Path | None, typer.Option(help="A folder that speaker train wrote.", show_default="the ready verifier")
]
Store = Annotated[
    Path | None,
    typer.Option(help="The folder of enrolments.", show_default="SYSTEM/enrolments, or in your data folder"),
]
Recording = Annotated[Path, typer.Argument(metavar="CLIP", help="An audio or video file.")]
Out = Annotated[Path | None, options.out_file("A .csv, .tsv, .json, .jsonl or .xlsx file.", "stdout")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")]
Seed = Annotated[int, typer.Option(min=0)]
Json = Annotated[bool, typer.Option("--json", help="Print the decision as JSON.")]
Run = Annotated[
    Path | None, typer.Option(help="The run that predicts emotions.", show_default="the shipped model")
]
_ENCODERS = "campplus or its folder, shipped, a speech or x-vector model by hub name or folder"
Encoder = Annotated[str | None, typer.Option(help=f"{_ENCODERS}, or none.", show_default="campplus")]


@app.command()
def train(
    source: Table,
    out: Annotated[Path, typer.Option(help="A new folder for the system.", show_default=False)],
    method: Annotated[
        str | None,
        typer.Option(
            help="combined, gmm-ubm, svm, svm-eap, fusion, encoder or ghostvlad.",
            show_default="combined; fusion with --preset paper",
        ),
    ] = None,
    preset: Annotated[str, typer.Option(help="default or paper.")] = "default",
    encoder: Encoder = None,
    false_accept_rate: Annotated[float, typer.Option(help="The share of impostors to let through.")] = 0.01,
    epochs: Annotated[int | None, typer.Option(help="For ghostvlad.", show_default="100")] = None,
    device: Annotated[str, typer.Option(help="cpu or cuda, for the UBM and the encoder.")] = "cpu",
    seed: Seed = 0,
    column: options.ColumnOption = None,
) -> None:
    """Train a system on all but the test speakers, and fit its threshold on speakers that it holds out."""
    from speakergraph.speaker.verifier import SpeakerVerifier
    from speakergraph.storage import atomic_folder

    verifier = SpeakerVerifier(
        method,
        preset,
        encoder=encoder,
        false_accept_rate=false_accept_rate,
        epochs=epochs,
        seed=seed,
        device=device,
    )
    with atomic_folder(out) as partial:  # a name that is taken is refused before the work
        verifier.fit(source, options.columns(column)).save(partial)
    fitted = verifier.calibration_
    _say(
        f"On {fitted.speakers} held-out speakers: EER {fitted.eer:.1%}. "
        f"The threshold {fitted.threshold:.2f} is set for {100 * false_accept_rate:g}% false accepts, "
        f"and gave {fitted.false_reject_rate:.1%} false rejects."
    )


@app.command()
def enroll(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME CLIP... | TABLE]", help="A name and recordings, or a table of speaker and path."
        ),
    ] = None,
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Delete this speaker's enrolment.")
    ] = None,
    system: System = None,
    store: Store = None,
    force: Annotated[
        bool, typer.Option("--force", help="Add clips that are unlike a name's earlier ones.")
    ] = False,
    column: options.ColumnOption = None,
) -> None:
    """Add clips to a speaker, or remove one. With no argument, list who is enrolled."""
    import pandas as pd

    from speakergraph.corpus.table_writing import write_table
    from speakergraph.corpus.tables import is_table
    from speakergraph.speaker.verifier import SpeakerVerifier

    is_one = arguments is not None and len(arguments) == 1
    if arguments and (remove is not None or (is_one and not is_table(Path(arguments[0])))):
        raise typer.BadParameter("Give a name and then recordings, or one table, or only --remove NAME.")
    verifier = SpeakerVerifier.load(system, store)
    if remove is not None:
        verifier.remove(remove)
        _say(f"Removed {remove}.")
    elif not arguments:
        write_table(pd.DataFrame(list(verifier.speakers().items()), columns=["speaker", "clips"]), None)
    else:
        counts = (
            verifier.enroll_table(arguments[0], force, options.columns(column))
            if is_one
            else verifier.enroll(arguments[0], arguments[1:], force)
        )
        for name, count in counts.items():
            _say(f"Enrolled {name}, who has {count} clip{'s' * (count != 1)}.")


@app.command()
def verify(
    name: str, clip: Recording, system: System = None, store: Store = None, as_json: Json = False
) -> None:
    """Decide whether a clip is NAME's. The exit status is 0 if it is accepted, and 3 if not."""
    from speakergraph.speaker.verifier import SpeakerVerifier

    decision = SpeakerVerifier.load(system, store).verify(name, clip)
    _announce(decision, "accepted" if decision else "rejected", as_json)


@app.command()
def identify(clip: Recording, system: System = None, store: Store = None, as_json: Json = False) -> None:
    """Name a clip's speaker. The exit status is 0 if they are enrolled, and 3 for nobody known."""
    from speakergraph.speaker.verifier import SpeakerVerifier

    decision = SpeakerVerifier.load(system, store).identify(clip)
    _announce(decision, decision.speaker or "nobody known", as_json)


@app.command()
def score(
    pairs: Annotated[
        Path | None,
        typer.Argument(metavar="[PAIRS]", help="A VoxCeleb-style list, of lines such as: 1 a.wav b.wav"),
    ] = None,
    enroll: Annotated[Path | None, typer.Option(help="A table with speaker and path.")] = None,
    probes: Annotated[Path | None, typer.Option(help="A table with path.")] = None,
    root: Annotated[
        Path | None,
        typer.Option(help="The folder that the pairs' paths start from.", show_default="the list's"),
    ] = None,
    system: System = None,
    out: Out = None,
    emotions: Annotated[
        str, typer.Option(help="The probes' emotions, for E-Norm: none, true or predicted.")
    ] = "none",
    run: Run = None,
    overwrite: Overwrite = False,
    column: options.ColumnOption = None,
    device: options.Device = None,
) -> None:
    """Score a list of pairs, or every probe against every speaker of an enrolment table."""
    from speakergraph.corpus.table_writing import check_table_name, write_table
    from speakergraph.speaker.settings import check_choice
    from speakergraph.speaker.verifier import SpeakerVerifier

    check_choice("choice of emotions", emotions, ["none", "true", "predicted"])
    if run and emotions != "predicted":
        raise typer.BadParameter("--run goes with --emotions predicted.")
    if (enroll or probes or column or emotions != "none") if pairs else (root or not (enroll and probes)):
        raise typer.BadParameter("Give a list of pairs, perhaps with --root; or else --enroll and --probes.")
    options.protect([out], overwrite, [pairs, enroll, probes])
    if out:
        check_table_name(out)
    verifier, columns = SpeakerVerifier.load(system, device=device), options.columns(column)
    if pairs:
        trials = verifier.score_pairs(pairs, root)
        write_table(trials, out)
        _log_error_rates(trials)
    elif enroll and probes:
        labels = None if emotions == "none" else _emotions(probes, columns, emotions == "predicted", run)
        write_table(verifier.score(enroll, probes, labels, columns), out)


def _emotions(probes: Path, columns: dict[str, str], are_predicted: bool, run: Path | None) -> list[str]:
    from speakergraph.errors import InputError
    from speakergraph.speaker.listing import read_listing

    rows = read_listing(probes, False, columns).rows
    if not any(labels := _labeller(run)(rows) if are_predicted else list(rows["emotion"])):
        raise InputError(
            f"{probes} gives no emotion. Add a column called emotion, or use --emotions predicted."
        )
    return labels


def _log_error_rates(trials: "pd.DataFrame") -> None:
    from speakergraph.metrics.verification import det_curve, equal_error_rate, min_dcf

    if "label" in trials and trials["label"].nunique() == 2:
        curve = det_curve(trials["score"].to_numpy(), trials["label"].to_numpy())
        accepted = trials.groupby("label")["accepted"].mean()
        typer.echo(
            f"EER {equal_error_rate(curve):.2%}, minDCF {min_dcf(curve):.3f}. At the threshold, "
            f"{accepted[0]:.2%} false accepts and {1 - accepted[1]:.2%} false rejects.",
            err=True,
        )


@app.command()
def embed(
    sources: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="A manifest, or audio and video files.")
    ],
    out: Annotated[Path | None, options.out_file("A .npy file, or a table.", "stdout")] = None,
    encoder: Annotated[
        str | None,
        typer.Option(help=f"{_ENCODERS}, or a system trained with ghostvlad.", show_default="campplus"),
    ] = None,
    overwrite: Overwrite = False,
    column: options.ColumnOption = None,
    device: options.Device = None,
) -> None:
    """Write one unit vector for each clip, in order; zeros for a clip with too little speech."""
    import numpy as np
    import pandas as pd

    from speakergraph.corpus.table_writing import write_table
    from speakergraph.speaker.listing import read_listing
    from speakergraph.speaker.verifier import SpeakerVerifier
    from speakergraph.storage import atomic_file

    options.protect([out], overwrite, sources)
    listing = read_listing(sources, False, options.columns(column))
    vectors = SpeakerVerifier.embed(listing.clips, encoder, device)
    if out and out.suffix == ".npy":
        with atomic_file(out) as partial:
            np.save(partial, vectors)
    else:
        write_table(listing.rows[listing.identifying].join(pd.DataFrame(vectors).add_prefix("v")), out)


@app.command()
def compare(
    source: Table,
    out: Annotated[
        Path, typer.Option(help="A new folder for results.json and report.html.", show_default=False)
    ],
    encoder: Encoder = None,
    system: Annotated[Path | None, typer.Option(help="Test this trained system, and train nothing.")] = None,
    predict_emotions: Annotated[
        bool, typer.Option("--predict-emotions", help="Also test E-Norm on predicted emotions.")
    ] = False,
    run: Run = None,
    seed: Seed = 0,
    column: options.ColumnOption = None,
) -> None:
    """Train every system and test it: the paper's tables, EER, minDCF, other channels and DET curves."""
    import json

    from speakergraph.report.terminal import print_table
    from speakergraph.report.verification import conditions_table, main_table, write_verification_report
    from speakergraph.speaker.comparison import compare_systems
    from speakergraph.speaker.verifier import SpeakerVerifier
    from speakergraph.storage import atomic_folder

    with atomic_folder(out) as partial:
        comparison = compare_systems(
            source,
            encoder=encoder,
            system=SpeakerVerifier.load(system) if system else None,
            predict_emotions=_labeller(run) if predict_emotions or run else None,
            seed=seed,
            column=options.columns(column),
        )
        (partial / "results.json").write_text(
            json.dumps(comparison.results, indent=1) + "\n", encoding="utf-8"
        )
        write_verification_report(comparison, partial / "report.html")
    print_table(
        f"{comparison.results['speakers']} test speakers, {comparison.results['trials']}",
        main_table(comparison.results),
    )
    print_table("EER % in other conditions", conditions_table(comparison.results))
    _say(f"Report: {out / 'report.html'}")


def _labeller(run: Path | None) -> Any:
    from speakergraph.emotion.recognizer import EmotionRecognizer

    recognizer = EmotionRecognizer.load(run)

    def label(listing: "pd.DataFrame") -> list[str]:
        import pandas as pd

        # Each probe is heard alone and with no name, since who speaks is the very question.
        probabilities = recognizer.probabilities(pd.DataFrame({"path": listing["clip"]}), alone=True)
        return [recognizer.emotions_[row.argmax()] if row.max() > 0 else "" for row in probabilities]

    return label


def _say(text: str) -> None:
    from speakergraph.report.text import printable

    typer.echo(printable(text))


def _announce(decision: "Decision", answer: str, as_json: bool) -> None:
    import json

    if as_json:
        typer.echo(json.dumps({"accepted": decision.accepted, **vars(decision)}))
    else:
        _say(
            f"{answer} ({decision.note or f'score {decision.score:.2f}, threshold {decision.threshold:.2f}'})"
        )
    if not decision:
        raise typer.Exit(NOT_ACCEPTED)
