import pytest

import faceveil as fv
from faceveil._runtime.text import shown
from faceveil.embeddings import new_subject_id, subject_fault, subject_id

HIDDEN = [*range(0x202A, 0x202F), *range(0x2066, 0x206A), 0x2028, 0x2029, 0xAD, 0x200B, 0x200D, 0x200F, 0xFEFF, 0xE0041]
REAL = [
    *("josé", "علی\u200cپور", "ශ්\u200dරී", "അവന്\u200d", "葛\U000e0100城", "👩\u200d👩\u200d👧", "1\ufe0f\u20e3"),
    *("🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f", "山田\u3000太郎", "+33 1 23 45 67 89 01 23"),
    *("9f" * 32, "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=", "https://id.invalid:8443/@ann", "urn:staff:ann@hq"),
]


@pytest.mark.parametrize("code", HIDDEN, ids=hex)
def test_an_invisible_character_bars_a_new_id_but_not_a_stored_one(code):
    subject = f"ali{chr(code)}ce"
    assert subject_id(subject) == subject and shown(subject).isascii()
    with pytest.raises(fv.InputError, match=f"invisible character, U.{code:04X}"):
        new_subject_id(subject)


@pytest.mark.parametrize("subject", REAL, ids=ascii)
def test_a_real_id_is_taken_and_shown_as_it_is(subject):
    assert new_subject_id(f" {subject} ") == shown(subject) == subject and subject_fault(subject) is None


def test_content_is_no_new_id(contents):
    assert subject_fault("") == "the subject id is empty"
    for name in ("bare", "base64", "url", "key file", "token"):
        text, part = contents[name]
        with pytest.raises(fv.InputError, match="looks like") as refusal:
            new_subject_id(text)
        assert part not in str(refusal.value) and subject_id(text)


def test_whoever_has_such_an_id_is_still_served(folder, people, cli, monkeypatch):
    subject = "bo\u202eb"
    with monkeypatch.context() as released, fv.Site("site").client() as client:
        released.setattr("faceveil.embeddings.subject_fault", lambda *_, **__: None)
        client.enroll(subject, people.vectors[8])
    fv.write(fv.Embeddings(people.vectors[[9, 3]], [subject, "alice"]), "both.csv")
    fv.write(fv.Embeddings(people.vectors[[10]], [subject]), "probe.csv")
    assert "bo\\u202eb  active" in cli("list").out
    for words in (["renew", subject, "both.csv"], ["verify", subject, "probe.csv"], ["revoke", subject]):
        assert cli(*words).code == 0
    assert cli("renew", "alice", "both.csv").code == 0
    assert cli("delete", subject).out == "Deleted bo\\u202eb.\n"
