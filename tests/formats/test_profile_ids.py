"""A later release may add fields to the profile and its stages. No vault may be locked by that, or opened wrongly."""

import json
from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import faceveil as fv
from faceveil.erase import ERASERS
from faceveil.schemes import SCHEMES

STORED = Path(__file__).parent / "version_1"
IDS = {name: answer["id"] for name, answer in json.loads((STORED / "answers.json").read_text())["profiles"].items()}
# How a new field is declared, and a value other than its default.
NEW_FIELDS = {
    "number": ({"default": 1.0}, 2.0),
    "flag": ({"default": False}, True),
    "optional array": ({"default": None}, np.ones(3)),
    "array": ({"default_factory": lambda: np.zeros(3)}, np.ones(3)),
    "stage": ({"default_factory": fv.PolyProtect}, fv.PolyProtect(overlap=1)),
}


@pytest.fixture(params=[(name, part) for name in IDS for part in ("profile", "stage")], ids="-".join)
def stored(request):
    """The stored id, and a function that loads its profile as a release would in which one class has a new field."""
    name, part = request.param

    def load(declaration, **value):
        kind = fv.Profile if part == "profile" else (SCHEMES | ERASERS)[name]
        extra = [("extra", object, field(**declaration))]
        later = make_dataclass("Later", extra, bases=(kind,), frozen=True, eq=False, repr=False)
        if part == "profile":
            return replace(later.load(STORED / f"{name}.safetensors"), **value)
        profile, slot = fv.Profile.load(STORED / f"{name}.safetensors"), "eraser" if name in ERASERS else "scheme"
        old = getattr(profile, slot)
        return replace(profile, **{slot: later(**{one.name: getattr(old, one.name) for one in fields(old)}, **value)})

    return IDS[name], load


@pytest.mark.parametrize(("declaration", "other"), NEW_FIELDS.values(), ids=NEW_FIELDS)
def test_a_new_field_moves_the_id_only_once_it_is_set(stored, declaration, other):
    expected, load = stored
    assert load(declaration).id == expected
    assert load(declaration, extra=other).id != expected


def test_a_field_with_no_effect_on_templates_never_moves_the_id(stored):
    expected, load = stored
    assert load({"default": "", "compare": False}, extra="a note").id == expected


def test_this_release_reads_a_later_file_only_while_the_new_field_is_unset(stored, tmp_path):
    expected, load = stored
    load({"default": 1.0}).save(tmp_path / "unset")
    assert fv.Profile.load(tmp_path / "unset").id == expected
    load({"default": 1.0}, extra=2.0).save(tmp_path / "set")
    with pytest.raises(fv.FormatError):
        fv.Profile.load(tmp_path / "set")


@pytest.mark.parametrize("compare", [True, False])
def test_a_new_field_is_saved_once_it_is_set(compare, tmp_path):
    extra = [("extra", float, field(default=1.0, compare=compare))]
    later = make_dataclass("Later", extra, bases=(fv.Profile,), frozen=True, eq=False, repr=False)
    profile = replace(later.load(STORED / "rotation.safetensors"), extra=2.0)
    profile.save(tmp_path / "profile")
    loaded = later.load(tmp_path / "profile")
    assert (loaded.extra, loaded.id) == (2.0, profile.id)
