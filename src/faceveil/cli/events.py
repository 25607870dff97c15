"""Commands on the event log: events and prune-events."""

from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from faceveil.api.cosine import COSINE
from faceveil.cli.host import with_host
from faceveil.cli.output import JsonOption, emit, note, table
from faceveil.embeddings import subject_id
from faceveil.site import Site
from faceveil.vault import events as log
from faceveil.vault import grants
from faceveil.vault.sql import SqlVault


@with_host
def events(
    site: Site,
    subject: Annotated[str | None, typer.Option(help="Only events about this person.")] = None,
    token_id: Annotated[str | None, typer.Option(help="Only events by the token with this id, or 'direct'.")] = None,
    since: Annotated[datetime | None, typer.Option(help="Only events from this time on, in UTC.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the latest to show.")] = 100,
    as_json: JsonOption = False,
) -> None:
    """Show which token did what to whom, and when.

    Example: faceveil events --subject alice --site site/
    """
    with closing(site.store()) as store:
        record_id = None if subject is None else SqlVault(store, COSINE).record_id(subject_id(subject))
        start = since and since.replace(tzinfo=UTC)
        found = log.latest(store, limit + 1, record_id=record_id, token_id=token_id, since=start)
        with store.reading() as connection:
            names = {grant.id: grant.name for grant in grants.everyone(store, connection)}
    if len(found) > limit:
        note(f"These are the latest {limit:,} events. Raise --limit for earlier ones.")
    data = [
        asdict(one) | {"time": one.time.isoformat(timespec="milliseconds"), "token_name": names.get(one.token, "")}
        for one in found[-limit:]
    ]
    rows = [
        (one["time"], f"{one['token']} {one['token_name']}", one["action"], _whom(event), one["outcome"])
        for one, event in zip(data, found[-limit:], strict=True)
    ]
    emit(as_json, data, table(("time", "token", "action", "subject", "outcome"), rows) if rows else "No events.")


@with_host
def prune_events(
    site: Site, keep_days: Annotated[int, typer.Option(min=0, max=36_500, help="Events this recent stay.")]
) -> None:
    """Remove old events, so that the log stops growing.

    Example: faceveil prune-events --keep-days 90 --site site/
    """
    with closing(site.store()) as store:
        print(f"Removed {log.prune(store, datetime.now(UTC) - timedelta(days=keep_days)):,} events.")


def _whom(event: log.Event) -> str:
    gone = "removed" if event.action == "repair" else "deleted"
    return event.subject or ("-" if event.record is None else f"({gone}, row {event.record})")
