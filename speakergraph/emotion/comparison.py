"""Every model on one corpus, over several seeds: the SaGMN paper's Table 1 and Figure 2."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from speakergraph import storage
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import HELD_OUT_SHARE
from speakergraph.emotion import work_folder
from speakergraph.emotion.comparators import COMPARATORS, lacks_frames
from speakergraph.emotion.cross_validation import DEFAULT_PARTS, held_out_splits
from speakergraph.emotion.graphs import speaker_numbers, split_corpus
from speakergraph.emotion.inputs import Source, labelled_corpus
from speakergraph.emotion.settings import MODELS, choose_settings, not_applicable
from speakergraph.emotion.study import Comparison, Outcome, Study
from speakergraph.errors import InputError
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

KIND = "comparison"
SYSTEMS = (*COMPARATORS, *MODELS)
FEWEST_TEST_SPEAKERS = 5
DEFAULT_SEEDS = 3


def check_request(
    out: StrPath, models: Sequence[str], seeds: int | None, preset: str, settings: dict[str, Any]
) -> None:
    """Refuse what can be refused before the input is read."""
    if unknown := [name for name in models if name not in SYSTEMS]:
        raise InputError(f"There is no model {unknown[0]!r}. Choose among {', '.join(SYSTEMS)}.")
    if (seeds is not None and seeds < 1) or not models:
        raise InputError(f"A comparison needs a model and a seed, but got {len(models)} and {seeds}.")
    choose_settings("sagmn", preset, settings)
    work_folder.check_usable(Path(out), KIND)


def compare(
    inputs: Source,
    out: StrPath,
    *,
    models: Sequence[str] = SYSTEMS,
    seeds: int | None = None,
    parts: int | None = None,
    preset: str = "default",
    **settings: Any,
) -> Comparison:
    """Train and test each model with each seed, and write ``results.json``.

    Work already in ``out`` is taken up, so a later call can resume, or add models or seeds. Other data or
    settings are refused. Each network is kept as a run in ``runs/<model>-seed<N>``.

    Args:
        inputs: A labelled corpus. A missing valid or test part is drawn by speaker, the same for all.
        out: The folder.
        models: Any of ``SYSTEMS``.
        seeds: How many, from 0. By default three, or one when cross-validating.
        parts: Cross-validate by speaker in this many parts, or with 1 keep to one split. By default that
            depends on whether the split has five test speakers.
        preset: As for :class:`EmotionRecognizer`; so are ``settings``.
    """
    check_request(out, models, seeds, preset, settings)
    given, folder = labelled_corpus(inputs), Path(out)
    reasons = {
        name: lacks_frames(given) if name in COMPARATORS else not_applicable(name, given)
        for name in SYSTEMS
        if name in models
    }
    if all(reasons.values()):
        raise InputError(f"{models[0]} cannot be trained on {given.source}: {reasons[models[0]]}.")
    study = Study(_splits(given, parts), preset, settings)
    shared = {"preset": preset, "parts": len(study.splits), **study.shared_settings}
    with work_folder.claimed(folder, KIND, work_folder.identity_of(study.splits[0], shared)):
        runs: dict[str, list[Outcome]] = {name: [] for name, reason in reasons.items() if not reason}
        for seed in range(seeds or (DEFAULT_SEEDS if len(study.splits) == 1 else 1)):
            for name in runs:
                runs[name].append(_outcome(study, name, seed, folder))
        comparison = study.comparison(runs, {name: reason for name, reason in reasons.items() if reason})
        comparison.save(folder)
    return comparison


def _splits(corpus: Corpus, parts: int | None) -> list[Corpus]:
    if parts is None and (count := _test_speakers(corpus)) < FEWEST_TEST_SPEAKERS:
        cause = f"{count} test speaker{' is' if count == 1 else 's are'} too few for an interval"
        try:
            splits = held_out_splits(corpus, DEFAULT_PARTS)
        except InputError as error:
            logger.warning("%s, but one split must do, as cross-validation cannot be used: %s", cause, error)
        else:
            logger.warning("%s, so every speaker is tested in turn. For one split, give `parts` 1.", cause)
            return splits
    return [split_corpus(corpus)] if parts in (None, 1) else held_out_splits(corpus, int(parts or 0))


def _test_speakers(corpus: Corpus) -> int:
    """How many the corpus has, or would have once they are drawn."""
    usable, split = corpus.labelled & (corpus.lengths > 0), corpus.table["split"]
    speakers = speaker_numbers(corpus)
    given, open_to_draw = (
        len(np.unique(speakers[usable & split.isin(names)])) for names in (["test"], ["train", ""])
    )
    return given or max(1, round(HELD_OUT_SHARE * open_to_draw))


def _outcome(study: Study, name: str, seed: int, folder: Path) -> Outcome:
    run, kept = f"{name}-seed{seed}", folder / "outcomes"
    if not (kept / f"{run}.json").exists():
        logger.info("%s, seed %d", name, seed)
        outcome = (
            study.comparator_outcome(name, seed)
            if name in COMPARATORS
            else study.network_outcome(study.fit(name, seed, folder / "runs" / run))
        )
        storage.write_settings(kept, run, work_folder.VERSION, outcome)
    return storage.read_settings(kept, run, work_folder.VERSION)
