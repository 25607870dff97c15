"""Schemathesis against the server's own OpenAPI description. FACEVEIL_FUZZ_EXAMPLES asks for a longer run."""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.server.tools import person_body, probe_body, raw

schemathesis = pytest.importorskip("schemathesis")

EXAMPLES = int(os.environ.get("FACEVEIL_FUZZ_EXAMPLES", 8))


@pytest.mark.parametrize("rig", ["sqlite", *["postgresql"] * ("FACEVEIL_FUZZ_EXAMPLES" in os.environ)], indirect=True)
def test_no_generated_request_gets_a_5xx_or_a_reply_that_is_not_described(rig, faces, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    schema = schemathesis.openapi.from_dict(raw(rig).get("/openapi.json").json())
    headers, seen = {"Authorization": f"Bearer {rig.token(scores=True)}"}, Counter()
    checks = schemathesis.checks
    wanted = [checks.not_a_server_error, checks.status_code_conformance, checks.response_schema_conformance]
    real = person_body(rig, "alice", faces[0, 0]) | probe_body(rig, "alice", faces[0, 1])

    def deepened(body, left_alone):
        """Random keys and vectors would all be refused at the door, so most are swapped for real ones."""
        if isinstance(body, list):
            return [deepened(part, left_alone) for part in body]
        if not isinstance(body, dict):
            return body
        return {
            name: real[name] if name in real and name != left_alone else deepened(part, left_alone)
            for name, part in body.items()
        }

    for operation in (found.ok() for found in schema.get_all_operations()):
        modes = schemathesis.GenerationMode if operation.method == "post" else [schemathesis.GenerationMode.POSITIVE]
        for mode in modes:

            @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
            @given(operation.as_strategy(generation_mode=mode), st.sampled_from([None, "subject", "all", *real]))
            def send(case, left_alone):
                if left_alone != "all":
                    case.body = deepened(case.body, left_alone)
                reply = case.call_and_validate(base_url=rig.url, headers=headers, checks=wanted)
                seen[case.path, reply.status_code] += 1

            send()
    print(f"{seen.total():,} requests:", dict(Counter(status for _, status in seen.elements())))
    assert len({path for path, _ in seen}) == 17
    assert {200, 409, 422} <= {status for _, status in seen}
