"""A prepared corpus's audio, encoded again from its recordings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.errors import refuse
from speakergraph.features.encoding import NO_SPEECH, Encoded, Encoding, speech_margin
from speakergraph.features.front_ends import is_named_encoder, make_audio_encoder

if TYPE_CHECKING:
    from speakergraph.audio.augmentation import Augmentation


def can_be_reheard(corpus: Corpus) -> bool:
    paths = {clip.path for clip in corpus.clips() if clip}
    return (
        is_named_encoder(corpus.front_end.get("audio", {}))
        and bool(paths)
        and all(path.is_file() for path in paths)
    )


def reheard(
    corpus: Corpus,
    front_end: Mapping[str, Any],
    device: str,
    augmentation: "Augmentation | None" = None,
    scenes: Sequence[int] = (),
) -> Corpus:
    """Return ``corpus`` cut to its speech as ``front_end`` says, each row in its one of ``scenes``."""
    clips = corpus.clips()
    encoding = Encoding(
        [clip for clip in clips if clip],
        [make_audio_encoder(None, corpus.front_end["audio"], device)],
        speech_margin(front_end),
        augmentation,
        [scene for scene, clip in zip(scenes, clips, strict=False) if clip],
    )
    refuse(list(encoding.faults.values()))
    sounds, notes = iter(encoding), list(corpus.table["note"].replace(NO_SPEECH, ""))
    with CorpusWriter(None, corpus.widths, source=corpus.source) as writer:
        for row, clip in enumerate(clips):
            steps: dict[str, Any] = corpus.modalities(row)
            arrays, note = next(sounds) if clip else Encoded([steps["audio"]] if "audio" in steps else None)
            writer.add(steps | {"audio": arrays[0] if arrays else None}, len(arrays[0]) if arrays else None)
            notes[row] = note or notes[row]
        refuse(list(encoding.faults.values()))
        made = writer.finish(corpus.table.assign(note=notes))
    own = {part: settings for part, settings in corpus.front_end.items() if part != "speech"}
    return replace(
        corpus,
        **{name: getattr(made, name) for name in ("table", "features", "start", "lengths", "present")},
        front_end=own | {part: front_end[part] for part in {"speech"} & set(front_end)},
    )
