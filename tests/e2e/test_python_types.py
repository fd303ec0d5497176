"""Replies of a random-weight model to Python's types as schemas, read back by Pydantic."""

import collections
import datetime
import ipaddress
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal, NamedTuple

import pydantic
import pytest
from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema
from sparkinfer import Model
from typing_extensions import TypedDict

# The bias favours the ends of strings, lists and objects. A byte's token has its value as its id.
SAMPLING = {"temperature": 3, "top_k": 0, "top_p": 1, "max_tokens": 300}
SAMPLING["logit_bias"] = {ord('"'): 9, ord("]"): 3, ord("}"): 4, ord(","): 4, ord("."): 6}
CHECKED = pydantic.AfterValidator(lambda value: value)


@dataclass(frozen=True)
class Point:
    x: bool


@dataclass
class Route:
    start: Point
    stops: list[Point] = field(default_factory=list)


class Pair(NamedTuple):
    count: int
    name: str = ""


class Entry(TypedDict):
    level: Literal[1, 2, 3]
    day: datetime.date


# The library enforces Pydantic's own schemas of these, as a server would get them.
AS_GIVEN = {
    "dataclass": Route,
    "named tuple": Pair,
    "typed dict": Entry,
    "union": int | None | list[bool],
    "set of strings": Annotated[set[Annotated[str, Field(max_length=1)]], Field(min_length=4)],
    "set of integers": Annotated[set[Annotated[int, Field(ge=0, le=11)]], Field(min_length=11)],
    "set of dates": set[datetime.date],
    "frozen set": frozenset[str],
    "bounds after a validator": Annotated[int, CHECKED, Field(ge=3, le=9)],
    "open bounds after a validator": Annotated[float, CHECKED, Field(gt=3, lt=9)],
    "bound of a union": Annotated[int | float, Field(ge=3)],
    "fraction": Fraction,
    "IPv4 network": ipaddress.IPv4Network,
    "IPv6 network": ipaddress.IPv6Network,
    "any interface": pydantic.IPvAnyInterface,
    "keys that are UUIDs": dict[uuid.UUID, bool],
    "counter": collections.Counter[str],
    "base64": pydantic.Base64Bytes,
    "base64url": pydantic.Base64UrlBytes,
}
# Pydantic's own schemas of these say too little, or too much, so the package adds to them.
REFINED = {
    "decimal": Decimal,
    "price": Annotated[Decimal, Field(max_digits=5, decimal_places=2)],
    "share": Annotated[Decimal, Field(max_digits=2, decimal_places=2)],
    "few digits": Annotated[Decimal, Field(max_digits=3)],
    "few places": Annotated[Decimal, Field(decimal_places=1)],
    "bounded decimal": Annotated[Decimal, Field(gt=0, le=10)],
    "bounded price": Annotated[Decimal, Field(ge=0, max_digits=4, decimal_places=2)],
    "naive time": pydantic.NaiveDatetime,
    "HTTP URL": pydantic.HttpUrl,
    "file URL": pydantic.FileUrl,
    "database URL": pydantic.PostgresDsn,
    "set of floats": set[float],
    "set of objects": set[Point],
    "keys that are integers": dict[int, bool],
    "keys that are booleans": dict[bool, int],
    "keys with a pattern": dict[Annotated[str, Field(pattern="^a")], bool],
}


@pytest.fixture(scope="module")
def chat(dense):
    with Model(dense, backend="cpu", threads=1) as model, model.chat() as chat:
        yield chat


def assert_round_trips(chat, kind, schema):
    question = [{"role": "user", "content": "Answer in JSON."}]
    replies = [chat.send(question, schema=schema, seed=n, **SAMPLING).result() for n in range(20)]
    values = [repr(reply.parse(kind)) for reply in replies if not reply.end.cut_short]
    assert len(values) >= 10 and len({reply.text for reply in replies}) >= 3


@pytest.mark.parametrize("name", AS_GIVEN | REFINED)
def test_a_type_as_the_schema(chat, name):
    kind = (AS_GIVEN | REFINED)[name]
    assert_round_trips(chat, kind, kind)


@pytest.mark.parametrize("name", AS_GIVEN)
def test_pydantics_own_schema(chat, name):
    assert_round_trips(chat, AS_GIVEN[name], pydantic.TypeAdapter(AS_GIVEN[name]).json_schema())


class DecimalPatterns(GenerateJsonSchema):
    def get_decimal_pattern(self, schema):
        return self.build_decimal_pattern(schema)


def test_pydantics_own_pattern_for_decimals(chat):
    schema = pydantic.TypeAdapter(Decimal).json_schema(schema_generator=DecimalPatterns)
    assert_round_trips(chat, Decimal, schema)


@pytest.mark.parametrize(
    ("kind", "twin"),
    [
        (Decimal, float | str),
        (pydantic.NaiveDatetime, pydantic.AwareDatetime),
        (pydantic.HttpUrl, Annotated[pydantic.AnyUrl, pydantic.UrlConstraints(max_length=2083)]),
    ],
)
def test_types_that_the_manual_excepts_have_the_schema_of_another(kind, twin):
    """If this fails, Pydantic now says more, and the type may belong in AS_GIVEN."""
    assert pydantic.TypeAdapter(kind).json_schema() == pydantic.TypeAdapter(twin).json_schema()
