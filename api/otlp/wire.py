"""OTLP's two encodings: requests in, answers out."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span as RawSpan

from api.errors import Refused
from api.otlp import envelope
from monitor import limits
from monitor.events import clean_text

PROTOBUF = "application/x-protobuf"
JSON = "application/json"

Attributes = dict[str, Any]

_ERROR = 2
_M = TypeVar("_M", bound=Message)


class Span(msgspec.Struct):
    trace_id: str  # The ids are lower-case hex.
    id: str
    parent_id: str  # Empty on the root.
    name: str
    start: int  # Unix nanoseconds, or 0.
    end: int
    attributes: Attributes
    events: list[tuple[str, Attributes]]
    failure: str | None  # The status message, if the status is an error.
    dropped_attributes: bool
    scope: str
    resource: Attributes


class Export(NamedTuple):
    spans: list[Span]
    rejections: list[str]  # One reason for each span that could not be read.


def read_protobuf(body: bytes) -> Export:
    """Span by span. Parsed whole, a body would be lost for one bad span, and fill the memory before it was counted."""
    try:
        groups = envelope.split(body)
    except envelope.TooLarge as error:
        raise Refused(413, str(error)) from None
    except DecodeError:
        raise Refused(400, "The body is not an ExportTraceServiceRequest in protobuf.") from None
    export = Export([], [])
    for group in groups:
        try:
            resource = _attributes(_parse(Resource, group.resource).attributes)
        except ValueError as error:
            export.rejections.extend(str(error) for scoped in group.scopes for _ in scoped.spans)
            continue
        for scoped in group.scopes:
            for raw in scoped.spans:
                try:
                    export.spans.append(_protobuf_span(_parse(RawSpan, raw), scoped.name, resource))
                except ValueError as error:
                    export.rejections.append(str(error))
    return export


def read_json(body: dict[str, Any]) -> Export:
    """Not protobuf's own JSON parser: it takes the ids for base64, and one bad span would cost the whole body."""
    export = Export([], [])
    try:
        groups = msgspec.convert(body, _Request, strict=False).resource_spans or []
    except RecursionError:
        raise Refused(400, f"The body is nested far deeper than the limit of {limits.NESTING} levels.") from None
    except ValueError as error:
        raise Refused(400, clean_text(f"The body is not an ExportTraceServiceRequest: {error}")) from None
    if sum(len(scoped.spans or ()) for group in groups for scoped in group.scope_spans or ()) > limits.EVENTS_PER_BATCH:
        raise Refused(413, envelope.TOO_MANY_SPANS)
    for group in groups:
        resource = _json_attributes(group.resource.attributes if group.resource else None)
        for scoped in group.scope_spans or ():
            scope = (scoped.scope and scoped.scope.name) or ""
            for raw in scoped.spans or ():
                try:
                    export.spans.append(_json_span(msgspec.convert(raw, _Span, strict=False), scope, resource))
                except RecursionError:
                    export.rejections.append(f"a value is nested deeper than the limit of {limits.NESTING} levels")
                except ValueError as error:
                    export.rejections.append(str(error))
    return export


def success(rejections: list[str], content_type: str) -> bytes:
    response = ExportTraceServiceResponse()
    if rejections:
        response.partial_success.rejected_spans = len(rejections)
        response.partial_success.error_message = clean_text("; ".join(list(dict.fromkeys(rejections))[:5]))[:1000]
    return _encode(response, content_type)


def status(refused: Refused, content_type: str) -> bytes:
    code = {401: 16, 403: 7, 405: 12, 413: 8, 503: 14}.get(refused.status, 3)  # google.rpc.Code
    return _encode(Status(code=code, message=clean_text(refused.detail)), content_type)


def _encode(message: Message, content_type: str) -> bytes:
    return msgspec.json.encode(MessageToDict(message)) if content_type == JSON else message.SerializeToString()


def _parse(kind: type[_M], encoded: bytes | memoryview) -> _M:
    try:
        return kind.FromString(encoded)  # type: ignore[arg-type]
    except DecodeError:
        raise ValueError(
            "a span or its resource is damaged, has text that is not UTF-8, "
            "or is nested deeper than protobuf's limit of 100 messages"
        ) from None


def _protobuf_span(raw: RawSpan, scope: str, resource: Attributes) -> Span:
    status = raw.status
    return Span(
        *_ids(raw.trace_id, raw.span_id, raw.parent_span_id),
        name=raw.name,
        start=raw.start_time_unix_nano,
        end=raw.end_time_unix_nano,
        attributes=_attributes(raw.attributes),
        events=[(event.name, _attributes(event.attributes)) for event in raw.events],
        failure=status.message if status.code == _ERROR else None,
        dropped_attributes=raw.dropped_attributes_count > 0,
        scope=scope,
        resource=resource,
    )


def _ids(trace: bytes, span: bytes, parent: bytes) -> tuple[str, str, str]:
    if len(trace) != 16 or not any(trace):
        raise ValueError("a trace id must be 16 bytes, not all zero")
    if len(span) != 8 or not any(span) or len(parent) not in (0, 8):
        raise ValueError("a span id must be 8 bytes, not all zero")
    return trace.hex(), span.hex(), parent.hex() if any(parent) else ""


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "string_value" | "int_value" | "double_value" | "bool_value":
            return getattr(value, kind)
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
    return None


_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Json(msgspec.Struct, rename="camel"):
    """In protobuf's JSON any field may be absent or null."""


class _Value(_Json):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None


class _Pair(_Json):
    key: str | None = None
    value: _Value | None = None


class _Array(_Json):
    values: list[_Value] | None = None


class _Pairs(_Json):
    values: list[_Pair] | None = None


class _Named(_Json):
    """A resource, a scope or a span's event."""

    name: str | None = None
    attributes: list[_Pair] | None = None


class _Status(_Json):
    code: int | str | None = None
    message: str | None = None


class _Span(_Named):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: _Nanoseconds | None = None
    end_time_unix_nano: _Nanoseconds | None = None
    dropped_attributes_count: int | None = None
    events: list[_Named] | None = None
    status: _Status | None = None


class _ScopeSpans(_Json):
    scope: _Named | None = None
    spans: list[Any] | None = None


class _ResourceSpans(_Json):
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(_Json):
    resource_spans: list[_ResourceSpans] | None = None


def _json_span(raw: _Span, scope: str, resource: Attributes) -> Span:
    try:
        ids = [bytes.fromhex(text or "") for text in (raw.trace_id, raw.span_id, raw.parent_span_id)]
    except ValueError:
        raise ValueError("in JSON, trace and span ids must be hex") from None
    outcome = raw.status or _Status()
    return Span(
        *_ids(*ids),
        name=raw.name or "",
        start=raw.start_time_unix_nano or 0,
        end=raw.end_time_unix_nano or 0,
        attributes=_json_attributes(raw.attributes),
        events=[(event.name or "", _json_attributes(event.attributes)) for event in raw.events or ()],
        failure=outcome.message or "" if outcome.code in (_ERROR, "STATUS_CODE_ERROR") else None,
        dropped_attributes=bool(raw.dropped_attributes_count),
        scope=scope,
        resource=resource,
    )


def _json_attributes(pairs: list[_Pair] | None) -> Attributes:
    return {pair.key or "": pair.value and _json_value(pair.value) for pair in pairs or ()}


def _json_value(value: _Value) -> Any:
    for plain in (value.string_value, value.int_value, value.double_value, value.bool_value):
        if plain is not None:
            return plain
    if value.array_value:
        return [_json_value(item) for item in value.array_value.values or ()]
    return value.kvlist_value and _json_attributes(value.kvlist_value.values)
