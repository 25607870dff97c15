"""What the data could not support, in words."""

import numpy as np

from faceveil._runtime.text import percent
from faceveil.auditing.cohort import MAX_SAMPLES_A_PERSON, USUAL_FMR
from faceveil.auditing.estimates import FEWEST_EVENTS, Section
from faceveil.embeddings import Embeddings

# With fewer, the audit's attacker knows much less about faces than a real one would.
ENOUGH_BACKGROUND = 100


def data_notes(people: Embeddings, results: Section) -> list[str]:
    accuracy, background = results["accuracy"]["stolen_key"], results["data"]["background_people"]
    notes = []
    if people.subjects is None:
        notes.append(
            "The rows have no subject ids, so each was taken for another person. Repeats would inflate the FMR."
        )
    if accuracy["eer"] is None:
        notes.append("Too few people have two samples, so EER, TMR, FNMR and identification cannot be measured.")
    elif missing := [percent(float(fmr)) for fmr, found in accuracy["by_fmr"].items() if found["tmr"] is None]:
        notes.append(
            f"TMR at FMR {missing[-1]} or lower cannot be measured: {accuracy['impostor_pairs']:,} impostor pairs "
            f"hold fewer than {FEWEST_EVENTS} false matches at such a rate."
        )
    if results["linkability"]["same_sample"]:
        notes.append("Linkability is of one sample under two keys, which is easier to link than two samples.")
    if results["inversion"]["fmr"] != USUAL_FMR:
        notes.append(
            f"Rebuilt faces are judged at FMR {percent(results['inversion']['fmr'])}: "
            f"there are too few people to set a threshold for {percent(USUAL_FMR)}."
        )
    if background < ENOUGH_BACKGROUND:
        notes.append(f"The attacker learned from only {background} people. A real one has more, and does better.")
    if not results["groups"]:
        notes.append("No attribute column sorts the people into large groups, so errors are not shown by group.")
    if np.bincount(people.person_codes()).max() > MAX_SAMPLES_A_PERSON:
        notes.append(f"At most {MAX_SAMPLES_A_PERSON} samples of each person were used, picked at random.")
    return notes
