"""`faceveil demo`: the whole life of a template, on made-up people."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import faceveil as fv
from faceveil.cli.profiles import describe
from faceveil.embeddings import Array

_PEOPLE = 600
_SAMPLES = 4
_REPORT = Path("faceveil-demo/report.html")


def demo(
    report: Annotated[Path, typer.Option("--output", "-o", help="Where to write the audit's report.")] = _REPORT,
) -> None:
    """Walk through the life of a template, and audit it. It needs no data or network, and leaves only the report.

    Example: faceveil demo
    """
    known, everyone = (fv.synthetic_people(_PEOPLE, _SAMPLES, seed=seed) for seed in (0, 1))
    print("Everyone here is synthetic: the vectors behave like face embeddings, and belong to nobody.")
    print(f"\n1. Fit a profile on {_PEOPLE} people.")
    profile = fv.fit(known)
    print(describe(profile))
    with TemporaryDirectory() as folder, fv.Client(profile, fv.Key.generate(), Path(folder) / "vault.db") as client:
        _walk_through(client, everyone)

    print("\n7. Audit the profile on people whom it has not seen.")
    findings = fv.audit(profile, everyone)
    findings.save(report)
    print(f"{findings.summary()}\n\nThe full report, on synthetic people, is in {report}")


def _walk_through(client: "fv.Client", everyone: "fv.Embeddings") -> None:
    subject, (first, second, third, fourth) = "synthetic-alice", everyone.vectors[:_SAMPLES]
    stranger = everyone.vectors[-1]

    def show(who: str, vector: Array) -> None:
        try:
            decision = client.verify(subject, vector)
            print(f"   {who}: {'match' if decision else 'no match'} (score {decision.score:.2f})")
        except fv.Error as error:
            print(f"   {who}: refused. {error}")

    client.enroll(subject, [first, second])
    outcome = client.enroll_many(everyone.take(slice(_SAMPLES, 100 * _SAMPLES)))
    print(f"\n2. Enrol {subject} from two samples, and {outcome.enrolled} others. Each gets a key of their own.")
    print("\n3. Verify.")
    show("a new sample", third)
    show("a stranger", stranger)
    print("\n4. Identify that sample among everyone.")
    for found in client.identify(third, top=3):
        print(f"   {found.subject}: score {found.score:.2f}{', match' if found.matched else ''}")
    print("\n5. Revoke, as after a leak. Then renew from a new capture, under a new key.")
    client.revoke(subject)
    show("while revoked", third)
    client.renew(subject, fourth)
    show("after renewal", third)
    print("\n6. Delete the template, its key and the id.")
    client.delete(subject)
    show("after deletion", third)
