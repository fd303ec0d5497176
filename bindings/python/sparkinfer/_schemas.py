"""JSON Schemas for Python's types. Pydantic is slow to import, so this module is imported late."""

import re
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema, to_json

_WHOLE_NUMBER = r"-?(0|[1-9]\d{0,17})"
# JSON has only strings as keys, and Pydantic reads a number or a boolean out of them.
_KEYS = {"int": _WHOLE_NUMBER, "float": _WHOLE_NUMBER + r"(\.\d{1,17})?", "bool": "true|false"}
# A URL's parser takes a host that ends in a number for an IPv4 address.
_BYTE = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HOST = rf"([a-z0-9]+(-[a-z0-9]+)*\.)*[a-z](-?[a-z0-9])*|({_BYTE}\.){{3}}{_BYTE}"
_AFTER_SCHEME = rf"://([\w.~-]+(:[\w.~-]+)?@)?({_HOST})(:\d+)?([/?#].*)?"
# Pydantic reads a JSON number as a float, which holds this many digits exactly.
_FLOAT_DIGITS = 15


class _ReplySchemas(GenerateJsonSchema):
    """Pydantic's schemas allow some values that its validation then refuses. These do not."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # A title only repeats the field's name, and costs tokens in a prompt.

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        described = super().decimal_schema(schema)
        number = next(form for form in described["anyOf"] if form["type"] == "number")
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if number.keys() == {"type"}:  # Without bounds, a string keeps every digit.
            return {"type": "string", "pattern": _decimal_pattern(digits, places)}
        if digits is None and places is None:
            return dict(number)
        limit = 10 ** (min(digits or _FLOAT_DIGITS, _FLOAT_DIGITS) - (places or 0))
        size = {"exclusiveMinimum": -limit, "exclusiveMaximum": limit}
        return {"allOf": [number, {"multipleOf": float(f"1e-{places or 0}"), **size}]}

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        described = super().datetime_schema(schema)
        is_naive = schema.get("tz_constraint") == "naive"
        return {**described, "format": "date-time-local"} if is_naive else described

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        return _with_schemes(super().url_schema(schema), schema.get("allowed_schemes"))

    def multi_host_url_schema(self, schema: core_schema.MultiHostUrlSchema) -> JsonSchemaValue:
        return _with_schemes(super().multi_host_url_schema(schema), schema.get("allowed_schemes"))

    def set_schema(self, schema: core_schema.SetSchema) -> JsonSchemaValue:
        return _as_set(super().set_schema(schema))

    def frozenset_schema(self, schema: core_schema.FrozenSetSchema) -> JsonSchemaValue:
        return _as_set(super().frozenset_schema(schema))

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        described = super().dict_schema(schema)
        if "patternProperties" in described:
            described["additionalProperties"] = False
        if "keys_schema" in schema and (keys := _KEYS.get(schema["keys_schema"]["type"])):
            described["propertyNames"] = {"pattern": f"^({keys})$"}
        return described


def _decimal_pattern(digits: int | None, places: int | None) -> str:
    if digits is None:
        whole, fraction = r"0|[1-9]\d*", "+" if places is None else f"{{1,{places}}}"
    elif places is None:
        # The lookahead counts the digits on both sides of the point.
        return rf"^-?(?=(\d\.?){{1,{digits}}}$)(0|[1-9]\d*)(\.\d+)?$"
    elif digits > places:
        whole, fraction = rf"0|[1-9]\d{{0,{digits - places - 1}}}", f"{{1,{places}}}"
    else:
        return rf"^-?0\.\d{{0,{digits - 1}}}[1-9]$"
    return f"^-?({whole})$" if places == 0 else rf"^-?({whole})(\.\d{fraction})?$"


def _with_schemes(described: JsonSchemaValue, schemes: list[str] | None) -> JsonSchemaValue:
    if not schemes:
        return described
    after = ":///.*" if schemes == ["file"] else _AFTER_SCHEME
    return {**described, "pattern": f"^({'|'.join(map(re.escape, schemes))}){after}$"}


def _as_set(described: JsonSchemaValue) -> JsonSchemaValue:
    """The library keeps only some kinds of item unique. A set drops the repeats of others."""
    is_simple = described.get("items", {}).get("type") in ("string", "integer")
    if not is_simple and described.get("minItems", 0) < 2:
        del described["uniqueItems"]
    return described


def adapter_for(kind: Any) -> pydantic.TypeAdapter[Any]:
    if isinstance(kind, pydantic.TypeAdapter):
        return kind
    return pydantic.TypeAdapter(kind)


def schema_of(kind: Any) -> dict[str, Any]:
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return kind.model_json_schema(schema_generator=_ReplySchemas)
    return adapter_for(kind).json_schema(schema_generator=_ReplySchemas)


def json_of(value: object) -> str:
    return to_json(value).decode()
