"""Making a site, and the ways in which it is given its keys."""

import errno
import os
from itertools import count

import numpy as np
import pytest

import faceveil as fv
from tests.points import killed, overlapped


@pytest.fixture
def site(profile, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", people.vectors[0])
    fv.Site("site").create(profile)
    return fv.Site("site")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_killed_init_can_be_run_again_even_with_other_data(kind, new_location, profile, people, tmp_path):
    other = fv.fit(people, center=profile.mean is None)
    for point in count(0, 1 if kind == "sqlite" else 5):
        places = {"vault": new_location(kind), "key": tmp_path / f"{point}.key"} if kind == "postgresql" else {}
        site = fv.Site(tmp_path / str(point), **places)
        if not killed(lambda site=site: site.create(other), point) or site.description_file.exists():
            break
        site.create(profile)
        with site.client() as client:
            client.enroll("alice", people.vectors[0])
        assert sorted(file.name for file in site.folder.iterdir())[:2] == ["profile.safetensors", "site.json"]
    assert point > 20


def test_of_two_inits_one_makes_the_site_and_the_other_harms_nothing(profile, tmp_path):
    def create(folder):
        try:
            return fv.Site(folder).create(profile)
        except (fv.InputError, fv.ConflictError) as error:
            return error

    for point in range(0, 40, 8):
        folder = tmp_path / str(point)
        results = overlapped(lambda folder=folder: create(folder), point, lambda folder=folder: create(folder))
        assert results.count(None) == 1
        fv.Site(folder).client().close()


def test_a_second_try_never_takes_a_vault_in_use(site, profile, people):
    with site.client() as client:
        client.enroll("alice", people.vectors[0])
    site.description_file.rename("site/site.json.unfinished")
    with pytest.raises(fv.InputError, match="never overwrites"):
        fv.Site("site").create(profile)
    with fv.Client(profile, site.site_key(), site.vault) as client:
        assert client.verify("alice", people.vectors[0])


def test_keys_may_be_given_as_their_content_and_are_then_never_written_or_shown(site, cli, monkeypatch, config_folder):
    key, storage_key = site.key_file.read_text(), site.storage_key_file.read_text()
    secret = site.site_key().reveal().hex()
    for file in site.key_folder.iterdir():
        file.unlink()
    assert "site.key" in cli("backup", "monday.db").err
    monkeypatch.setenv("FACEVEIL_KEY", key)
    results = [cli("enroll", "alice", "a.npy"), cli("verify", "alice", "a.npy"), cli("token", "list")]
    assert [result.code for result in results] == [0, 0, 0]
    refused = [cli("rotate-key"), cli("init", "site/profile.safetensors", "--site", "new")]
    for text in (storage_key, key[:-9], key.replace('"', ""), f"'{key}'", key.split('"')[-2], secret):
        refused.append(cli("list", "--key", text))
    monkeypatch.delenv("FACEVEIL_KEY")
    monkeypatch.setenv("FACEVEIL_STORAGE_KEY", storage_key)
    assert cli("backup", "monday.db").code == 0
    for result in refused:
        assert result.code == 2 and secret not in result.err
        assert not any(text.split('"')[-2][:16] in result.err for text in (key, storage_key))
    assert [file for file in config_folder.rglob("*") if file.is_file()] == []


def test_a_key_is_handed_over_on_a_drive_without_links(site, cli, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert cli("enroll", "alice", "a.npy", "--hand-key", "alice.key").code == 0
    assert "never overwritten" in cli("enroll", "bob", "a.npy", "--hand-key", "alice.key").err
    assert cli("verify", "alice", "a.npy", "--record-key", "alice.key").code == 0


def test_a_key_may_come_through_a_pipe(site, cli):
    reading, writing = os.pipe()
    os.write(writing, site.key_file.read_bytes())
    os.close(writing)
    assert cli("enroll", "alice", "a.npy", "--key", f"/dev/fd/{reading}").code == 0
    os.close(reading)


@pytest.mark.parametrize("part", ["key", "vault"])
@pytest.mark.parametrize("name", ["site.json", "profile.safetensors"])
def test_init_never_writes_one_of_its_files_over_another(profile, tmp_path, part, name):
    with pytest.raises(fv.InputError, match="site's own files"):
        fv.Site(tmp_path / "site", **{part: tmp_path / "site" / name}).create(profile)
    assert not (tmp_path / "site").exists()
