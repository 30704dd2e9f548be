"""The development speakers' clips, and the cohorts that are drawn from them."""

from dataclasses import dataclass

import numpy as np

from speakergraph.speaker.front_end import Features

NEUTRAL = "neutral"
MOST_ENROLMENT_CLIPS = 6


@dataclass(frozen=True)
class Development:
    """Clips with speech in them, in an order that does not depend on the manifest's.

    Args:
        speakers: ``[N]`` names.
        emotions: ``[N]`` names, empty where unknown.
        roles: ``[N]``, ``enrol`` or ``probe`` where the manifest says.
        features: ``[N]`` objects, each a clip's ``Features``.
        degraded: The same, of a copy heard through a random channel; None where there is no copy.
    """

    speakers: np.ndarray
    emotions: np.ndarray
    roles: np.ndarray
    features: np.ndarray
    degraded: np.ndarray

    def __len__(self) -> int:
        return len(self.speakers)

    def __getitem__(self, rows: np.ndarray) -> "Development":
        return Development(*(column[rows] for column in vars(self).values()))

    def with_copies(self) -> tuple[list[Features], np.ndarray]:
        """Every clip and then every degraded copy, and their speakers."""
        copied = self.degraded.astype(bool)
        return [*self.features, *self.degraded[copied]], np.concatenate(
            [self.speakers, self.speakers[copied]]
        )

    def halves(self) -> tuple["Development", "Development"]:
        """An SVM's impostors, and other speakers to normalise scores: an SVM knows its own too well."""
        first = np.isin(self.speakers, np.unique(self.speakers)[::2])
        return self[first], self[~first]

    def sample(self, count: int) -> "Development":
        """At most ``count`` clips, spread evenly over the speakers and emotions."""
        _, cells = np.unique(np.stack([self.speakers, self.emotions], 1), axis=0, return_inverse=True)
        return self[np.argsort(turns(cells.ravel()), kind="stable")[:count]]

    def enrolment_rows(self) -> list[np.ndarray]:
        """For each speaker in sorted order, the rows to enrol on: a few neutral ones, or else any few."""
        chosen = []
        for speaker in np.unique(self.speakers):
            own = np.flatnonzero(self.speakers == speaker)
            neutral = own[self.emotions[own] == NEUTRAL]
            chosen.append(
                (neutral if len(neutral) else own)[: np.clip(len(own) // 2, 1, MOST_ENROLMENT_CLIPS)]
            )
        return chosen

    def trial_parts(self) -> tuple[list[np.ndarray], "Development"]:
        """Each speaker's enrolment clips, in sorted order, and the probes.

        Roles are followed if every speaker has both. They can keep the words of the two sides apart, which
        matters: an impostor who says the enrolled words scores higher.
        """
        enrolled, probes = self[self.roles == "enrol"], self[self.roles == "probe"]
        if set(enrolled.speakers) == set(probes.speakers) == set(self.speakers):
            return [enrolled.features[rows] for rows in enrolled.enrolment_rows()], probes
        groups = self.enrolment_rows()
        rest = np.setdiff1d(np.arange(len(self)), np.concatenate(groups))
        return [self.features[rows] for rows in groups], self[rest]


def turns(groups: np.ndarray) -> np.ndarray:
    """How many earlier rows share each row's group."""
    order = np.argsort(groups, kind="stable")
    counts = np.empty(len(groups), np.int64)
    counts[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return counts
