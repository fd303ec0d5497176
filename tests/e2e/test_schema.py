"""Constrained replies of random-weight models, checked by an independent validator."""

import base64
import datetime
import enum
import ipaddress
import json
import re
import subprocess
import sys
import uuid
from typing import Annotated, Any, Literal

import pytest
from conftest import TOOLS
from jsonschema import Draft202012Validator
from parts import part
from pydantic import UUID4, BaseModel, ConfigDict, Field
from sparkinfer import Error, Model

MODELS = ["tiny-llama", "tiny-qwen35"]
REPLIES_PER_SCHEMA_AND_MODEL = 25
MESSAGES = [{"role": "user", "content": "Answer in JSON."}]

# Random weights know no reason to close a string or a list, so those bytes are favoured. So are
# escapes, which would be rare. A byte's token has its value as its id.
SAMPLING = {
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "logit_bias": {ord('"'): 4, ord("\\"): 2, ord("]"): 1, ord("}"): 1},
    "max_tokens": 400,
}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"
    QUOTED = 'say "緑"\n'


class Address(BaseModel):
    street: str = Field(min_length=3, max_length=12, description="With its number")
    zip: int = Field(ge=501, le=99950)


class Person(BaseModel):
    name: str = Field(examples=["Ada"])
    age: int | None = Field(default=None, ge=0, lt=150)
    homes: list[Address] = Field(min_length=1, max_length=2)
    colour: Colour = Colour.RED


class Tree(BaseModel):
    value: float = Field(gt=0, lt=1)
    children: list["Tree"] = Field(default=[], max_length=2)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"]
    friend: Cat | None


class Shelter(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)


class Reading(BaseModel):
    model_config = ConfigDict(extra="forbid")
    place: tuple[float, float, bool]
    level: Literal[1, 10, 100, "off"]
    counts: dict[str, int]


class Note(BaseModel):
    model_config = ConfigDict(extra="allow")
    a: bool
    data: Any = None


class Booking(BaseModel):
    day: datetime.date
    opens: datetime.time
    made: datetime.datetime
    stay: datetime.timedelta


class Host(BaseModel):
    id: uuid.UUID
    key: UUID4
    old: ipaddress.IPv4Address
    new: ipaddress.IPv6Address
    names: re.Pattern[str]


class Order(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3,5}$")
    dozens: int = Field(multiple_of=12)
    colours: set[Colour] = Field(min_length=2)
    stock: dict[Colour, bool] = Field(min_length=1)


def pair(first, second):
    return {"type": "array", "prefixItems": [first, second], "items": False, "minItems": 2}


CLASSES = [Address, Person, Tree, Shelter, Reading, Note, Booking, Host, Order]
SCHEMAS = {
    **{model.__name__: model.model_json_schema() for model in CLASSES},
    "anything": {},
    "exact length": {"type": "string", "minLength": 7, "maxLength": 7},
    "narrow range": {"type": "number", "exclusiveMinimum": 0.001, "exclusiveMaximum": 0.002},
    "positive": {"type": "array", "items": {"type": "number", "exclusiveMinimum": 0}},
    "wide integers": {"type": "integer", "minimum": -(2**63), "exclusiveMaximum": 2**64},
    "type list": {"type": ["string", "integer", "null"], "maxLength": 2, "maximum": -40},
    "mixed enum": {"enum": [1, 12, 1.5, "1", None, True, [1, [2]], {"a": {"b": []}}]},
    "const": pair({"const": {"é": ["\t", 1e22]}}, {"type": "boolean"}),
    "matrix": {
        "type": "array",
        "minItems": 2,
        "maxItems": 3,
        "items": pair({"type": "integer", "minimum": 7}, {"type": "number", "maximum": -2.5}),
    },
    "open alternatives": {
        "anyOf": [
            {"type": "null"},
            pair({"$ref": "#"}, {"type": "boolean"}),
            pair({"$ref": "#"}, {"type": "string", "minLength": 1}),
        ]
    },
    "either property": {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "idea": {"type": "string"}, "never": False},
        "anyOf": [{"required": ["id"]}, {"required": ["idea"]}],
    },
    "inherited": {
        "definitions": {"base": {"properties": {"n": {"minimum": 3}}, "required": ["n"]}},
        "allOf": [{"$ref": "#/definitions/base"}],
        "properties": {"n": {"type": "integer", "maximum": 12}, "more": {"type": "null"}},
    },
    "other keys": {
        "type": "object",
        "properties": {"": {"const": 0}, "a": {"const": 1}},
        "additionalProperties": {"type": "string", "maxLength": 3},
    },
    "one of": {"oneOf": [{"type": "integer", "maximum": 9}, {"type": "number", "minimum": 9.5}]},
    "overlapping": {"oneOf": [{"type": "integer"}, {"type": "number", "maximum": 50}]},
    "one property": {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "string"}, "c": {"type": "null"}},
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        "dependentRequired": {"c": ["a"]},
    },
    "patterned keys": {
        "type": "object",
        "patternProperties": {"^x": {"type": "integer"}, "[xy]$": {"minimum": 5}},
        "propertyNames": {"maxLength": 2},
        "maxProperties": 3,
    },
    "condition": {
        "type": ["integer", "string"],
        "if": {"type": "string"},
        "then": {"not": {"pattern": "[a-z]"}},
        "else": {"not": {"minimum": 0}},
    },
}


@pytest.fixture(scope="module")
def models(synth):
    paths = [synth(preset, "--set", "layers=2") for preset in MODELS]
    with Model(paths[0], threads=1) as first, Model(paths[1], threads=1) as second:
        yield first, second


def sample(model, count, **options):
    with model.chat() as chat:
        return [
            chat.send(MESSAGES, seed=seed, **{**SAMPLING, **options}).result()
            for seed in range(count)
        ]


@part("slow")
def test_sampled_replies_validate(models):
    total = cut_short = 0
    for name, schema in SCHEMAS.items():
        replies = [
            reply
            for model in models
            for reply in sample(model, REPLIES_PER_SCHEMA_AND_MODEL, schema=schema)
        ]
        whole = [reply.text for reply in replies if not reply.end.cut_short]
        validator = Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER)
        for text in whole:
            validator.validate(json.loads(text))
        assert len(set(whole)) >= 5, name
        total += len(replies)
        cut_short += len(replies) - len(whole)
    print(f"{cut_short} of {total} replies were cut short")
    assert total == 1350
    assert cut_short <= total // 10


@pytest.mark.parametrize("model_class", CLASSES)
def test_pydantic_reads_the_replies(models, model_class):
    replies = sample(models[0], 10, schema=model_class)
    parsed = [reply.parse(model_class) for reply in replies if not reply.end.cut_short]
    assert {type(value) for value in parsed} == {model_class}


def base64url(text):
    return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")


def web_token(header, claims, signature="c2ln"):
    parts = [json.dumps(part, separators=(",", ":")) for part in (header, claims)]
    return ".".join([*map(base64url, parts), signature])


def test_sampled_web_tokens_decode(models):
    # Random weights seldom spell the quote that ends a string, so a length limit makes them.
    schema = {"format": "jwt", "maxLength": 120}
    tokens = {json.loads(reply.text) for reply in sample(models[0], 20, schema=schema)}
    assert len(tokens) == 20
    for token in tokens:
        header, claims, signature = (base64.urlsafe_b64decode(p + "==") for p in token.split("."))
        assert json.loads(header)["alg"] and isinstance(json.loads(claims), dict) and signature


CLAIMS = {"sub": 'a"?~', "exp": 1800000000, "aud": ["x", "y"], "admin": False}


@pytest.mark.parametrize(
    ("token", "is_written"),
    [
        (web_token({"alg": "HS256", "typ": "JWT"}, CLAIMS), True),
        (web_token({"typ": "JWT", "kid": "k-1", "alg": "EdDSA"}, {}), True),
        (web_token({"typ": "JWT"}, CLAIMS), False),
        (web_token({"alg": "HS256", "typ": "other"}, CLAIMS), False),
        (web_token({"alg": "HS256"}, [1]), False),
        (web_token({"alg": "HS256"}, CLAIMS, ""), False),
        (web_token({"alg": "HS256"}, CLAIMS, "abcde"), False),
    ],
)
def test_which_web_tokens_can_be_written(models, token, is_written):
    schema = {"type": "string", "format": "jwt", "pattern": f"^{token.replace('.', '[.]')}$"}
    if is_written:
        assert json.loads(sample(models[0], 1, schema=schema)[0].text) == token
    else:
        with pytest.raises(Error, match="matches no text"):
            sample(models[0], 1, schema=schema)


def test_a_reply_that_runs_out_of_tokens_is_marked(models):
    (reply,) = sample(models[0], 1, schema=Person, max_tokens=5)
    assert reply.end.cut_short


def test_send_names_a_keyword_that_cannot_be_enforced(models):
    class Code(BaseModel):
        zip: str = Field(pattern=r"\b[0-9]+")

    with models[0].chat() as chat, pytest.raises(Error, match='"pattern" at #/properties/zip'):
        chat.send(MESSAGES, schema=Code)


# One published template for each form of calls.
PUBLISHED_FORMS = ["Qwen-Qwen3-0.6B", "Qwen3.5-4B", "poolside-Laguna-XS-2.1", "Kimi-K3"]
PUBLISHED_FORMS += ["meta-llama-Llama-3.1-8B-Instruct"]


def test_required_calls_validate_in_the_publishers_forms(models, public):
    # Random weights never spell the tag that ends a bare string, so those here have length limits.
    schemas = {name: SCHEMAS[name] for name in ["Address", "Order", "Reading", "Shelter"]}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in schemas.items()
    ]
    for template in (public / f"{name}.jinja" for name in PUBLISHED_FORMS):
        options = {"chat_template": template.read_text(), "tools": tools, "think": False}
        replies = sample(models[0], 12, tool_choice="required", **options)
        calls = [call for reply in replies for call in reply.tool_calls]
        assert len(calls) >= 9, template.name
        for call in calls:
            Draft202012Validator(schemas[call.name]).validate(call.arguments)


@pytest.mark.parametrize("tokens", [384, 768], ids=["fewer than the preset", "more"])
def test_the_benchmark_of_schemas_takes_another_files_vocabulary(program, synth, tokens):
    vocabulary = synth("tiny-llama", "--set", "layers=1", "--set", f"vocab={tokens}")
    command = [sys.executable, TOOLS / "bench_schemas.py", program, "tiny-qwen3", vocabulary]
    command += ["--schemas", TOOLS.parent / "constraint" / "person.json", "--chats", "1,2"]
    command += ["--generate", "8", "--", "--backend", "cpu", "--repeat", "1"]
    title, _, *rows = subprocess.check_output(command, text=True).splitlines()
    assert f"{tokens} tokens" in title
    assert [row.split()[:2] for row in rows] == [["person.json", "1"], ["person.json", "2"]]
