"""A short plain answer for each threat. Levels: "holds", "limited", "exposed" and "unknown"."""

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.estimates import Section
from faceveil.auditing.notes import ENOUGH_BACKGROUND

# An audit makes dozens of comparisons, so a leak is declared at 3.3 standard errors, not at an interval's 1.96.
_CAUTION = 1.7
# The best of several classifiers gains by being picked, and varies with its training people, who are not resampled.
_CLASSIFIER_LUCK, _CLASSIFIER_CAUTION = 0.02, 2.3
_FMR_TOLERANCE = 1.5
_NOTABLE_GAP = 10  # a group with this many times the intended FMR is not well served by the average
_EASY_GUESS = 0.25
_NOTABLE_COST = 0.005


def verdicts(results: Section) -> list[Section]:
    threats = {
        "database": ("Someone steals the database or a backup", _database),
        "server": ("Someone watches the server", _server),
        "record_key": ("Someone has a record's key, and shows their own face", _record_key),
        "client": ("Someone takes over a client", _client),
        "template_and_key": ("Someone steals a template and its key", _template_and_key),
        "cost": ("What protection costs", _cost),
    }
    return [
        {"threat": name, "title": title, **dict(zip(("level", "text"), judge(results), strict=True))}
        for name, (title, judge) in threats.items()
    ]


def keyless_leaks(results: Section) -> list[str]:
    """What the templates of one pipeline give away without a key, clearly beyond the controls."""
    rebuilt, control = results["inversion"]["no_key"], results["inversion"]["no_template"]
    linking, leaks = results["linkability"], []
    if _clearly_above(rebuilt["success"], rebuilt["success_interval"], control["success_interval"][1]):
        leaks.append("faces")
    if _clearly_above(linking["dsys"], linking["dsys_interval"], linking["floor_interval"][1]):
        leaks.append("links between sites")
    attributes = results["attributes_without_key"].items()
    return leaks + [
        name
        for name, row in attributes
        if _clearly_above(row["accuracy"], row["interval"], row["chance"] + _CLASSIFIER_LUCK, _CLASSIFIER_CAUTION)
    ]


def worst_errors(results: Section) -> Section:
    """The errors at the threshold: of the held-out profile, or of the user's own if it lets more impostors in."""
    measured = [results[name] for name in ("at_threshold", "as_deployed") if name in results]
    return max(measured, key=lambda errors: errors["fmr"])


def _clearly_above(value: float, interval: list[float], reference: float, caution: float = _CAUTION) -> bool:
    return value - caution * (value - interval[0]) > reference


def _database(results: Section) -> tuple[str, str]:
    inversion, linking = results["inversion"], results["linkability"]
    figures = (
        f"The best attack matched {percent(inversion['no_key']['success'])} of people, "
        f"and a blind guess {percent(inversion['no_template']['success'])}. "
        f"Linkability is {decimal(linking['dsys'])} out of 1, where chance alone gives {decimal(linking['floor'])}."
    )
    if leaks := keyless_leaks(results):
        return "exposed", f"The templates give away {', '.join(leaks)}. {figures}"
    if results["data"]["background_people"] < ENOUGH_BACKGROUND:
        return "unknown", f"No attack beat guessing, but the attacker had too few people to learn from. {figures}"
    found = "face, link or attribute" if results["attributes_without_key"] else "face or link"
    return "holds", f"No attack found a {found} in the templates. {figures}"


def _server(results: Section) -> tuple[str, str]:
    scores, leaks = results["inversion"]["scores"], keyless_leaks(results)
    seen = (
        f"They see ids, scores and templates, which give away {', '.join(leaks)}."
        if leaks
        else "They see ids and scores."
    )
    if needed := scores["scores_for_half"]:
        risk = f"If they also know the faces behind {needed} attempts at each person, they rebuild half or more."
    else:
        risk = f"The scores of {scores['scores']} known faces rebuilt {percent(scores['success'])} of people."
    return "exposed" if leaks else "limited", f"{seen} {risk} Guard scores as you would faces."


def _record_key(results: Section) -> tuple[str, str]:
    errors, target = worst_errors(results), results["profile"]["fmr"]
    text = f"They pass in {percent(errors['fmr'])} of attempts"
    text += "." if target is None else f"; the threshold was set for {percent(target)}."
    groups = [(row["fmr"], name, label) for name, rows in results["groups"].items() for label, row in rows.items()]
    if worst := max((group for group in groups if group[0]), default=None):
        text += f' Where both people have {worst[1]} "{worst[2]}", {percent(worst[0])} pass.'
    if errors["most_exposed_fmr"]:
        text += f" One person in a hundred is mistaken for a stranger in {percent(errors['most_exposed_fmr'])} or more."
    if target is None:
        return "unknown", text
    if errors["fmr_interval"][0] > _FMR_TOLERANCE * target:
        return "exposed", f"{text} Calibrate the threshold again, on people like these."
    if worst and worst[0] > _NOTABLE_GAP * target:
        return "limited", text
    if errors["fmr"] > _FMR_TOLERANCE * target:
        return "unknown", f"{text} These people are too few to tell whether the threshold is too lax."
    return "holds", text


def _client(results: Section) -> tuple[str, str]:
    guess = results["inversion"]["no_template"]["passes_protected"]
    return "exposed" if guess > _EASY_GUESS else "limited", (
        "With the site key and a verify token, they can test whether an id is enrolled and make a limited number of "
        f"attempts. A face picked to resemble many passed as {percent(guess)} of those tried; a stranger's passes as "
        f"{percent(worst_errors(results)['fmr'])}."
    )


def _template_and_key(results: Section) -> tuple[str, str]:
    rebuilt, leakage = results["inversion"]["stolen_key"], results["leakage"]
    passes = max(attack.get("passes_protected", 0) for attack in rebuilt["attacks"].values())
    text = (
        f"{percent(rebuilt['success'])} of faces were rebuilt well enough to pass an unprotected system, "
        f"and {percent(passes)} to pass this one."
    )
    attributes = ""
    if leakage["measured"]:
        right, chance = (percent(leakage["mean"][name]) for name in ("stolen_key", "chance"))
        attributes = f" Attributes were guessed right {right} of the time (chance: {chance})."
    control = results["inversion"]["no_template"]["success_interval"][1]
    if _clearly_above(rebuilt["success"], rebuilt["success_interval"], control) or passes > 0.5:
        return "exposed", f"{text} No built-in scheme prevents this, so keep keys apart from templates.{attributes}"
    return "unknown", f"{text} These attacks failed, but one made for this scheme may not.{attributes}"


def _cost(results: Section) -> tuple[str, str]:
    before, after = results["accuracy"]["unprotected"], results["accuracy"]["stolen_key"]
    if after["eer"] is None:
        return "unknown", "Accuracy cannot be measured: too few people have two samples."
    text = f"The equal error rate is {percent(after['eer'])} with protection and {percent(before['eer'])} without."
    if after["eer"] < before["eer"] and results["profile"]["mean_removed"]:
        text += " The gain comes from removing the mean face."
    if (refused := results["at_threshold"]["fnmr"]) is not None:
        text += f" At the threshold, {percent(refused)} of genuine attempts are refused."
    if not results["profile"]["held_out"]:
        return "unknown", f"{text} These are the people that the profile was fitted on, so expect worse."
    return "limited" if after["eer"] - before["eer"] > _NOTABLE_COST else "holds", text
