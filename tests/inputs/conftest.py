from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from faceveil import inputs
from faceveil.errors import InputError


@pytest.fixture
def save(tmp_path):
    """save(text or bytes, name) gives the path of a file that holds exactly that."""

    def write(content, name="people.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def sample():
    """Four faces with awkward ids, as `packed` and `spread` data frames; `check` compares a file with them."""
    vectors = np.random.default_rng(0).normal(size=(4, 24)).astype(np.float32)
    ids, sexes = ["007", "NA", "1e5", "José, Jr."], ["male", "female", "female", "male"]
    labels = pd.DataFrame({"subject": ids, "sex": sexes, "age": [31, 45, 52, 28]})

    def check(path, *, labelled=True, **options):
        people = inputs.read(path, **options)
        np.testing.assert_allclose(people.vectors, vectors, atol=1e-4)
        if labelled:
            assert people.subjects.tolist() == ids
            found = {name: column.tolist() for name, column in people.attributes.items()}
            assert found == {"sex": sexes, "age": ["31", "45", "52", "28"]}
        return people

    return SimpleNamespace(
        vectors=vectors,
        ids=ids,
        labels=labels,
        packed=labels.assign(embedding=vectors.tolist()),
        spread=labels.join(pd.DataFrame(vectors).add_prefix("e")),
        check=check,
    )


@pytest.fixture
def refusal():
    """refusal(path) gives the message with which `read` refuses a file, which must name it."""

    def message(path, **options):
        with pytest.raises(InputError) as error:
            inputs.read(path, **options)
        assert path.name in str(error.value)
        return str(error.value)

    return message
