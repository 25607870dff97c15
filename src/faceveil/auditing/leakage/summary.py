"""What is left, in plain sentences."""

from typing import Any

_NOISE = 0.02  # the best of a dozen attackers beats chance by about this much on luck alone


def summarise(section: dict[str, Any]) -> str:
    rows = section["attributes"]
    sentences = [_sentence(name, row) for name, row in rows.items()]
    if any(row["erased"] for row in rows.values()):
        sentences.append(
            "These are lower bounds: an attacker with more labelled people, or with a template that averages several "
            "photos, does better. So does one who matches the template against labelled photos of the person."
        )
    else:
        sentences.append("None of these is erased. `faceveil init --erase` removes part of them, at a cost in EER.")
    return " ".join([*sentences, *section["skipped"].values()])


def _sentence(name: str, row: dict[str, Any]) -> str:
    found = f"With a template and its key, {name} is guessed right {row['stolen_key']:.0%} of the time"
    if row["stolen_key"] == row["unprotected"] and not row["erased"]:
        return f"{found} (chance: {row['chance']:.0%})."
    figures = f"{found} (chance: {row['chance']:.0%}; without erasure: {row['unprotected']:.0%})"
    if not row["erased"]:
        return f"{figures}: it was not asked to be erased."
    if row["interval"][0] <= row["chance"] + _NOISE:
        return f"{figures}: these {row['people']:,} people show no clear leak."
    return f"{figures}: some of it is left."
