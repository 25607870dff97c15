import shutil
import subprocess
import sys

import numpy as np
import pytest

import faceveil as fv
from faceveil.template import template_values
from faceveil.vault.scan import changed_records

# Dies, as under kill -9, at the given call of one of the steps that a rotation takes.
KILLED_ROTATION = """
import os, sys
import faceveil as fv
from faceveil.protector import Protector
from faceveil.secret import Secret

left = int(sys.argv[2])
def deadly(step):
    def counted(*arguments, **options):
        global left
        if (left := left - 1) < 0:
            os._exit(9)
        return step(*arguments, **options)
    return counted

Secret.save, Protector.rerotated = deadly(Secret.save), deadly(Protector.rerotated)
fv.Site(sys.argv[1]).rotate_key()
"""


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
    store = client._vault.store
    pages = changed_records(store, 0, store.revision())
    return template_values([record.template for _, page in pages for record in page])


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


@pytest.mark.parametrize("steps", range(6))
def test_a_rotation_may_be_killed_at_any_step(site, everyone, steps):
    old = fv.Key.load(site.key_file)
    assert subprocess.run([sys.executable, "-c", KILLED_ROTATION, site.folder, str(steps)]).returncode == 9
    with site.client() as client:
        assert [found[0].subject for found in client.identify_many(everyone.vectors, 1)] == list(everyone.subjects)
    assert (fv.Key.load(site.key_file) != old) == (steps >= 3)
    assert old in [fv.Key.load(file) for file in site.key_folder.glob("site.key*")]
