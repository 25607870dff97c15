import contextlib
import json
import pickle
import stat

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import faceveil as fv
from faceveil.keys.site_key import storage_key
from faceveil.profile.calibration import Calibration


def test_a_key_is_private_and_never_shown(tmp_path):
    key = fv.Key.generate()
    key.save(tmp_path / "key")
    assert fv.Key.load(tmp_path / "key") == key != fv.Key.generate()
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600
    assert repr(key) == f"Key(id={key.id})"
    with pytest.raises(TypeError):
        pickle.dumps(key)


def test_a_key_file_is_never_overwritten(tmp_path):
    (key := fv.Key.generate()).save(tmp_path / "key")
    with pytest.raises(fv.InputError, match="already exists"):
        fv.Key.generate().save(tmp_path / "key")
    assert fv.Key.load(tmp_path / "key") == key


def test_a_storage_key_is_not_taken_for_the_site_key(tmp_path):
    storage_key(fv.Key.generate()).save(tmp_path / "key")
    with pytest.raises(fv.WrongKeyError, match="storage key"):
        fv.Key.load(tmp_path / "key")


def test_a_newer_format_says_to_upgrade(tmp_path):
    fv.Key.generate().save(file := tmp_path / "key")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2}))
    with pytest.raises(fv.FormatError, match="Upgrade"):
        fv.Key.load(file)


@settings(max_examples=120, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.booleans(), st.floats(0, 0.999), st.integers(0, 255))
def test_a_damaged_file_is_refused_or_means_the_same(tmp_path, is_key, place, flip):
    original = fv.Key(bytes(range(32))) if is_key else fv.Profile(64, Calibration(0.5), mean=np.ones(64, np.float32))
    (file := tmp_path / "file").unlink(missing_ok=True)
    original.save(file)
    content = bytearray(file.read_bytes())
    content[int(place * len(content))] ^= flip
    file.write_bytes(content if flip else content[: int(place * len(content))])
    with contextlib.suppress(fv.FormatError):
        loaded = type(original).load(file)
        assert loaded.id == original.id and (is_key or loaded.threshold == 0.5)


def test_an_array_that_is_not_contiguous_is_saved_whole(tmp_path):
    mean = np.arange(16, dtype=np.float32)[::-2]
    fv.Profile(8, Calibration(0.5), mean=mean).save(tmp_path / "profile")
    np.testing.assert_array_equal(fv.Profile.load(tmp_path / "profile").mean, mean)


@pytest.mark.parametrize(
    ("vector", "error", "cause"),
    [
        ([0.0] * 128, fv.InvalidVectorError, "zeros"),
        ([np.nan] * 128, fv.InvalidVectorError, "NaN"),
        ([np.inf] * 128, fv.InvalidVectorError, "infinite"),
        ([0.123456] * 127 + ["x"], fv.InvalidVectorError, "numbers"),
        ([0.123456] * 5, fv.DimensionError, "5.*128"),
    ],
)
def test_a_bad_vector_is_refused_without_being_quoted(profile, vector, error, cause):
    with pytest.raises(error, match=cause) as raised:
        profile.protect(vector, fv.Key.generate())
    assert "123456" not in str(raised.value)
