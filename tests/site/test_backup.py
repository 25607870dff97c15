import json
import shutil
import subprocess
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

import faceveil as fv
from faceveil.api.cosine import COSINE
from faceveil.server import tokens
from faceveil.site import deployment
from faceveil.vault import deletions, events, grants
from faceveil.vault.sql import SqlVault
from tests.points import killed
from tests.vault.rig import run_sql, vault_of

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
            SqlVault(store, COSINE, "a token").unlock("kept")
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
        assert client.enroll_many(fv.Embeddings(faces[:2, 0], ["deleted", "late"])).deleted == ["deleted", "late"]
    with closing(site.store()) as store:
        with store.reading() as connection:
            assert [grant.revoked for grant in grants.everyone(store, connection)] == [True]
        SqlVault(store, COSINE, "a token").unlock("renewed")
        assert [event.subject for event in events.latest(store, 10, token_id="a token")] == ["kept", "renewed"]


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
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    with site.client() as client:
        client.enroll_many(fv.Embeddings(faces[20:30, 0], range(10)))
        assert {vault_of(client).record_id(str(number)) for number in range(10)} & {ending[0] for ending in listed}
    assert json.loads(cli("deletions", "apply", "deletions.json", "--json").out)["deleted"] == 1
    with closing(site.store()) as store:
        deletions.save(store, "deletions.json")
    assert all(ending in json.loads(Path("deletions.json").read_text())["endings"] for ending in listed)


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
        (["restore", "notes.txt", "--no-deletions"], "Error: notes.txt is not a vault"),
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


def damage(site, *rows):
    run_sql(site.vault, f"UPDATE faceveil_records SET sealed = 'junk' WHERE id IN ({', '.join(map(str, rows))})")


def enrolled(site):
    with site.client() as client:
        return {one.subject for one in client.enrolments()}


def test_a_repair_is_no_deletion_but_a_deletion_after_it_stands(cli, new_site, faces):
    site = new_site()
    cli("backup", "good.db")
    damage(site, 1, 2, 3)
    result = cli("backup", "bad.db")
    assert (result.code, "3 damaged rows (1, 2, 3)" in result.err, "Wrote 2 " in result.out) == (1, True, True)
    assert cli("list").code == 1
    assert cli("repair").out.startswith("Removed 3 ")
    site.rotate_key()
    with site.client() as client:
        client.delete("deleted")  # who has no row now
        client.enroll("revoked", faces[2, 0])  # under another row id than the backup's
        client.delete("revoked")
    cli("deletions", "save", "deletions.json")

    assert cli("restore", "good.db", "--deletions", "deletions.json", "--vault", "one.db").code == 0
    assert enrolled(fv.Site("site", vault="one.db")) == {"kept", "renewed", "renewed early"}
    result = cli("restore", "bad.db", "--deletions", "deletions.json", "--vault", "two.db")
    assert (result.code, "Left out 3 damaged" in result.err) == (1, True)


def test_someone_who_came_back_before_the_backup_stays(cli, new_site, faces):
    site = new_site()
    with site.client() as client:
        client.delete("kept")
        client.enroll("kept", faces[0, 0])
    cli("backup", "monday.db")
    cli("deletions", "save", "deletions.json")
    cli("restore", "monday.db", "--deletions", "deletions.json", "--vault", "new.db")
    assert enrolled(fv.Site("site", vault="new.db")) == set(NAMES)


def test_a_restore_never_loosens_the_threshold_and_a_drill_cannot_be_calibrated(cli, new_site, profile):
    site = new_site()
    cli("backup", "monday.db")
    cli("restore", "monday.db", "--no-deletions", "--vault", "drill.db")
    assert "drill" in cli("calibrate", "--fmr", "0.1", "--vault", "drill.db").err
    fv.calibrate(profile, fmr=0.1).save(site.profile_file)
    cli("restore", "monday.db", "--no-deletions", "--vault", "new.db")
    with closing(fv.Site("site", vault="new.db").store()) as store:
        assert store.settings().threshold == profile.threshold


def test_a_renewal_before_a_late_list_undoes_no_deletion(cli, new_site, faces, monkeypatch):
    site = new_site()
    shutil.copy("site/vault.db", "copy.db")
    live_on(cli, site, faces)
    shutil.copy("copy.db", "site/vault.db")
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    with site.client() as client:
        client.enroll_many(fv.Embeddings(faces[:2, 0], ["late", "deleted"]), replace=True)
    assert "1 people on the list" in cli("deletions", "apply", "deletions.json").err
    assert "deleted" not in enrolled(site)


def test_a_deletion_by_a_host_with_a_slow_clock_stands(cli, new_site, faces, monkeypatch):
    site = new_site()
    cli("backup", "monday.db")
    earlier = time.time() - 600
    with monkeypatch.context() as patch, site.client() as client:
        patch.setattr(time, "time", lambda: earlier)
        client.renew("deleted", faces[1, 0])
        client.delete("deleted")
    cli("deletions", "save", "deletions.json")
    cli("restore", "monday.db", "--deletions", "deletions.json", "--vault", "new.db")
    assert "deleted" not in enrolled(fv.Site("site", vault="new.db"))


@pytest.mark.parametrize("command", ["backup", "restore", "prepare"])
def test_the_next_command_removes_the_copies_that_a_killed_one_left(cli, new_site, tmp_path, command):
    site, target = new_site(), tmp_path / "elsewhere" / "copy"
    cli("backup", "monday.db")
    work = {
        "backup": lambda: deployment.back_up(site, target),
        "restore": lambda: deployment.restore(fv.Site("site", vault=target), Path("monday.db"), None),
        "prepare": lambda: deployment.prepare_server(site, target, "http://127.0.0.1:1"),
    }[command]
    left = 0
    for point in count(5, 9):
        if not killed(work, point) or target.is_file() or (target / "site.json").exists():
            break
        left += bool(list(tmp_path.rglob(".faceveil-draft-*/**/*.db")) or list(tmp_path.rglob(".*/copy")))
        assert cli("list").code == 0
        assert list(tmp_path.rglob(".faceveil-*")) == []
    assert left and target.exists()


def test_an_open_client_notices_that_its_file_was_replaced(cli, new_site, faces):
    site = new_site()
    cli("backup", "monday.db")
    with site.client() as client:
        for file in Path("site").glob("vault.db*"):
            file.rename(file.name)
        assert cli("restore", "monday.db", "--no-deletions").code == 0
        with pytest.raises(fv.StorageError, match="replaced"):
            client.delete("deleted")
