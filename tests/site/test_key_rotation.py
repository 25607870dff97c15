import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import numpy as np
import pytest

import faceveil as fv
from faceveil.api.template import Template, value_rows
from faceveil.keys.secret import StorageKey
from faceveil.keys.site_key import storage_key
from tests.points import killed, overlapped
from tests.server.tools import command, listens
from tests.vault.postgres import free_port, wait_for
from tests.vault.rig import vault_of


@pytest.fixture
def everyone():
    return fv.synthetic_people(1100, samples=1, seed=4)  # more than a page, so that a kill can fall between two


@pytest.fixture
def site(profile, everyone, tmp_path):
    site = fv.Site(tmp_path / "site")
    site.create(profile)
    with site.client() as client:
        client.enroll_many(everyone)
    return site


def stored_values(client):
    pages = vault_of(client).records(range(2000))
    return value_rows([Template.unpack(record.payload).values for page in pages for record in page.records])


def test_templates_change_and_scores_do_not(site, everyone):
    with site.client() as client:
        before, score = stored_values(client), client.verify(everyone.subjects[0], everyone.vectors[1]).score
    site.rotate_key()
    with site.client() as client:
        assert np.abs(np.vecdot(before, stored_values(client))).max() < 0.55
        assert client.verify(everyone.subjects[0], everyone.vectors[1]).score == pytest.approx(score, abs=1e-5)


def test_held_keys_and_revocations_come_through(site, everyone):
    held = fv.Key.generate()
    with site.client() as client:
        client.enroll("holder", everyone.vectors[0], record_key=held)
        client.revoke(everyone.subjects[1])
    site.rotate_key()
    with site.client() as client:
        assert client.verify("holder", everyone.vectors[0], record_key=held)
        with pytest.raises(fv.RevokedError):
            client.verify(everyone.subjects[1], everyone.vectors[1])


def test_the_old_key_opens_backups_and_nothing_else(site, everyone, profile, tmp_path):
    subject, vector = everyone.subjects[0], everyone.vectors[0]
    backup = shutil.copy(site.vault, tmp_path / "backup.db")
    with site.client() as stale:
        stale.identify(vector)
        retired = site.rotate_key()
        for call in (stale.enroll, stale.renew, stale.verify, lambda _, probe: stale.identify(probe)):
            with pytest.raises(fv.WrongKeyError):
                call(subject, vector)
    with fv.Client(profile, fv.Key.load(retired), backup) as client:
        assert client.verify(subject, vector)


def verifies(site, everyone):
    with site.client() as client:
        return client.verify(everyone.subjects[0], everyone.vectors[0]).matched


def test_a_rotation_may_be_killed_at_any_point_and_the_next_command_tidies_up(site, everyone):
    outcomes = set()
    for point in count():
        old, retired = site.site_key(), site.retired_keys()
        if not killed(site.rotate_key, point):
            break
        assert verifies(site, everyone)
        outcomes.add(rotated := site.site_key() != old)
        assert set(site.retired_keys()) == {*retired, *[old] * rotated}
        assert len(list(site.key_folder.iterdir())) == 3 + len(site.retired_keys())  # with both keys and the home
        assert StorageKey.load(site.storage_key_file) == storage_key(site.site_key())
    assert outcomes == {False, True}
    with site.client() as client:
        assert [found[0].subject for found in client.identify_many(everyone.vectors, 1)] == list(everyone.subjects)


def test_a_second_rotation_is_refused_while_the_first_waits_for_a_reader(site, everyone):
    old = site.site_key()
    with ThreadPoolExecutor(1) as pool, closing(sqlite3.connect(site.vault)) as reader:
        reader.executescript("BEGIN; SELECT * FROM faceveil_records")
        first = pool.submit(site.rotate_key)
        wait_for(lambda: site.site_key() != old)
        with pytest.raises(fv.ConflictError):
            fv.Site(site.folder).rotate_key()
        assert verifies(site, everyone)
    assert fv.Key.load(first.result()) == old
    assert verifies(site, everyone)


def test_a_waiting_key_of_unknown_origin_is_retired_and_never_destroyed(site, everyone):
    stray = fv.Key.generate()
    stray.save(site.key_folder / f"site.key.{stray.id}.next")
    assert verifies(site, everyone)
    assert (site.retired_keys(), list(site.key_folder.glob("*.next"))) == ([stray], [])


def test_no_copy_may_retire_the_key_in_use(site, everyone, cli, tmp_path):
    key, own = site.site_key(), ("--site", site.folder)
    copy = shutil.copytree(site.folder, tmp_path / "copy")
    cli("backup", tmp_path / "monday.db", *own)
    cli("restore", tmp_path / "monday.db", "--no-deletions", "--vault", tmp_path / "drill.db", *own)
    for words in (["--site", copy], ["--vault", tmp_path / "drill.db", *own], ["--vault", copy / "vault.db", *own]):
        assert "is a copy" in cli("rotate-key", *words).err
    assert site.site_key() == key

    cli("prepare", "server", tmp_path / "host", "--url", "http://127.0.0.1:1", *own)
    for spare in (tmp_path / "drill.db", tmp_path / "monday.db", site.folder / "vault.db"):
        assert "is a copy" in cli("rotate-key", "--vault", spare, *own).err
    rehearsal, storage = shutil.copy(site.key_file, tmp_path), site.storage_key_file.read_bytes()
    assert cli("rotate-key", "--vault", tmp_path / "drill.db", "--key", rehearsal, *own).code == 0
    assert (site.site_key(), site.storage_key_file.read_bytes()) == (key, storage)
    served = (tmp_path / "host/data/vault.db").rename(tmp_path / "vault.db")
    assert cli("rotate-key", "--vault", served, *own).code == 0
    assert verifies(fv.Site(site.folder, vault=served), everyone)


def test_a_moved_site_and_a_copy_with_its_own_keys_can_rotate(site, everyone, config_folder, tmp_path, monkeypatch):
    moved = fv.Site(site.folder.rename(tmp_path / "moved"))
    moved.rotate_key()
    key, rehearsal = moved.site_key(), fv.Site(shutil.copytree(moved.folder, tmp_path / "rehearsal"))
    with monkeypatch.context() as patch:
        patch.setenv("FACEVEIL_CONFIG", str(shutil.copytree(config_folder, tmp_path / "other config")))
        rehearsal.rotate_key()
        assert verifies(rehearsal, everyone)
    assert moved.site_key() == key and verifies(moved, everyone)


def test_a_wrong_key_error_names_both_ids_and_the_file_that_fits(site, tmp_path):
    old, backup = site.site_key(), shutil.copy(site.vault, tmp_path / "backup.db")
    retired = site.rotate_key()
    with pytest.raises(fv.WrongKeyError) as caught:
        fv.Site(site.folder, vault=backup).client()
    assert all(part in str(caught.value) for part in (storage_key(old).id, site.storage_key().id, retired.name))


def test_a_rotation_during_a_bulk_enrolment_on_one_client_loses_nobody(profile, everyone, tmp_path, monkeypatch):
    monkeypatch.setattr("faceveil.client.bulk._MAX_ROWS_A_STEP", 100)
    with fv.Client(profile, fv.Key.generate(), tmp_path / "vault.db") as client:
        outcome, _ = overlapped(lambda: client.enroll_many(everyone), 20, lambda: client.rotate_key(fv.Key.generate()))
        assert outcome.enrolled == len(everyone)
        assert [found[0].subject for found in client.identify_many(everyone.vectors, 1)] == list(everyone.subjects)


def test_copied_keys_may_not_rotate_the_vault_in_use(profile, config_folder, tmp_path, monkeypatch):
    site = fv.Site(tmp_path / "site", vault=tmp_path / "elsewhere.db")
    site.create(profile)
    key, copy = site.site_key(), shutil.copytree(site.folder, tmp_path / "copy")
    with pytest.raises(fv.InputError, match="copy of that key"):
        fv.Site(site.folder, key=shutil.copy(site.key_file, tmp_path)).rotate_key()
    with monkeypatch.context() as patch, pytest.raises(fv.InputError, match="copy of that key"):
        patch.setenv("FACEVEIL_CONFIG", str(shutil.copytree(config_folder, tmp_path / "other config")))
        fv.Site(copy).rotate_key()
    fv.Client(profile, key, site.vault).close()


def test_a_copy_does_not_take_the_key_while_the_site_is_moved_or_its_key_is_a_link(site, everyone, tmp_path):
    copy, key_file = fv.Site(shutil.copytree(site.folder, tmp_path / "copy")), site.key_file
    key_file.symlink_to(key_file.rename(tmp_path / "secret.key"))
    with pytest.raises(fv.InputError, match="is a copy"):
        copy.rotate_key()
    moved = fv.Site(site.folder.rename(tmp_path / "moved"))
    assert verifies(copy, everyone)
    with pytest.raises(fv.InputError, match="is a copy"):
        copy.rotate_key()
    retired = moved.rotate_key()
    assert key_file.is_symlink() and verifies(moved, everyone)
    with pytest.raises(fv.InputError, match="own file"):
        fv.Site(copy.folder, key=retired).rotate_key()


def test_a_copy_made_by_hand_is_refused_while_the_server_runs(site, cli, tmp_path):
    port, own = free_port(), ("--site", site.folder)
    cli("prepare", "server", tmp_path / "host", "--url", f"http://127.0.0.1:{port}", *own)
    copy = shutil.copy(tmp_path / "host/data/vault.db", tmp_path)
    with command(tmp_path / "log", "serve", "--port", port, "--site", tmp_path / "host"):
        wait_for(lambda: listens(port))
        assert "is a copy" in cli("rotate-key", "--vault", copy, *own).err
        assert cli("rotate-key", "--vault", tmp_path / "host/data/vault.db", *own).code == 0


def test_a_storage_key_that_cannot_be_written_stops_a_rotation_before_it_commits(site, everyone):
    key = site.site_key()
    site.storage_key_file.unlink()
    site.storage_key_file.mkdir()
    with pytest.raises(fv.StorageError):
        site.rotate_key()
    fv.Client(site.profile(), key, site.vault).close()


def test_a_client_prepared_after_a_killed_rotation_gets_the_key_in_use(profile, tmp_path, cli):
    site, new = fv.Site(tmp_path / "site"), fv.Key.generate()
    site.create(profile)
    new.save(f"{site.key_file}.{new.id}.next")
    with fv.Client(profile, site.site_key(), site.vault) as client:
        client.rotate_key(new)  # committed, and not yet installed
    cli("prepare", "client", tmp_path / "kiosk", "--url", "https://faces.invalid", "--site", site.folder)
    assert fv.Site(tmp_path / "kiosk").site_key() == new


@pytest.mark.parametrize("served", [False, True])
def test_a_rehearsal_on_a_recovered_site_never_takes_the_copied_key_for_the_real_one(site, cli, tmp_path, served):
    key, own, drill = site.site_key(), ("--site", site.folder), ("--vault", tmp_path / "drill.db")
    cli("backup", tmp_path / "monday.db", *own)
    if served:
        cli("prepare", "server", tmp_path / "host", "--url", "http://127.0.0.1:1", *own)
    (site.key_folder / ".home").unlink()
    cli("restore", tmp_path / "monday.db", "--no-deletions", *drill, *own)
    copy = ("--key", shutil.copy(site.key_file, tmp_path))
    assert cli("rotate-key", *drill, *copy, *own).out.startswith("Rotated a copy")
    assert "or a drill" in cli("deletions", "save", tmp_path / "list.json", *drill, *copy, *own).err
    assert site.site_key() == key
    live = tmp_path / "host/data/vault.db" if served else site.vault
    assert cli("rotate-key", "--vault", live, *own).out.startswith("The new site key")
