from contextlib import suppress
from datetime import UTC, datetime, timedelta

import faceveil as fv
from faceveil.vault import events
from tests.server.tools import both_databases


def logged(rig, **filters):
    with rig.store() as store:
        return events.latest(store, 1000, **filters)


@both_databases
def test_the_log_says_which_token_did_what_to_whom_and_forgets_the_deleted(rig, faces):
    admin_token, door_token = rig.token(), rig.token("verify")
    admin, door = rig.client(token=admin_token), rig.client(token=door_token)
    for call, *arguments in [
        (admin.enroll_many, fv.Embeddings(faces[2:4, 0], ["carol", "dave"])),
        (admin.enroll, "carol", faces[2, 0]),
        (door.verify, "carol", faces[2, 1]),
        (door.verify, "carol", faces[0, 1]),
        (door.verify, "nobody", faces[0, 1]),
        (door.delete, "carol"),
        (admin.revoke, "carol"),
        (door.verify, "carol", faces[2, 1]),
        (admin.renew, "carol", faces[2, 0]),
        (list, admin.enrolments()),
    ]:
        with suppress(fv.Error):
            call(*arguments)
    names = {admin_token.split("_")[1]: "admin", door_token.split("_")[1]: "door"}
    found = [one for one in logged(rig) if one.token != events.DIRECT]
    assert [(names[one.token], one.action, one.subject, one.outcome) for one in found] == [
        ("admin", "enroll", "carol", "ok"),
        ("admin", "enroll", "dave", "ok"),
        ("admin", "enroll", "carol", "AlreadyEnrolledError"),
        ("door", "ticket", "carol", "ok"),
        ("door", "verify", "carol", "match"),
        ("door", "ticket", "carol", "ok"),
        ("door", "verify", "carol", "no match"),
        ("door", "ticket", None, "UnknownSubjectError"),
        ("door", "delete", None, "AccessError"),
        ("admin", "revoke", "carol", "ok"),
        ("door", "ticket", "carol", "RevokedError"),
        ("admin", "renew", "carol", "ok"),
        ("admin", "list", None, "ok"),
    ]
    assert abs(datetime.now(UTC) - found[0].time) < timedelta(hours=1)

    admin.delete("carol")
    admin.enroll("carol", faces[2, 0])  # a new enrolment under the old id inherits nothing
    history = logged(rig, record_id=found[0].record)
    assert (len(history), history[-1].action, {one.subject for one in history}) == (10, "delete", {None})
    assert rig.sql("SELECT * FROM faceveil_failures") == []


@both_databases
def test_pruning_removes_only_old_events(rig, faces, monkeypatch):
    monkeypatch.setattr(events, "_PRUNED_AT_ONCE", 3)
    client, yesterday = rig.client(), datetime.now(UTC) - timedelta(days=1)
    client.enroll_many(fv.Embeddings(faces[:8, 0], range(8)))
    rig.sql("UPDATE faceveil_events SET time = time - 2 * 86400000")
    client.revoke("alice")
    assert [one.action for one in logged(rig, since=yesterday)] == ["revoke"]
    with rig.store() as store:
        assert (events.prune(store, yesterday), events.prune(store, yesterday)) == (11, 0)
    assert [one.action for one in logged(rig)] == ["revoke", "prune-events"]


@both_databases
def test_changes_made_directly_on_the_database_are_logged(rig, faces):
    direct, token_id = rig.direct, rig.token().split("_")[1]
    direct.enroll_many(fv.Embeddings(faces[2:4, 0], ["carol", "dave"]))
    direct.renew("carol", faces[2, 0])
    direct.revoke("carol")
    direct.unlock("carol")
    direct.delete("dave")
    direct.publish_threshold()
    rig.rotate()
    rig.sql("UPDATE faceveil_records SET sealed = subject_hash WHERE id = 2")
    direct.repair()
    assert [(one.action, one.subject) for one in logged(rig, token_id="direct")] == [
        *[("enroll", "alice"), ("enroll", None), (f"token create {token_id}", None), ("enroll", "carol")],
        *[("enroll", None), ("renew", "carol"), ("revoke", "carol"), ("unlock", "carol"), ("delete", None)],
        *[("threshold", None), ("rotate-key", None), ("repair", None)],
    ]
