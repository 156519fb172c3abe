import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import grpc_client as wire
from velocheck.answers import Answer, Hit
from velocheck.errors import Problem
from velocheck.grpc.responses import write_result
from velocheck.grpc.v1 import scoring_pb2 as pb

FOLDER = Path(pb.__file__).parent

numbers = st.integers() | st.decimals(allow_nan=False, allow_infinity=False) | st.just(Decimal("1" * 200))
texts = st.text() | st.just("é" * 9000)
hits = st.lists(st.builds(Hit, texts, st.none() | texts, numbers, st.none() | texts), max_size=2)
features = st.dictionaries(texts, st.none() | st.booleans() | texts | numbers)
answers = st.builds(Answer, score=numbers, rules=hits, shadow=hits, features=features)


@settings(deadline=None)
@given(st.lists(answers, max_size=3))
def test_the_protobuf_library_reads_what_is_written_by_hand(given):
    written = b"".join(map(write_result, [*given, Problem(409, "other")]))
    *results, last = pb.ScoreStreamResponse.FromString(written).results
    read = [wire.answer(result.answer) for result in results]
    assert read == [msgspec.to_builtins(answer, builtin_types=[Decimal]) for answer in given]
    for found, answer in zip(read, given, strict=True):  # 1 == True, so types need a check of their own
        assert all((found["features"][name] is True) == (value is True) for name, value in answer.features.items())
    assert last.problem == pb.Problem(code=6, detail="other")


def test_the_generated_code_is_current(tmp_path):
    pytest.importorskip("grpc_tools", reason="needs grpcio-tools")
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{FOLDER.parents[2]}", *outputs, FOLDER / "scoring.proto"]
    subprocess.run(command, check=True)
    made = {path.name: path.read_text() for path in tmp_path.glob("velocheck/grpc/v1/*")}
    assert made == {path.name: path.read_text() for path in FOLDER.glob("*_pb2*")}
