import json
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import faceveil as fv
from faceveil.vault import deletions, events, storage_key, tokens
from faceveil.vault.sql import SqlVault
from tests.vault.rig import vault_of

NAMES = ["kept", "deleted", "revoked", "renewed", "renewed early"]


@pytest.fixture
def new_site(cli, tmp_path, monkeypatch, profile, faces):
    """A site with five people, a token named "old", and one event."""
    monkeypatch.chdir(tmp_path)

    def make(location=None):
        monkeypatch.setenv("FACEVEIL_VAULT", location or "")
        site = fv.Site("site", vault=location)
        site.create(profile)
        with site.client() as client:
            client.enroll_many(fv.Embeddings(faces[:5, 0], NAMES))
            client.renew("renewed early", faces[4, 0])
        with closing(site.store()) as store:
            tokens.create(store, "admin", name="old")
            SqlVault(store, "a token").unlock("kept")
        return site

    return make


def live_on(cli, site, faces):
    with site.client() as client:
        client.delete("deleted")
        client.revoke("revoked")
        client.renew("renewed", faces[10, 0])
        client.enroll("late", faces[11, 0])
        client.delete("late")
    cli("token", "revoke", json.loads(cli("token", "list", "--json").out)[0]["id"])
    assert cli("deletions", "save", "deletions.json").code == 0


def check_up_to_date(site, faces):
    with site.client() as client:
        states = {one.subject: one.revoked for one in client.enrolments()}
        assert states == {"kept": False, "renewed early": False, "revoked": True, "renewed": True}
        assert client.verify("kept", faces[0, 1])
    with closing(site.store()) as store:
        assert [token.revoked for token in tokens.everyone(store)] == [True]
        SqlVault(store, "a token").unlock("renewed")
        assert [event.subject for event in events.latest(store, 10)] == ["kept", "renewed"]


@pytest.mark.parametrize("kinds", [("sqlite", "postgresql"), ("postgresql", "sqlite")], ids=" to ".join)
def test_a_restore_after_a_key_rotation_brings_back_nobody_and_nothing_destroyed(
    kinds, cli, new_site, new_location, faces
):
    site, target = new_site(new_location(kinds[0])), new_location(kinds[1])
    assert cli("backup", "monday.db").out == "Wrote 5 subjects to monday.db.\n"
    backup = Path("monday.db").read_bytes()
    site.rotate_key()
    live_on(cli, site, faces)
    assert not any(f'"{name}"' in Path("deletions.json").read_text().replace('"revoked_tokens"', "") for name in NAMES)

    result = cli("restore", "monday.db", "--deletions", "deletions.json", "--vault", target, "--json")
    assert json.loads(result.out) == {"subjects": 4, "deleted": 1, "revoked": 2, "revoked_tokens": 1}
    check_up_to_date(fv.Site("site", vault=target), faces)
    assert "never overwritten" in cli("restore", "monday.db", "--no-deletions", "--vault", target).err
    assert Path("monday.db").read_bytes() == backup
    assert not list(Path("site").glob(".*"))


def test_deletions_apply_to_a_vault_restored_by_postgresqls_own_tools(cli, new_site, postgres, faces):
    site = new_site(postgres.new_location())
    schema = site.vault.rpartition("%3D")[2]
    subprocess.run([postgres.programs / "pg_dump", "-Fc", "-n", schema, "-f", "dump", postgres.url], check=True)
    live_on(cli, site, faces)
    subprocess.run([postgres.programs / "pg_restore", "--clean", "-d", postgres.url, "dump"], check=True)
    with site.client() as client:
        assert client.verify("deleted", faces[1, 1])  # the control: a restore alone brings them back
    for expected in (1, 0):
        assert json.loads(cli("deletions", "apply", "deletions.json", "--json").out)["deleted"] == expected
    check_up_to_date(site, faces)


def test_a_list_applied_late_spares_whoever_has_since_got_a_deleted_row_id(cli, new_site, faces, monkeypatch):
    site = new_site()
    shutil.copy("site/vault.db", "copy.db")
    live_on(cli, site, faces)
    listed = json.loads(Path("deletions.json").read_text())["endings"]
    shutil.copy("copy.db", "site/vault.db")
    later = storage_key.time.time() + 60
    monkeypatch.setattr(storage_key.time, "time", lambda: later)
    with site.client() as client:
        client.enroll_many(fv.Embeddings(faces[20:30, 0], range(10)))
        assert {vault_of(client).record_id(str(number)) for number in range(10)} & {ending[0] for ending in listed}
    assert json.loads(cli("deletions", "apply", "deletions.json", "--json").out)["deleted"] == 1
    with closing(site.store()) as store:
        assert set(map(tuple, listed)) <= deletions.save(store, "deletions.json").endings


def test_mistakes_are_refused_and_lose_nothing(cli, new_site, profile):
    new_site()
    cli("backup", "monday.db")
    fv.Site("other").create(profile)
    cli("deletions", "save", "other.json", "--site", "other")
    cli("backup", "other.db", "--site", "other")
    Path("notes.txt").write_text("not a list" * 100)
    assert "never overwritten" in cli("restore", "monday.db", "--no-deletions").err
    Path("site/vault.db").rename("lost.db")
    for words, reason in [
        (["restore", "monday.db"], "--deletions"),
        (["restore", "tuesday.db", "--no-deletions"], "no backup"),
        (["restore", "notes.txt", "--no-deletions"], "not a vault"),
        (["restore", "other.db", "--no-deletions"], "No key here"),
        (["restore", "monday.db", "--deletions", "other.json"], "another vault"),
        (["restore", "monday.db", "--deletions", "notes.txt"], "not a list"),
        (["backup", "monday.db", "--vault", "lost.db"], "never overwritten"),
        (["deletions", "save", "notes.txt", "--vault", "lost.db"], "not a list"),
    ]:
        result = cli(*words)
        assert (result.code, reason in result.err) == (2, True), words
    assert not Path("site/vault.db").exists()
    assert Path("notes.txt").read_text() == "not a list" * 100
    assert cli("restore", "monday.db", "--no-deletions").out.startswith("Restored 5 subjects.")
