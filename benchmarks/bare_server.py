"""The baseline: FastAPI comparing unprotected vectors from a database, with no tokens, limits or event log.

Run as: python bare_server.py DATABASE_URL PORT
"""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from sqlalchemy import Column, LargeBinary, MetaData, String, Table, bindparam, create_engine, select

THRESHOLD = 0.5

vectors = Table("bare", MetaData(), Column("subject", String, primary_key=True), Column("vector", LargeBinary))


class Face(BaseModel):
    subject: str
    vector: list[float]


def create_app(url: str) -> FastAPI:
    app, engine = FastAPI(), create_engine(url)
    vectors.create(engine, checkfirst=True)
    lookup = select(vectors.c.vector).where(vectors.c.subject == bindparam("subject"))

    @app.post("/verify")
    def verify(face: Face) -> dict[str, bool]:
        with engine.connect() as connection:
            stored = np.frombuffer(connection.scalar(lookup, {"subject": face.subject}), np.float32)
        probe = np.array(face.vector, np.float32)
        return {"matched": bool(stored @ probe / np.linalg.norm(stored) / np.linalg.norm(probe) >= THRESHOLD)}

    @app.post("/enroll")
    def enroll(faces: list[Face]) -> None:
        rows = [{"subject": face.subject, "vector": np.array(face.vector, np.float32).tobytes()} for face in faces]
        with engine.begin() as connection:
            connection.execute(vectors.insert(), rows)

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(sys.argv[1]), port=int(sys.argv[2]), access_log=False, timeout_keep_alive=75)
