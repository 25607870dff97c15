"""Where a database is: an SQLite file, or PostgreSQL in any of the ways that psql takes."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, exc, make_url

from faceveil._runtime.files import PathLike
from faceveil._runtime.paths import file_path
from faceveil.errors import InputError, require

_KEYWORDS = re.compile(r"\s*(host|hostaddr|port|dbname|user|password|service|sslmode|connect_timeout|options)\s*=")
_LOGIN = re.compile(r"(?![A-Za-z]:[\\/])[^/]*:.*@")  # a mistyped URL, and not a Windows drive
_HOST_LIST = re.compile(r"([\w+]+://(?:[^@]*@)?)([^/?@]*,[^/?@]*)([/?].*)?", re.DOTALL)
_HOST = re.compile(r"\[?(.*?)\]?(?::(\d+))?")
_PLACING = ("host", "hostaddr", "port", "dbname", "service", "options")
# The text may hold a password, so it is not quoted.
_UNREADABLE = (
    "The vault's address cannot be read. Write postgresql://user@host:port/database, and give a password in "
    "PGPASSWORD, or in the URL with each @ in it as %40."
)


def database_url(location: PathLike) -> URL:
    text = os.fspath(location)
    if _KEYWORDS.match(text) and not os.path.exists(text):  # noqa: PTH110
        return _from_keywords(text)
    if "://" not in text:
        if _LOGIN.match(text) and not os.path.exists(text):  # noqa: PTH110
            raise InputError(_UNREADABLE)
        return URL.create("sqlite", database=str(file_path(text, "vault")))
    try:
        url = _parsed(text.strip())
    except (exc.ArgumentError, ValueError):
        raise InputError(_UNREADABLE) from None
    if url.get_backend_name().lower() in ("postgres", "postgresql"):
        if "@" in f"{url.host}{url.database}" and url.password:
            raise InputError(_UNREADABLE)
        return url.set(drivername="postgresql")
    if url.drivername != "sqlite" or not url.database:
        raise InputError(f"A vault cannot live at {url.drivername}://. Give a file, or a postgresql or https URL.")
    return url


def file_of(location: PathLike) -> Path | None:
    """The SQLite file at a location, or None for PostgreSQL."""
    url = database_url(location)
    return Path(url.database or "").resolve() if url.drivername == "sqlite" else None


def without_password(location: PathLike) -> str:
    """The location in a form that can be written down and used from any folder."""
    if (file := file_of(location)) is not None:
        return str(file)
    url = database_url(location)
    query = {name: value for name, value in url.query.items() if "password" not in name.lower()}
    return URL.create("postgresql", url.username, None, url.host, url.port, url.database, query).render_as_string()


def shown(url: URL) -> str:
    """The name of a database in errors."""
    if url.drivername == "sqlite":
        return str(url.database)
    hosts = ",".join(url.normalized_query.get("host", ()))
    return URL.create("postgresql", url.username, None, url.host or hosts, url.port, url.database).render_as_string()


def same_place(first: PathLike, second: PathLike) -> bool:
    """Whether two locations name one database, whoever connects to it."""

    def place(location: PathLike) -> object:
        url = database_url(location)
        return file_of(location) or (url.host, url.port or 5432, url.database, *map(url.query.get, _PLACING))

    return place(first) == place(second)


def _parsed(text: str) -> URL:
    """SQLAlchemy takes several hosts only in the query."""
    if not (found := _HOST_LIST.fullmatch(text)):
        return make_url(text)
    hosts = [_HOST.fullmatch(host).groups("5432") for host in found[2].split(",")]  # type: ignore[union-attr]
    names, ports = (",".join(column) for column in zip(*hosts, strict=True))
    return make_url(found[1] + (found[3] or "")).update_query_dict({"host": names, "port": ports})


def _from_keywords(text: str) -> URL:
    psycopg = require("psycopg", extra="postgres")
    try:
        values = psycopg.conninfo.conninfo_to_dict(text)
    except psycopg.Error:
        raise InputError(_UNREADABLE) from None
    user, password, database = (values.pop(name, None) for name in ("user", "password", "dbname"))
    if "," in (host := values.get("host", "")) or "/" in host or not values.get("port", "0").isdecimal():
        return URL.create("postgresql", user, password, database=database, query=values)
    host, port = values.pop("host", None), values.pop("port", None)
    return URL.create("postgresql", user, password, host, port and int(port), database, values)
