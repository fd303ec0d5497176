"""What a request can ask for. Prompts are held against transformers, and answers against `re`."""

import json
import re
import time

import pytest
import sparkinfer as si
from conftest import ROOT
from tokenizers import Tokenizer, decoders, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast
from vocabularies import save_folder, train

OWN = ROOT / "tests" / "chat" / "templates"
PUBLISHED = [
    "Kimi-K3",
    "Qwen-Qwen3-0.6B",
    "Qwen3.5-4B",
    "Qwen3.8",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "google-gemma-2-2b-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "openai-gpt-oss-120b",
    "poolside-Laguna-XS-2.1",
]
HELLO = [{"role": "user", "content": "Hello"}]
ANY_TOKEN = {"temperature": 50, "top_k": 0, "top_p": 1}
SHOW = "{{ messages | tojson }}"
TOOL = {"type": "function", "function": {"name": "clock", "description": "The time"}}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def load_vocabulary(folder, tokenizer, **config):
    save_folder(folder, tokenizer, config={"model_type": "llama"}, tokenizer_config=config)
    return si.Model(folder, vocabulary_only=True)


def byte_level(*specials):
    cut = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return train(pre_tokenizer=cut, specials=specials)


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """A model that has only a vocabulary, and the same for transformers."""
    tokenizer, ends = byte_level("<s>", "<|end|>"), {"bos_token": "<s>", "eos_token": "<|end|>"}
    with load_vocabulary(tmp_path_factory.mktemp("words"), tokenizer, **ends) as model:
        yield model, PreTrainedTokenizerFast(tokenizer_object=tokenizer, **ends)


@pytest.fixture(scope="module")
def model(tiny_model):
    with si.Model(tiny_model, backend="cpu", threads=1) as model:
        yield model


def assert_continued_as_in_transformers(words, template):
    model, reference = words
    for last in say("assistant", "1. Fig\n2."), say("assistant", "é{", reasoning_content="Hm."):
        for before in HELLO, [*HELLO, say("assistant", "Hi"), say("user", "Fruit?")]:
            options = {"chat_template": template, "tokenize": False}
            expected = reference.apply_chat_template(
                [*before, last], continue_final_message=True, **options
            )
            prompt = model.prompt_text([*before, last], chat_template=template, continue_last=True)
            assert prompt == expected


@pytest.mark.parametrize("path", sorted(OWN.glob("*.jinja")), ids=lambda path: path.stem)
def test_an_open_message_in_our_templates(words, path):
    assert_continued_as_in_transformers(words, path.read_text())


@pytest.mark.parametrize("name", PUBLISHED)
def test_an_open_message_in_published_templates(words, public, name):
    assert_continued_as_in_transformers(words, (public / f"{name}.jinja").read_text())


def test_an_open_message_keeps_its_last_blanks_and_stays_text(words):
    model, _ = words
    template = "{% for m in messages %}{{ m.content | trim }}<|end|>{% endfor %}"
    options = {"chat_template": template, "continue_last": True}
    messages = [*HELLO, say("assistant", "a<|end|> \n")]
    assert model.prompt_text(messages, **options) == "Hello<|end|>a<|end|> \n"
    assert model.prompt_tokens(messages, **options).count(1) == 1


@pytest.mark.parametrize(
    ("messages", "words_of_error"),
    [
        (HELLO, 'has the role "user"'),
        ([say("assistant", "a")], "must follow another"),
        ([*HELLO, say("assistant", "", tool_calls=[TOOL])], "has tool calls"),
        ([*HELLO, say("assistant", "", reasoning_content="a")], "the chat template has none"),
        (si.Raw("a"), "no message to continue"),
    ],
)
def test_a_message_that_cannot_be_continued(model, messages, words_of_error):
    with pytest.raises(si.InvalidArgumentError, match=words_of_error):
        model.prompt_text(messages, continue_last=True)


def test_a_stopped_reply_goes_on_as_if_it_had_not_stopped(real_model):
    with si.Model(real_model, backend="cpu", threads=1, context_length=256) as model:
        chat, options = model.chat(), {"temperature": 0, "repetition_penalty": 1}
        whole = chat.send("Name five fruits.", max_tokens=16, **options).result()
        question = chat.messages[:1]
        first = chat.send(question, max_tokens=7, **options).result()
        rest = chat.send(chat.messages, continue_last=True, max_tokens=9, **options).result()
    assert first.text + rest.text == whole.text
    assert chat.messages == [*question, say("assistant", whole.text)]
    assert rest.end.counts.reused_tokens == rest.end.counts.prompt_tokens - 1


def test_variables(words):
    model, reference = words
    template = "{{ effort ~ documents | tojson }}{% if not enable_thinking %}!{% endif %}<|end|>"
    variables = {"effort": "<|end|>", "documents": [{"é": 1.5}, None], "enable_thinking": False}
    options = {"chat_template": template, "variables": variables}
    documents = {"documents": [{"é": 1.5}]}
    assert model.prompt_text(HELLO, chat_template=template, variables=variables | documents) == (
        reference.apply_chat_template(
            HELLO, chat_template=template, tokenize=False, **variables | documents
        )
    )
    assert model.prompt_tokens(HELLO, **options).count(1) == 1
    with pytest.raises(si.InvalidArgumentError, match="contradicts"):
        model.prompt_text(HELLO, think=True, **options)


@pytest.mark.parametrize("effort", ["low", "medium", "xhigh"])
def test_reasoning_effort_in_a_published_template(words, public, effort):
    (model, reference), template = words, (public / "Qwen3.8.jinja").read_text()
    variables = {"reasoning_effort": effort}
    assert model.prompt_text(HELLO, chat_template=template, variables=variables) == (
        reference.apply_chat_template(
            HELLO, chat_template=template, tokenize=False, add_generation_prompt=True, **variables
        )
    )


@pytest.mark.parametrize(
    ("variables", "error", "words_of_error"),
    [
        ({"role": 1}, si.UnsupportedError, 'no variable "role"'),
        ({"messages": []}, si.InvalidArgumentError, "the library sets it"),
        ({"enable_thinking": "no"}, si.InvalidArgumentError, "true or false"),
        ([1], si.InvalidArgumentError, "must be an object"),
    ],
)
def test_a_variable_that_would_do_nothing(model, variables, error, words_of_error):
    with pytest.raises(error, match=words_of_error):
        model.prompt_text(HELLO, variables=variables, chat_template="{{ messages[0].role }} role")


def test_leading_instructions_are_merged(model):
    given = [
        say("system", "a"),
        say("system", ""),
        say("developer", "b"),
        *HELLO,
        say("system", "c"),
    ]
    seen = json.loads(model.prompt_text(given, chat_template=SHOW))
    assert seen == [say("system", "a\n\nb"), *given[3:]]
    with model.chat() as chat:
        chat.send(given, max_tokens=1).result()
        assert chat.messages[:-1] == given


def test_other_names_of_a_messages_texts(model):
    given = [
        say("assistant", None, refusal="No.", reasoning="a", audio=None, function_call=None),
        say("assistant", [{"type": "refusal", "refusal": "No."}], thinking="a", images=[]),
    ]
    for seen in json.loads(model.prompt_text(given, chat_template=SHOW)):
        assert (seen["content"], seen["reasoning_content"]) == ("No.", "a")


def test_fields_that_change_no_reply_are_accepted(model):
    request = {"messages": HELLO, "model": "m", "user": "u", "stream": True, "seed": None}
    assert model.prompt_text(json.dumps(request).encode()) == model.prompt_text(HELLO)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"temperature": 0}, '"temperature"'),
        ({"response_format": {"type": "json_object"}}, '"response_format"'),
        ({"messages": [say("user", "a", images=["AAAA"])]}, r"messages\[0\].images"),
        ({"messages": [say("assistant", None, function_call={"name": "f"})]}, "function_call"),
        ({"tools": [{"type": "web_search"}]}, r'tools\[0\] has the type "web_search"'),
        ({"tools": [{"name": "f", "input_schema": {}}]}, r"tools\[0\].input_schema"),
    ],
)
def test_a_field_that_would_be_lost_is_refused(model, fields, named):
    with pytest.raises(si.Error, match=named):
        model.prompt_text(json.dumps({"messages": HELLO, **fields}).encode())


@pytest.mark.parametrize(
    "layout",
    [
        "<|fim_prefix|>{prefix}<|fim_suffix|>{suffix}<|fim_middle|>",
        "<fim_prefix>{prefix}<fim_suffix>{suffix}<fim_middle>",
        "<｜fim▁begin｜>{prefix}<｜fim▁hole｜>{suffix}<｜fim▁end｜>",
        "<[fim-suffix]>{suffix}<[fim-prefix]>{prefix}<[fim-middle]>",
        "[SUFFIX]{suffix}[PREFIX]{prefix}",
    ],
)
@pytest.mark.parametrize("are_special", [True, False])
def test_filling_in_the_middle(tmp_path, layout, are_special):
    markers = [marker for marker in re.split(r"{\w+}", layout) if marker]
    tokenizer = byte_level()
    (tokenizer.add_special_tokens if are_special else tokenizer.add_tokens)(markers)
    model = load_vocabulary(tmp_path, tokenizer)
    assert model.info.capabilities == {"infill"}
    for prefix, suffix in ("def f(x):\n    ", "\nprint(f(1))"), ("", "é"), ("a", ""):
        expected = tokenizer.encode(layout.format(prefix=prefix, suffix=suffix)).ids
        assert model.prompt_tokens(si.Completion(prefix, suffix)) == expected
    tokens = model.prompt_tokens(si.Completion(layout, layout))
    assert [tokens.count(tokenizer.token_to_id(marker)) for marker in markers] == [1] * len(markers)


def test_sentencepiece_puts_no_space_before_the_suffix(tmp_path):
    markers = ["<s>", "▁<PRE>", "▁<SUF>", "▁<MID>"]
    mark_spaces = normalizers.Replace(" ", "▁")
    spaced = normalizers.Sequence([normalizers.Prepend("▁"), mark_spaces])
    tokenizer = train(spaced, byte_level=False, specials=markers)
    tokenizer.decoder = decoders.Metaspace()
    unspaced = Tokenizer.from_str(tokenizer.to_str())
    unspaced.normalizer = mark_spaces
    prefix = tokenizer.encode("Hello").ids
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokens = load_vocabulary(tmp_path, tokenizer).prompt_tokens(si.Completion("Hello", "line"))
    assert tokens == [0, 1, *prefix, 2, *unspaced.encode("line").ids, 3]


def test_a_completion_is_plain_text(words, model):
    assert 1 in words[0].prompt_tokens(si.Raw("a<|end|>"))
    assert 1 not in words[0].prompt_tokens(si.Completion("a<|end|>"))
    with pytest.raises(si.UnsupportedError, match="cannot fill in the middle"):
        words[0].prompt_tokens(si.Completion("a", "b"))
    plain, raw = (
        model.chat().send(prompt("Once"), max_tokens=9, seed=1).result().text
        for prompt in (si.Completion, si.Raw)
    )
    assert plain == raw != ""


@pytest.mark.parametrize(
    "regex",
    [
        r"[A-Z]{3}-\d{4}",
        r"yes|no|",
        r"^(\n| é){1,3}$",
        r'"[^\x00-\xff]\\',
        r"(?=.*b)(?!a)[ab]{2,5}",
    ],
)
def test_an_answer_matches_its_regular_expression(model, regex):
    with model.chat() as chat:
        results = [
            chat.send(HELLO, regex=regex, seed=seed, **ANY_TOKEN).result() for seed in range(25)
        ]
    for result in results:
        assert re.fullmatch(regex, result.text, re.ASCII) and not result.end.cut_short
    assert len({result.text for result in results}) > 1


def test_an_answer_is_one_of_the_choices(model):
    choices = ["a.*", "a", " 日本\0", "<|im_end|>"]
    with model.chat() as chat:
        options = {"choices": choices, **ANY_TOKEN}
        answers = {chat.send(HELLO, seed=seed, **options).result().text for seed in range(80)}
    assert answers == set(choices)


@pytest.mark.parametrize(
    ("options", "error", "words_of_error"),
    [
        ({"regex": "a)"}, si.InvalidArgumentError, "regular expression is not valid"),
        ({"regex": r"(a)\1"}, si.UnsupportedError, "cannot be enforced"),
        ({"regex": "a$b"}, si.InvalidArgumentError, "no text matches"),
        ({"regex": ".*a.{30}"}, si.UnsupportedError, "too complex"),
        ({"choices": []}, si.InvalidArgumentError, "choices is empty"),
        ({"choices": "ab"}, TypeError, "not one str"),
        ({"choices": ["a"], "schema": {}}, si.InvalidArgumentError, "only one of"),
    ],
)
def test_a_constraint_that_cannot_hold(model, options, error, words_of_error):
    with pytest.raises(error, match=words_of_error):
        model.chat().send(HELLO, **options)


def test_the_times_of_a_reply_lie_within_its_call(model):
    chat, start = model.chat(), time.monotonic()
    end = chat.send(HELLO, max_tokens=20, ignore_end=True).result().end
    assert 0 < end.prompt_seconds < end.prompt_seconds + end.generation_seconds
    assert end.prompt_seconds + end.generation_seconds < time.monotonic() - start
    assert chat.send(HELLO, max_tokens=1).result().end.generation_seconds == 0


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ((OWN / "function_tags.jinja").read_text(), ["tools", "thinking"]),
        ((OWN / "bare_json.jinja").read_text(), ["tools"]),
        ("<tool_call> arguments, but no tools </think>", ["thinking"]),
        ("<tool_call> arguments {% broken", []),
        ("", []),
    ],
    ids=range(5),
)
def test_what_a_model_tells(tmp_path, template, expected):
    (tmp_path / "generation_config.json").write_text('{"temperature": 0.6, "top_k": 20}')
    model = load_vocabulary(tmp_path, byte_level(), chat_template=template)
    assert (model.info.capabilities, model.info.chat_template) == (set(expected), template)
    assert model.describe()["capabilities"] == expected
    assert model.sampling == model.describe()["sampling"]
    assert (model.sampling["temperature"], model.sampling["top_k"]) == (0.6, 20)
