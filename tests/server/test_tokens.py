from dataclasses import replace

import pytest

import faceveil as fv
from faceveil.server import tokens
from tests.server.tools import both_databases, probe_body, raw
from tests.vault.rig import vault_of

LEAST_SCOPE = {
    "verify": {"vault", "ticket", "verify"},
    "enrol": {"enroll", "enroll-many", "checkpoint", "enrolled"},
    "admin": {"renew", "renew-many", "revoke", "delete", "unlock", "list", "threshold"},
}


def statuses(http):
    """Each described operation's answer to an empty body."""
    paths = http.get("/openapi.json").json()["paths"]
    return {
        path.removeprefix("/v1/"): http.request(method, path, content=b"").status_code
        for path, methods in paths.items()
        for method in methods
        if path not in ("/health", "/ready", "/metrics")
    }


def test_every_operation_needs_a_token_of_its_scope(rig):
    everything, good = set().union(*LEAST_SCOPE.values()), rig.token()
    for token in (None, "nonsense", good[:-1] + ("0" if good[-1] != "0" else "1")):
        assert statuses(raw(rig, token)) == dict.fromkeys(everything, 401)
    allowed = set()
    for scope, added in LEAST_SCOPE.items():
        allowed |= added
        found = statuses(raw(rig, rig.token(scope)))
        assert {name for name, status in found.items() if status in (200, 422)} == allowed
        assert {name for name, status in found.items() if status == 403} == everything - allowed


def test_a_verify_token_can_verify_and_not_list(rig, faces):
    client = rig.client(token=rig.token("verify"))
    assert client.verify("alice", faces[0, 1]) == fv.Decision(True, None)
    with pytest.raises(fv.AccessError, match="admin"):
        list(client.enrolments())


def test_not_even_an_admin_gets_or_works_out_a_score_without_that_permission(rig, faces):
    body, admin = probe_body(rig, "alice", faces[0, 1]), raw(rig, rig.token("admin"))
    assert admin.post("/v1/verify", json=body).json() == {"matched": True, "threshold": rig.profile.threshold}
    assert admin.post("/v1/verify", json=body | {"threshold": 0.9}).status_code == 422
    assert admin.post("/v1/threshold", json={"threshold": 0.9}).status_code == 403
    assert "score" in raw(rig, rig.token("verify", scores=True)).post("/v1/verify", json=body).json()


def test_a_server_with_a_looser_threshold_than_the_profile_is_not_believed(rig, faces, profile):
    def at(threshold):
        return rig.client(profile=replace(profile, calibration=replace(profile.calibration, threshold=threshold)))

    with pytest.raises(fv.ProfileMismatchError, match="looser"):
        at(profile.threshold + 0.01).verify("alice", faces[0, 1])
    assert not at(-0.99).verify("alice", faces[1, 1])


@both_databases
def test_a_revoked_token_fails_on_its_very_next_request(rig, faces):
    token = rig.token()
    client, other = rig.client(token=token), rig.client()
    assert client.verify("alice", faces[0, 1])
    with rig.store() as store:
        tokens.revoke(store, token)
    for call, *arguments in ((client.verify, "alice", faces[0, 1]), (client.delete, "alice")):
        with pytest.raises(fv.AccessError, match="revoked"):
            call(*arguments)
    assert other.verify("alice", faces[0, 1])


def test_the_database_cannot_lend_one_token_anothers_rights(rig):
    weak, strong = rig.token("verify"), rig.token("admin")
    sealed = dict(rig.sql("SELECT id, sealed FROM faceveil_tokens"))[strong.split("_")[1]]
    rig.sql("UPDATE faceveil_tokens SET sealed = :sealed", sealed=sealed)
    assert raw(rig, weak).post("/v1/list", json={}).status_code == 401
    assert raw(rig, strong).post("/v1/list", json={}).status_code == 200


@both_databases
def test_a_rotation_keeps_tokens_and_shuts_out_the_old_server_and_old_clients(rig, faces):
    token, revoked = rig.token(), rig.token()
    with rig.store() as store:
        tokens.revoke(store, revoked)
    old_client, old_server = rig.client(token=token), raw(rig)
    assert old_server.get("/ready").status_code == 200
    rig.rotate()
    assert (old_server.get("/health").status_code, old_server.get("/ready").status_code) == (200, 503)
    with pytest.raises(fv.WrongKeyError, match="server's storage key"):
        rig.client(token=token)

    vault_of(old_client)._link._name = rig.serve()  # as if the server had been restarted at the same address
    assert rig.client(token=token).verify("alice", faces[0, 1])
    with pytest.raises(fv.AccessError):
        rig.client(token=revoked)
    before = rig.rows()
    for write in (old_client.enroll, old_client.renew):
        with pytest.raises(fv.WrongKeyError, match="not the key of the server's vault"):
            write("alice", faces[2, 0])
    with pytest.raises(fv.WrongKeyError, match="not the key of the server's vault"):
        old_client.enroll_many(fv.Embeddings(faces[2:4, 0], ["carol", "dave"]))
    assert rig.rows() == before
