"""The gRPC sender, apart so that an HTTP run does not load grpcio."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import grpc

from velocheck.answers import to_json
from velocheck.grpc.v1.scoring_pb2 import Feedback, ScoreStreamRequest, Transaction
from velocheck.grpc.v1.scoring_pb2_grpc import ScoringStub
from velocheck_loadtest.senders import TIMED_OUT, Failure, judge

CHANNEL_OPTIONS = [
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 24 << 20),
]
_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
_BUILT_IN = ("id", "timestamp", "amount", "currency", "card_id", "merchant_id")


def to_message(transaction: Mapping[str, Any]) -> Transaction:
    texts: dict[str, Any] = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in transaction.items()
        if value is not None
    }
    built_in = {name: texts.pop(name) for name in _BUILT_IN if name in texts}
    return Transaction(**built_in, fields=texts)


class GrpcSender:
    """One `Score` call for each transaction, all on one channel. Payloads go `as_json`, since they may be nested."""

    def __init__(self, url: str, api_key: str | None, as_json: bool = False) -> None:
        parts = urlsplit(url)
        if parts.scheme == "https":
            self._channel = grpc.secure_channel(parts.netloc, grpc.ssl_channel_credentials(), CHANNEL_OPTIONS)
        else:
            self._channel = grpc.insecure_channel(parts.netloc, CHANNEL_OPTIONS)
        self._stub = ScoringStub(self._channel)  # type: ignore[no-untyped-call]
        self._message = (lambda body: Transaction(json=to_json(body))) if as_json else to_message
        self._metadata = (("authorization", f"Bearer {api_key}"),) if api_key else None
        self.null_features: set[str] | None = None

    def send(self, payment_id: str, transaction: Mapping[str, Any], timeout_s: float) -> Failure | None:
        try:
            answer = self._stub.Score(self._message(transaction), timeout=timeout_s, metadata=self._metadata)
        except grpc.RpcError as error:
            return _failure(error)
        names = answer.features if self.null_features is None else self.null_features
        self.null_features = {name for name in names if answer.features[name].WhichOneof("kind") is None}
        return judge(answer.duplicate, answer.degraded, answer.id == payment_id)

    def send_many(self, transactions: Sequence[Mapping[str, Any]], timeout_s: float) -> Failure | None:
        request = ScoreStreamRequest(transactions=map(self._message, transactions))
        try:
            (response,) = self._stub.ScoreStream(iter([request]), timeout=timeout_s, metadata=self._metadata)
        except grpc.RpcError as error:
            return _failure(error)
        problems = (result.problem for result in response.results if result.HasField("problem"))
        return next((Failure(f"gRPC {_CODES[problem.code]}", problem.detail) for problem in problems), None)

    def report(self, feedback: Mapping[str, Any], timeout_s: float) -> Failure | None:
        try:
            self._stub.SendFeedback(Feedback(**feedback), timeout=timeout_s, metadata=self._metadata)
        except grpc.RpcError as error:
            return _failure(error)
        return None

    def archive_lag_ms(self) -> None:
        """The gRPC port does not give it."""


def _failure(error: grpc.RpcError) -> Failure:
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return Failure(TIMED_OUT)
    return Failure(f"gRPC {error.code().name}", error.details() or "")
