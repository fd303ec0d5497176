"""Small tokenizers trained with Hugging Face's library, and the texts that try them."""

import json
import random
import struct

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

AWKWARD = [
    "Hello, world! It's 3.14159 o'clock; THEY'RE here, we'VE 1234567 and I'ſ.",
    "  two before, three   inside and two after  ",
    "line\nline\n\n\nline\r\nline\r\n\r\n \t \n  indented\rreturn",
    "naïve café, nai\u0308ve cafe\u0301, a\u0323\u0307 a\u0307\u0323 Å \u212b ﬁ ² ½ Ⅷ ｆｕｌｌ",
    "中文和日本語のテキスト 한국어 \u1112\u1161\u11ab हिन्दी ภาษาไทย العربية ١٢٣",
    "🙂 👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f",
    "a\u00a0b \u2003c\u180e \u180ed\u200b e\u0085f\u2028g\u3000\u3000h \x1c\x1f\x0b\x0c i",
    "nul\x00 bell\x07 \x04\x06 del\x7f \ufeff \ufffd \U0010ffff",
    "def f(x):\n    return {'a': [x**2, -1e-9]}  # ====\n",
    "▁ mark▁inside <0x41> <s> </s> <unk> <|im_end|> <|endoftext|>",
    "<think> a</think>b <thinker>  <pad>  c<padding> é! e\u0301!",
    "camelCase HTTPServer's ǅx McDONALD'S ʰA 漢字、々〇。かなA中b ー⺀·𠮷",
]


def mixed_text(seed, words=1500):
    """The awkward texts, then pieces of them in a random order."""
    rng = random.Random(seed)
    pieces = []
    for _ in range(words):
        text = rng.choice(AWKWARD)
        start = rng.randrange(len(text))
        pieces.append(text[start : start + rng.randint(1, 9)] * rng.choice([1, 1, 1, 2, 5]))
    return "".join(AWKWARD + pieces)


def train(normalizer=None, pre_tokenizer=None, *, byte_level=True, specials=(), **model):
    """Learns its merges from whole lines, so that a piece cut in the wrong place shows."""
    tokenizer = Tokenizer(models.BPE(**model))
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    text = mixed_text(0) if byte_level else mixed_text(0).replace(" ", "▁").replace("🙂", "")
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=list(specials),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if byte_level else [],
        show_progress=False,
    )
    tokenizer.train_from_iterator([text[i : i + 40] for i in range(0, len(text), 40)], trainer)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer


def save_folder(folder, tokenizer, **files):
    """`tokenizer` is a Tokenizer or its JSON. Each of `files` is written as NAME.json."""
    folder.mkdir(exist_ok=True)
    description = tokenizer if isinstance(tokenizer, dict) else json.loads(tokenizer.to_str())
    for name, content in {"tokenizer": description, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def save_gguf(path, architecture="llama", **fields):
    """A GGUF without tensors, where each of `fields` is stored as tokenizer.ggml.NAME."""

    def pack(value):
        if isinstance(value, str):
            return 8, struct.pack("<Q", len(value.encode())) + value.encode()
        if isinstance(value, list):
            items = [pack(item) for item in value]
            return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)
        kind, layout = {bool: (7, "<?"), int: (5, "<i"), float: (6, "<f")}[type(value)]
        return kind, struct.pack(layout, value)

    entries = {f"tokenizer.ggml.{name}": value for name, value in fields.items()}
    entries["general.architecture"] = architecture
    data = b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries))
    for key, value in entries.items():
        kind, body = pack(value)
        data += pack(key)[1] + struct.pack("<I", kind) + body
    path.write_bytes(data + bytes(-len(data) % 32))
    return path
