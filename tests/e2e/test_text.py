"""Token ids, against published vectors and Hugging Face's libraries."""

import json

import pytest
from parts import part
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre
from tokenizers.processors import TemplateProcessing
from vocabularies import AWKWARD, mixed_text, save_folder, save_gguf, train

GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Moonshot's rule, with the class intersections that the library has to spell another way.
CAPITAL, SMALL = (
    rf"[{kinds}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for kinds in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
)
KIMI_WORDS = [
    rf"[^\r\n\p{{L}}\p{{N}}]?{word}(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    for word in (f"{CAPITAL}*{SMALL}+", f"{CAPITAL}+{SMALL}*")
]
KIMI = "|".join([r"\p{Han}+", *KIMI_WORDS, r"\p{N}{1,3}", QWEN2.split(r"|\p{N}|")[1]])
UPPER, LOWER = (rf"[{kinds}\p{{Lm}}\p{{Lo}}\p{{M}}]" for kinds in (r"\p{Lu}\p{Lt}", r"\p{Ll}"))
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
GPT4O = TEKKEN.replace(f"{LOWER}+", f"{LOWER}+{ENDING}").replace(f"{LOWER}*", f"{LOWER}*{ENDING}")
GPT4O = GPT4O.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
FAMILIES = {
    "kimi-k2": [KIMI],
    "gpt-2": [GPT2],
    "smollm": [r"\p{N}", GPT2],
    "qwen2": [QWEN2],
    "qwen35": [QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")],
    "llama-bpe": [QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")],
    "laguna": [r"[^\n]+|\n+", QWEN2],
    "smaug-bpe": [QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")],
    "minicpm5": [r"\p{N}{1,3}", QWEN2.replace(r"|\p{N}|", r"|\p{N}+|")],
    "seed-coder": [QWEN2.replace(r"]+[\r\n]*", r"\r\n]+")],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-\ud7ff]+", r"\p{N}"],
    "tekken": [TEKKEN],
    "gpt-4o": [GPT4O],
}
WHOLE_PIECES = ("llama-bpe", "kimi-k2", "minicpm5", "tekken")
ALIASES = {
    "llama3": "llama-bpe",
    "llama-v3": "llama-bpe",
    "falcon3": "llama-bpe",
    "glm4": "llama-bpe",
    "lfm2": "llama-bpe",
    "deepseek-r1-qwen": "qwen2",
    "pixtral": "tekken",
    "refact": "smollm",
    "olmo": "gpt-2",
}
RUNS = {"letter": "a", "space": " ", "newline": "\n", "digit": "7", "emoji": "🙂"}


def then_bytes(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def splitting(*patterns):
    return then_bytes(*(pre.Split(Regex(pattern), "isolated") for pattern in patterns))


@pytest.fixture
def tokenize(sparkinfer, tmp_path):
    def run(model, text, status=0):
        path = tmp_path / "text.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = sparkinfer("tokenize", model, "--file", path, status=status)
        return result.stderr if status else [int(word) for word in result.stdout.split()]

    return run


def expected_ids(tokenizer, text):
    tokenizer.encode_special_tokens = True  # spellings of control tokens stay text
    return tokenizer.encode(text, add_special_tokens=False).ids


def is_left_out(tokenizer, text):
    if tokenizer.normalizer:
        text = tokenizer.normalizer.normalize_str(text)
    if tokenizer.pre_tokenizer:
        text = "".join(piece for piece, _ in tokenizer.pre_tokenizer.pre_tokenize_str(text))
    return not all(tokenizer.model.tokenize(symbol) for symbol in text)


@pytest.fixture
def compare(tokenize):
    def run(model, reference):
        # The reference leaves out a character that it cannot spell, where we give an error.
        lacking = {c for c in set(mixed_text(1)) if is_left_out(reference, c)}
        for character in lacking:
            assert f"U+{ord(character):04X}" in tokenize(model, character, status=1)
        spellable = mixed_text(1).translate(dict.fromkeys(map(ord, lacking)))
        for text in [spellable, " leading", "x", "<think>x", ""]:
            assert tokenize(model, text) == expected_ids(reference, text), repr(text[:40])

    return run


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "phi-3", "refact"])
def test_published_vectors(tokenize, public, name):
    model = public / f"ggml-vocab-{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = model.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert tokenize(model, text) == [int(word) for word in line.split()], text


def test_phi3s_markers_take_the_white_space_after_them(sparkinfer, public):
    def prompt(template):
        flags = ("--prompt", "a", "--template", "-", "--ids")
        return sparkinfer("prompt", public / "ggml-vocab-phi-3.gguf", *flags, stdin=template).stdout

    assert prompt("<|user|>\nHi<|end|>\n<|assistant|>") == prompt("<|user|>Hi<|end|><|assistant|>")
    assert prompt("<s>\nHi") != prompt("<s>Hi")


def test_real_model(compare, real_model):
    compare(real_model, Tokenizer.from_file(str(real_model / "tokenizer.json")))


def family_gguf(path, name, landmark=None):
    """A `landmark` is an id, its control token, and the keys that replace the family's name."""
    family = ALIASES.get(name, name)
    reference = train(None, splitting(*FAMILIES[family]), ignore_merges=family in WHOLE_PIECES)
    description = json.loads(reference.to_str())
    # Some tokens lose their merge, so that only a whole piece can become them.
    del description["model"]["merges"][40::7]
    reference = Tokenizer.from_str(json.dumps(description))
    reference.add_tokens(["<think>", "</think>", "<thinker>"])
    reference.add_special_tokens(["<|im_end|>"])
    tokens = [reference.id_to_token(i) for i in range(reference.get_vocab_size())]
    merges = [" ".join(pair) for pair in description["model"]["merges"]]
    types = [1] * (len(tokens) - 4) + [4, 4, 4, 3]
    named = {"pre": name}
    if landmark:
        index, spelling, named = landmark
        types += [5] * (index - len(tokens)) + [3]
        tokens += [f"[PAD{i}]" for i in range(len(tokens), index)] + [spelling]
    save_gguf(path, model="gpt2", tokens=tokens, merges=merges, token_type=types, **named)
    return path, reference


@pytest.mark.parametrize("name", [*FAMILIES, *ALIASES])
def test_gguf_families(compare, tmp_path, name):
    compare(*family_gguf(tmp_path / "vocabulary.gguf", name))


@pytest.mark.parametrize(
    "name, landmark",
    [
        ("llama-bpe", (128009, "<|eot_id|>", {})),
        ("llama-bpe", (128009, "<|eot_id|>", {"pre": "default"})),
        ("qwen2", (151645, "<|im_end|>", {"pre": ""})),
        ("qwen35", (248046, "<|im_end|>", {})),
    ],
)
def test_an_unnamed_family_is_recognised(tokenize, tmp_path, name, landmark):
    model, reference = family_gguf(tmp_path / "vocabulary.gguf", name, landmark)
    assert tokenize(model, mixed_text(1)) == expected_ids(reference, mixed_text(1))


SMALL_GGUF = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "merges": ["a b"]}


@pytest.mark.parametrize("architecture, ids", [("llama", [2, 0]), ("smollm3", [3])])
def test_smollm3_takes_a_piece_whole(tokenize, tmp_path, architecture, ids):
    fields = SMALL_GGUF | {"pre": "smaug-bpe", "tokens": ["a", "b", "ab", "aba"]}
    assert tokenize(save_gguf(tmp_path / "vocabulary.gguf", architecture, **fields), "aba") == ids


@pytest.mark.parametrize(
    "fields",
    [
        {"padding_token_id": 3},
        {"unknown_token_id": 99, "bos_token_id": 99, "eot_token_id": 99, "eos_token_ids": [99]},
        {"token_type": [1, 0, 0, 5, 5]},
    ],
)
def test_leftovers_in_a_gguf_vocabulary_change_nothing(tokenize, tmp_path, fields):
    assert tokenize(save_gguf(tmp_path / "model.gguf", **SMALL_GGUF, **fields), "aab") == [0, 2]


def test_a_gguf_can_ask_for_nfc(tokenize, tmp_path):
    fields = SMALL_GGUF | {"tokens": ["K"], "merges": ["K K"], "normalizer.nfc": True}
    fields["tokens"] += ["KK"]
    assert tokenize(save_gguf(tmp_path / "model.gguf", **fields), "\u212aK") == [1]


BYTE_PIPELINES = {
    "nfc": (norm.NFC(), splitting(QWEN2)),
    "nfd": (norm.NFD(), splitting(QWEN2)),
    "nfkc": (norm.NFKC(), splitting(QWEN2)),
    "nfkd and replace": (
        norm.Sequence([norm.NFKD(), norm.Replace(Regex(" {2,}"), "_")]),
        then_bytes(),
    ),
    "prefix space": (None, pre.ByteLevel(add_prefix_space=True)),
    "single digits": (None, then_bytes(pre.Digits(individual_digits=True))),
    "runs of digits": (None, then_bytes(pre.Digits())),
    "literal pattern": (None, then_bytes(pre.Split(".", "isolated"))),
    **{
        f"{behavior}, invert {invert}": (
            None,
            then_bytes(pre.Split(Regex(r"\s|\p{N}"), behavior, invert=invert)),
        )
        for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]
        for invert in [False, True]
    },
}


def add_tokens(tokenizer):
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=False),
            AddedToken("<thinker>", normalized=False),
            AddedToken("<pad>", lstrip=True, rstrip=True, normalized=False),
            AddedToken("é!", normalized=True),
        ]
    )
    tokenizer.add_special_tokens(["<|im_end|>"])


@pytest.mark.parametrize("name", BYTE_PIPELINES)
def test_byte_level_folders(compare, tmp_path, name):
    reference = train(*BYTE_PIPELINES[name])
    add_tokens(reference)
    compare(save_folder(tmp_path / "modèle 1", reference), reference)


MARKING = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])
CHARACTER_PIPELINES = {
    "prepend and replace": (MARKING, None, {"byte_fallback": True, "unk_token": "<unk>"}),
    "first": (None, pre.Metaspace(prepend_scheme="first", split=False), {"byte_fallback": True}),
    "always": (None, pre.Metaspace(prepend_scheme="always"), {"unk_token": "<unk>"}),
    "never": (
        None,
        pre.Metaspace(prepend_scheme="never"),
        {"unk_token": "<unk>", "fuse_unk": True},
    ),
    "no unknown token": (MARKING, None, {}),
}


@pytest.mark.parametrize("name", CHARACTER_PIPELINES)
def test_sentencepiece_folders(compare, tmp_path, name):
    normalizer, pre_tokenizer, options = CHARACTER_PIPELINES[name]
    description = json.loads(train(normalizer, pre_tokenizer, byte_level=False, **options).to_str())
    vocabulary = description["model"]["vocab"]
    for token in ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]:
        vocabulary.setdefault(token, len(vocabulary))
    reference = Tokenizer.from_str(json.dumps(description))
    add_tokens(reference)
    compare(save_folder(tmp_path / "model", reference), reference)


def prompt_ids(sparkinfer, model, *flags):
    return [int(word) for word in sparkinfer("prompt", model, "--ids", *flags).stdout.split()]


def test_normalized_special_tokens_act_as_llama_2_defines_them(sparkinfer, tmp_path):
    """Early folders mark them as normalized by mistake, and later ones do not."""
    reference = train(MARKING, byte_level=False, specials=["<unk>", "<s>", "</s>"])
    reference.add_tokens([AddedToken("<|im_end|>", normalized=False)])
    description = json.loads(reference.to_str())
    for token in description["added_tokens"]:
        token["normalized"] = True
    template = {"chat_template": "<s>line {{ messages[0].content }}</s>two<|im_end|>"}
    folder = save_folder(tmp_path / "model", description, tokenizer_config=template)
    wanted = reference.encode("<s>line here</s>two<|im_end|>").ids
    assert prompt_ids(sparkinfer, folder, "--prompt", "here") == wanted


def test_a_vocabulary_like_gemmas(sparkinfer, compare, tmp_path):
    """Its added tokens include runs of white space and HTML's tags, which users may write."""
    steps = norm.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous")
    turns = ["<start_of_turn>", "<end_of_turn>"]
    reference = train(*steps, byte_level=False, specials=["<unk>", *turns], unk_token="<unk>")
    added = ["\n", "\n\n", "▁▁", "<s>", "</s>", "<table>", "</h1>"]
    reference.add_tokens([AddedToken(token, normalized=False) for token in added])
    template = "<start_of_turn>user\n{{ messages[0].content }}<end_of_turn>\n"
    folder = save_folder(
        tmp_path / "model", reference, tokenizer_config={"chat_template": template}
    )
    text = "<table>  <s>line</s></h1>\n\ntwo"
    wanted = reference.encode(template.replace("{{ messages[0].content }}", text)[:-1]).ids
    assert prompt_ids(sparkinfer, folder, "--prompt", text) == wanted
    compare(folder, reference)


@pytest.mark.parametrize("container", ["folder", "gguf"])
def test_gemma_4(sparkinfer, compare, tmp_path, container):
    """The GGUF is as llama.cpp's converter writes it, with a marker that is merely added."""
    steps = norm.Replace(" ", "▁"), pre.Split(" ", "merged_with_previous")
    specials = ["<unk>", "<bos>", '<|"|>']
    options = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    description = json.loads(train(*steps, byte_level=False, specials=specials, **options).to_str())
    vocabulary = description["model"]["vocab"]
    types = [3, 3, 4] + [1] * (len(vocabulary) - 3) + [6] * 256
    for byte in range(256):
        vocabulary[f"<0x{byte:02X}>"] = len(vocabulary)
    reference = Tokenizer.from_str(json.dumps(description))
    reference.post_processor = TemplateProcessing("<bos> $A", special_tokens=[("<bos>", 1)])
    if container == "folder":
        model = save_folder(tmp_path / "model", reference)
    else:
        model = save_gguf(
            tmp_path / "model.gguf",
            model="gemma4",
            tokens=sorted(vocabulary, key=vocabulary.get),
            token_type=types,
            scores=[-1000.0] * len(types),
            merges=[" ".join(pair) for pair in description["model"]["merges"]],
            bos_token_id=1,
            add_bos_token=False,
        )
    template = tmp_path / "template.jinja"
    template.write_text('<|"|>{{ messages[0].content }}')
    ids = prompt_ids(sparkinfer, model, "--prompt", 'a <|"|>', "--template", template)
    assert ids == [1, 2, *expected_ids(reference, 'a <|"|>')]
    assert expected_ids(reference, "🙂") == [vocabulary[f"<0x{b:02X}>"] for b in "🙂".encode()]
    compare(model, reference)


def test_sentencepiece_ids_have_defaults(sparkinfer, tmp_path):
    tokens = ["<unk>", "<s>", "</s>", "▁", "a"]
    fields = {"tokens": tokens, "scores": [0.0] * 6, "token_type": [2, 3, 3, 1, 1]}
    model = save_gguf(tmp_path / "model.gguf", model="llama", **fields)
    template = tmp_path / "template.jinja"
    template.write_text("{{ messages[0].content }}{{ eos_token }}")
    flags = ["--prompt", "ab", "--template", template]
    assert prompt_ids(sparkinfer, model, *flags) == [1, 3, 4, 0, 2]


@pytest.mark.parametrize(
    "family, character",
    [*(("qwen35", run) for run in RUNS.values()), ("kimi-k2", "A")],
    ids=[*RUNS, "capital"],
)
@part("slow")
def test_a_mebibyte_of_one_character(tokenize, tmp_path, family, character):
    text = character * (2**20 // len(character.encode()))
    model, reference = family_gguf(tmp_path / "vocabulary.gguf", family)
    assert tokenize(model, text) == expected_ids(reference, text)


def test_a_group_repeated_a_million_times(tokenize, tmp_path):
    reference = train(None, then_bytes(pre.Split(Regex(r"(?:\r?\n)+"), "merged_with_next")))
    text = "\n" * 2**20
    assert tokenize(save_folder(tmp_path / "model", reference), text) == expected_ids(
        reference, text
    )


def test_a_long_run_of_unordered_marks(tokenize, tmp_path):
    reference = train(norm.NFC(), splitting(QWEN2))
    text = "a" + "\u0307\u0323" * 100_000
    assert tokenize(save_folder(tmp_path / "model", reference), text) == expected_ids(
        reference, text
    )


def test_invalid_utf8_gives_its_offset(tokenize, tiny_model):
    assert "UTF-8 at byte 3" in tokenize(tiny_model, b"abc\xed\xa0\x80", status=1)


APPENDS_EOS = {
    "type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}],
    "special_tokens": {"</s>": {"ids": [1]}},
}
INTERSECTION = {"type": "Split", "pattern": {"Regex": r"[\p{L}&&\p{Han}]"}, "behavior": "Isolated"}


@pytest.mark.parametrize(
    ("part", "value", "words"),
    [
        ("normalizer", {"type": "Precompiled"}, 'normalizer "Precompiled" is not supported'),
        ("pre_tokenizer", {"type": "Whitespace"}, 'pre-tokenizer "Whitespace" is not supported'),
        ("pre_tokenizer", INTERSECTION, "intersects character classes"),
        ("pre_tokenizer", {**INTERSECTION, "pattern": {"Regex": "("}}, "cannot compile"),
        ("post_processor", APPENDS_EOS, '"</s>" is not supported'),
        ("decoder", {"type": "WordPiece"}, 'decoder "WordPiece" is not supported'),
        ("model", {"type": "Unigram", "vocab": [["a", 0.0]]}, '"Unigram" is not supported'),
        ("model", {"type": "BPE", "dropout": 0.1}, '"dropout" is not supported'),
        ("model", {"type": "BPE", "vocab": {"a": 2**40}}, "id 1099511627776"),
        ("model", {"type": "BPE", "vocab": {"a": -1}}, 'gives "a" no token id'),
        ("model", {"type": "BPE", "vocab": {"a": 0}, "merges": ["a"]}, "merges[0] is not a pair"),
        ("added_tokens", [{"id": "x", "content": "y"}], "not a whole number"),
    ],
)
def test_what_tokenizer_json_cannot_have(tokenize, tmp_path, part, value, words):
    description = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}}, part: value}
    message = tokenize(save_folder(tmp_path / "model", description), "a", status=1)
    assert "tokenizer.json" in message and words in message


def test_damaged_tokenizer_json(tokenize, tmp_path):
    folder = save_folder(tmp_path / "model", {})
    for content, words in [
        ('{\n "model": {', "cut off at line 2"),
        ('{\n "é": ]}', "invalid JSON at line 2, column 7"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ('{"model": ' + "[" * 100_000, "nested"),
    ]:
        (folder / "tokenizer.json").write_text(content)
        assert words in tokenize(folder, "a", status=1)
    (folder / "tokenizer.json").write_text("{}", "utf-16")
    assert "UTF-16" in tokenize(folder, "a", status=1)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"pre": "novel"}, 'unknown pre-tokenizer "novel"'),
        ({"pre": "default"}, "convert the model again"),
        ({"normalizer.lowercase": True}, "normalizer.lowercase is not supported"),
        ({"suppress_tokens": [1]}, "suppress_tokens is not supported"),
        ({"add_bos_token": True, "bos_token_id": 3}, "bos_token_id is 3"),
        ({"model": "bert"}, 'unknown tokenizer "bert"'),
        ({"token_type": [1]}, "1 entries for 3 tokens"),
        ({"token_type": [1, 1, 9]}, "unknown type 9"),
        ({"eos_token_id": 3}, "eos_token_id is 3"),
        ({"merges": ["ab"]}, "not a pair"),
        ({"model": "llama", "scores": [0.0]}, "1 entries for 3 tokens"),
    ],
)
def test_what_a_gguf_vocabulary_cannot_have(tokenize, tmp_path, fields, words):
    assert tokenize(save_gguf(tmp_path / "good.gguf", **SMALL_GGUF), "aab") == [0, 2]
    model = save_gguf(tmp_path / "bad.gguf", **SMALL_GGUF | fields)
    assert words in tokenize(model, AWKWARD[0], status=1)
