from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import faceveil as fv
from faceveil.api.cosine import CosineMatcher
from faceveil.server.attempts import Limit
from tests.server.tools import both_databases, probe_body, raw


def use_up(client, face, attempts=Limit.failures):
    assert not any(client.verify("alice", face) for _ in range(attempts))


def test_after_ten_failures_even_the_right_face_waits_and_others_do_not(rig, faces):
    client = rig.client()
    use_up(client, faces[1, 1])
    with pytest.raises(fv.TooManyAttemptsError, match="alice") as caught:
        rig.client().verify("alice", faces[0, 1])
    assert 0 < caught.value.retry_after <= Limit.seconds
    reply = raw(rig, rig.token()).post("/v1/verify", json=probe_body(rig, "alice", faces[0, 1]))
    assert reply.status_code == 429
    assert 0 < int(reply.headers["Retry-After"]) <= Limit.seconds
    assert client.verify("bob", faces[1, 1])


def test_matches_cost_no_attempts_and_earn_none_back(rig, faces):
    client = rig.client()
    for _ in range(Limit.failures):
        assert client.verify("alice", faces[0, 1])
        use_up(client, faces[1, 1], 1)
    with pytest.raises(fv.TooManyAttemptsError):
        client.verify("alice", faces[1, 1])


@both_databases
def test_time_an_unlock_or_a_renewal_lifts_the_block(rig, faces):
    rig.serve(Limit(failures=2, seconds=600))
    client = rig.client()
    for lift in (
        lambda: rig.sql("UPDATE faceveil_failures SET time = time - 600000"),
        lambda: client.unlock("alice"),
        lambda: client.renew("alice", faces[0, 0]),
    ):
        use_up(client, faces[1, 1], 2)
        assert len(rig.sql("SELECT * FROM faceveil_failures")) == 2
        with pytest.raises(fv.TooManyAttemptsError):
            client.verify("alice", faces[0, 1])
        lift()
        assert client.verify("alice", faces[0, 1])


@both_databases
def test_a_crowd_on_several_servers_gets_exactly_the_limit(rig, faces):
    token, servers = rig.token("verify"), []
    for _ in range(3):
        servers.append(raw(rig, token))
        rig.serve()
    bodies = [probe_body(rig, subject, faces[2, 0]) for subject in ("alice", "bob")]

    def attempt(number):
        return number % 2, servers[number % 3].post("/v1/verify", json=bodies[number % 2]).status_code

    with ThreadPoolExecutor(30) as pool:
        found = Counter(pool.map(attempt, range(90)))
    assert found == {(0, 200): 10, (1, 200): 10, (0, 429): 35, (1, 429): 35}


def test_no_lock_is_held_while_a_probe_is_scored(rig, faces, monkeypatch):
    client, decide = rig.client(), CosineMatcher.decide

    def writing_meanwhile(*arguments):
        rig.direct.enroll("carol", faces[2, 0])
        return decide(*arguments)

    monkeypatch.setattr(CosineMatcher, "decide", writing_meanwhile)
    assert client.verify("alice", faces[0, 1])
    assert len(rig.rows()) == 3
