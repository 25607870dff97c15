import pytest

import faceveil as fv


@pytest.fixture(scope="session")
def crowd():
    """200 people with 3 short samples each, and one attribute."""
    people = fv.synthetic_people(200, samples=3, dimension=48, seed=3)
    return fv.Embeddings(
        people.vectors, [f"secret-{name}" for name in people.subjects], {"sex": people.attributes["sex"]}
    )


@pytest.fixture(scope="session")
def unlabelled(crowd):
    return fv.Embeddings(crowd.vectors, crowd.subjects)


@pytest.fixture(scope="session")
def report(crowd):
    with pytest.MonkeyPatch.context() as patch:
        # Starting worker processes would cost more than their work.
        patch.setattr("faceveil.auditing.leakage.section.map_tasks", lambda function, tasks, _: map(function, tasks))
        return fv.audit(fv.fit(crowd), crowd)
