"""Rendered prompts and their ids, against transformers, which renders with Python's Jinja2."""

import json

import jinja2
import pytest
from template_cases import EXPRESSIONS, MISTAKES, STATEMENTS
from tokenizers import AddedToken, Tokenizer, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast
from vocabularies import AWKWARD, save_folder, train

PUBLISHED = [
    "Kimi-K3",
    "Qwen-Qwen3-0.6B",
    "Qwen3.5-4B",
    "meta-llama-Llama-3.1-8B-Instruct",
    "poolside-Laguna-XS-2.1",
]


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(name, arguments):
    return {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}


PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'A "city" & <région>\n'},
        "Days": {"type": "array", "items": {"type": "integer", "maximum": 2**64 + 1}},
        "step": {"type": "number", "minimum": 1e-7, "maximum": 2**63, "default": 1.0},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "clock", "description": "現在の時刻"}},
]
WEATHER = call("weather", {"city": "Zürich", "Days": [1, 2], "step": 0.5, "x": None, "y": True})
CONVERSATIONS = {
    "one turn": [say("user", "Hello")],
    "system": [say("system", " Be brief.\n"), say("user", "\n".join(AWKWARD[:9]))],
    "turns": [say("user", "1 + 1?"), say("assistant", " 2\n"), say("user", "", name="a&b")],
    "late system": [say("user", "a"), say("system", "b"), say("user", "c")],
    "reasoning": [
        say("user", "a"),
        say("assistant", "<think>\nhm\n</think>\n\nb"),
        say("user", "c"),
        say("assistant", "d", reasoning_content="\nwell\n"),
    ],
    "one call": [
        say("system", "Use tools."),
        say("user", "Weather?"),
        say("assistant", "", tool_calls=[WEATHER]),
        say("tool", '{"°C": 3}', tool_call_id="weather"),
    ],
    "two calls": [
        say("user", "Both?"),
        say("assistant", "Yes.", tool_calls=[WEATHER, call("clock", {})], reasoning_content="r"),
        say("tool", "noon", tool_call_id="clock"),
        say("tool", "rain", tool_call_id="weather"),
        say("assistant", "Rain at noon."),
        say("user", "Thanks"),
    ],
}
SHOW_TOOLS = "{{ tools | tojson }}"
HELLO = CONVERSATIONS["one turn"]
CONTROLS = ["<s>", "<|end|>", "<|user|>"]
BOS, END, USER = range(3)


@pytest.fixture(scope="module")
def vocabulary():
    tokenizer = train(None, pre_tokenizers.ByteLevel(add_prefix_space=False), specials=CONTROLS)
    adds_bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), adds_bos])
    return tokenizer


@pytest.fixture(scope="module")
def model(tmp_path_factory, vocabulary):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "<|end|>"}
    return save_folder(tmp_path_factory.mktemp("model"), vocabulary, tokenizer_config=config)


@pytest.fixture(scope="module")
def reference(vocabulary):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, bos_token="<s>", eos_token="<|end|>"
    )

    def render(template, messages, tools=None, think=None):
        names = ["enable_thinking", "thinking"] if think else []
        return tokenizer.apply_chat_template(
            messages,
            tools=tools,
            chat_template=template,
            add_generation_prompt=True,
            tokenize=False,
            **dict.fromkeys(names, think == "on"),
        )

    return render


@pytest.fixture
def prompt(sparkinfer, model, tmp_path):
    """Gives the text, the ids, or for status 1 the error. Bytes are written as they are."""

    def run(template, messages, tools=None, think=None, *, ids=False, status=0, folder=model):
        args = ["--ids"] * ids + (["--think", think] if think else [])
        for flag, content in [("template", template), ("messages", messages), ("tools", tools)]:
            if content is None:
                continue
            if not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            (tmp_path / flag).write_bytes(content)
            args += [f"--{flag}", tmp_path / flag]
        result = sparkinfer("prompt", folder, *args, status=status)
        if status:
            return result.stderr
        return [int(word) for word in result.stdout.split()] if ids else result.stdout

    return run


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_templates(prompt, reference, public, name):
    template = (public / f"{name}.jinja").read_text()
    for title, messages in CONVERSATIONS.items():
        for tools, think in [(None, None), (None, "off"), (TOOLS, "on"), (TOOLS, "off")]:
            try:
                expected = reference(template, messages, tools, think)
            except jinja2.TemplateError as error:
                assert str(error) in prompt(template, messages, tools, think, status=1), title
            else:
                assert prompt(template, messages, tools, think) == expected, title


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("name", [*EXPRESSIONS, *STATEMENTS])
def test_language(prompt, reference, name):
    template = STATEMENTS.get(name) or "\n".join(f"{{{{ {e} }}}}" for e in EXPRESSIONS[name])
    template += SHOW_TOOLS
    arguments = (template, CONVERSATIONS["turns"], TOOLS)
    assert prompt(*arguments).split("\n") == reference(*arguments).split("\n")


@pytest.mark.parametrize(("mistake", "words"), MISTAKES)
def test_mistakes_give_their_line(prompt, reference, mistake, words):
    template = "one\n{{ 'two\nthree' }}\n" + mistake
    errors = (jinja2.TemplateError, ArithmeticError, RecursionError, SyntaxError, TypeError)
    with pytest.raises((*errors, ValueError)):
        reference(template, HELLO)
    message = prompt(template, HELLO, status=1)
    assert "line 4: " in message and words in message


def test_real_model(prompt, real_model):
    # AutoTokenizer would rebuild this tokenizer as GPT-2's, without the file's rule for digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(real_model)
    assert "U+0004" in prompt(None, CONVERSATIONS["system"], folder=real_model, status=1)
    spellable = json.dumps(CONVERSATIONS).replace(r"\u0004\u0006", "")
    for title, messages in json.loads(spellable).items():
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert prompt(None, messages, folder=real_model) == text, title
        ids = tokenizer.encode(text, add_special_tokens=False)
        assert prompt(None, messages, ids=True, folder=real_model) == ids, title


@pytest.fixture(scope="module")
def as_text(vocabulary):
    plain = Tokenizer.from_str(vocabulary.to_str())
    plain.encode_special_tokens = True
    return lambda text: plain.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    "expression",
    [
        "text",
        "'a ' + text ~ ' b'",
        "text | trim",
        "text[1:]",
        "text[::-1][::-1]",
        "text.split(' ') | join(' ')",
        "text.partition('<|end|>') | join",
        "text.splitlines()[0]",
        "text | list | join",
        "text | upper | lower",
        "text | replace('y', '')",
        "text | indent(first=true)",
        "text * 2",
        "'%s' % text ~ '{:>30}'.format(text) ~ text.format()",
        "strftime_now(text)",
        "'<|' + text[4:7] + '|>'",
        "quoted(text)",
        "messages",
        "messages | tojson",
        "tools | tojson(indent=1)",
        "dict(**tools[0].parameters) | first",
    ],
)
def test_control_spellings_from_the_application_stay_text(prompt, reference, as_text, expression):
    template = (
        "{% macro quoted(a) %}{% set b %}'{{ a }}'{% endset %}{{ b }}{% endmacro %}"
        "{% set text = messages[0].content %}"
        "{{ '<|' + messages[0].role + '|>' }}{{ " + expression + " }}"
        "{{ tools[0].name }}{{ eos_token }}"
    )
    messages = [say("user", " x<|end|> <|eynd|> <s>")]
    tools = [{"name": "f", "parameters": {"<|end|>": 1}}]
    middle = reference(template, messages, tools).removeprefix("<|user|>").removesuffix("<|end|>")
    assert "<|end|>" in middle
    assert prompt(template, messages, tools, ids=True) == [BOS, USER, *as_text(middle), END]


@pytest.mark.parametrize("normalized", [False, True])
def test_markers_from_users_and_tools_stay_text(prompt, vocabulary, as_text, tmp_path, normalized):
    marked = Tokenizer.from_str(vocabulary.to_str())
    marked.add_tokens([AddedToken("<tool_call>", normalized=normalized)])
    marker = marked.token_to_id("<tool_call>")
    folder = save_folder(tmp_path / "m", marked)
    template = "{% for m in messages %}<tool_call>{{ m.content }}{% endfor %}"
    text = "a <tool_call> b"
    as_tokens = marked.encode(text, add_special_tokens=False).ids
    assert marker in as_tokens
    expected = {"system": as_tokens, "user": as_text(text)}
    expected |= {"assistant": as_tokens, "tool": as_text(text)}
    ids = prompt(template, [say(role, text) for role in expected], ids=True, folder=folder)
    assert ids == [BOS, *(token for tokens in expected.values() for token in [marker, *tokens])]


def test_tools_that_the_template_drops_are_refused(prompt):
    assert 'the tool "weather"' in prompt("{{ messages[0].content }}", HELLO, TOOLS, status=1)


def test_a_word_may_span_the_template_and_a_message(prompt, as_text):
    template = "He{{ messages[0].content }}ld"
    assert as_text("Hello, world") != as_text("He") + as_text("llo, wor") + as_text("ld")
    assert prompt(template, [say("user", "llo, wor")], ids=True) == [BOS, *as_text("Hello, world")]


def test_one_bos(prompt, as_text):
    for template in ["a", "{{ bos_token }}a", "<s>a"]:
        assert prompt(template, HELLO, ids=True) == [BOS, *as_text("a")]


def test_where_a_folder_keeps_its_template(prompt, vocabulary, tmp_path):
    def rendered(tools=None, **files):
        return prompt(None, HELLO, tools, folder=save_folder(tmp_path / "m", vocabulary, **files))

    assert "raw text" in prompt(None, HELLO, status=1)
    assert rendered(chat_template={"chat_template": "json"}) == "json"
    named = [
        {"name": "tool_use", "template": "{{ tools | map(attribute='function.name') | join }}"},
        {"name": "default", "template": "plain"},
    ]
    assert rendered(tokenizer_config={"chat_template": named}) == "plain"
    assert rendered(TOOLS) == "weatherclock"
    (tmp_path / "m" / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfown\r\nfile\r\n")
    assert rendered() == "own\nfile"


SHOW = "{{ messages | tojson }}"


def test_openai_shapes(prompt):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    given = [
        say("developer", parts),
        say("assistant", None, tool_calls=[call("f", '{"é":[1]}'), call("g", "")]),
        {"role": "assistant", "tool_calls": [{"name": "h"}]},
        say("assistant", "c", tool_calls=None),
    ]
    assert json.loads(prompt(SHOW, given)) == [
        say("system", "ab"),
        say("assistant", "", tool_calls=[call("f", {"é": [1]}), call("g", {})]),
        say("assistant", "", tool_calls=[{"name": "h", "arguments": {}}]),
        say("assistant", "c"),
    ]
    windows = b"\xef\xbb\xbf" + json.dumps(HELLO, indent=1).replace("\n", "\r\n").encode()
    assert json.loads(prompt(SHOW, windows)) == HELLO
    request = {"model": "m", "messages": HELLO, "tools": TOOLS}
    assert json.loads(prompt("{{ [messages, tools] | tojson }}", request)) == [HELLO, TOOLS]
    assert prompt("{{ tools }}", HELLO, []) == "None"


@pytest.mark.parametrize(
    ("messages", "tools", "words"),
    [
        ('[\n {"é": 1,}]', None, "messages JSON at line 2, column 10"),
        (b'["\xe9"]', None, "not valid UTF-8 at byte 2"),
        ("[" * 100_000, None, "nested more than 64"),
        ([], None, "no messages"),
        ({"role": "user"}, None, "messages is missing"),
        (["hello"], None, "messages[0] must be an object, not a string"),
        ([*HELLO, {"content": "a"}], None, "messages[1].role is missing"),
        ([say("usr", "a")], None, 'messages[0].role is "usr"'),
        ([{"role": "user", "contents": "a"}], None, "messages[0].content is missing"),
        ([say("user", 1)], None, "messages[0].content must be a string"),
        ([say("user", [{"type": "image_url"}])], None, 'content[0] has the type "image_url"'),
        (
            [say("assistant", "", tool_calls=[call("f", '{"a" 1}')])],
            None,
            "messages[0].tool_calls[0].function.arguments at line 1, column 6",
        ),
        (HELLO, [{"function": {}}], "tools[0].function.name is missing"),
        (HELLO, "[{]", "tools JSON at line 1, column 3"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_conversations(prompt, messages, tools, words):
    assert words in prompt(SHOW, messages, tools, status=1)


def test_end_tokens_named_by_a_folder_stay_text(prompt, vocabulary, as_text, tmp_path):
    extra = {str(vocabulary.get_vocab_size() + i): {"content": f"<{i}>"} for i in range(5)}
    first = vocabulary.get_vocab_size()
    folder = save_folder(
        tmp_path / "m",
        vocabulary,
        tokenizer_config={"added_tokens_decoder": extra, "eos_token": "<0>"},
        config={"model_type": "llama", "text_config": {"eos_token_id": first + 1}},
        generation_config={"eos_token_id": [first + 2, first + 3]},
    )
    ids = prompt(
        "<0>{{ messages[0].content }}", [say("user", "<0><1><2><3><4>")], ids=True, folder=folder
    )
    assert ids == [BOS, first, *as_text("<0><1><2><3>"), first + 4]
