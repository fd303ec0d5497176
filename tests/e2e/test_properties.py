"""Properties that hold for inputs drawn at random, from fixed seeds."""

import json
import random

import numpy as np
import pytest
import sparkinfer as binding
from backend_checks import logit_bits, row_errors, sized
from jinja2.sandbox import ImmutableSandboxedEnvironment
from parts import part
from tokenizers import pre_tokenizers
from vocabularies import save_folder, train

# Controls, ASCII, Latin, marks, Arabic, spaces, CJK and emoji.
BLOCKS = [(0, 32), (32, 127), (160, 591), (768, 879), (1536, 1791), (8192, 8303), (19968, 20100)]
BLOCKS += [(0x1F600, 0x1F64F)]


def random_text(rng):
    blocks = rng.choices(BLOCKS, k=2) + [(32, 33)]
    return "".join(chr(rng.randrange(*rng.choice(blocks))) for _ in range(rng.randrange(60)))


def test_text_survives_tokenizing(tmp_path):
    rng, reference = random.Random(1), train(None, pre_tokenizers.ByteLevel(add_prefix_space=False))
    with binding.Model(save_folder(tmp_path, reference), vocabulary_only=True) as model:
        for _ in range(2000):
            text = random_text(rng)
            tokens = model.tokenize(text)
            assert tokens == reference.encode(text).ids, repr(text)
            assert model.detokenize(tokens) == text


def test_streamed_text_is_the_whole_text(tiny_model):
    controls = dict.fromkeys([509, 510, 511], -np.inf)
    with binding.Model(tiny_model, backend="cpu", threads=1) as model:
        for seed in range(40):
            sampling = {"seed": seed, "temperature": 5, "top_k": 0, "logit_bias": controls}
            with model.chat() as chat, model.context() as context:
                events = chat.send(binding.Raw([seed]), max_tokens=50, **sampling)
                pieces = [event.text for event in events if isinstance(event, binding.Text)]
                assert "".join(pieces) == model.detokenize(context.generate([seed], 50, **sampling))


# N is a number, S a string, L a list of numbers, B a truth value and T a statement.
GRAMMAR = {
    "N": ["0", "3", "-7", "n"]
    + ["(N + N)", "(N - N)", "(N * 2)", "(N // 3)", "(N % 5)", "(S | length)", "(L | sum)"]
    + ["(N if B else N)", "(N | abs)", "S.count(S)", "S.find(S)", "(L + [1]) [-1]", "(S | int)"],
    "S": ["''", "'a'", "' Ab,é '", "'12'", "messages[0].content"]
    + ["(S ~ N)", "(S + S)", "(S | trim)", "(S | upper)", "S[N:N]", "S[::-1]", "S.replace(S, S)"]
    + ["(L | join(S))", "(L | tojson)", "S.split(',')[0]", "S.rstrip(S)", "(S or S)", "(S * 2)"]
    + ["('%s|%d' % (S, N))", "((N / 4) | string)", "{'k': S}.get(S, S)"],
    "L": ["[]", "[2, 1, 2]"]
    + ["[N, N]", "(L + L)", "L[N:]", "(L | sort)", "(range(N % 4) | list)", "(L | unique | list)"]
    + ["(L | select('odd') | list)", "(L | map('abs') | list)", "(L | reverse | list)"],
    "B": ["true", "false"]
    + ["(N < N)", "(S == S)", "(S in S)", "(N in L)", "(not B)", "(B and B)", "(B or B)"]
    + ["S.startswith(S)", "(L <= L)", "(N is even)"],
    "T": ["x", " \n ", "{{ n }}"]
    + [
        "{{ S }}",
        "{{- L }}",
        "{{ B -}}",
        "T T",
        "{% if B %}T{% elif B %}T{%- else %}\nT{% endif %}",
    ]
    + ["{% for n in L %}T{{ loop.revindex }}{% else %}T{% endfor -%}", "{% set n = N %}T"]
    + ["{% set s %}T{% endset %}{{ s | length }}", "{% for n in L if B %}T{% break %}{% endfor %}"],
}


def expand(rng, symbol, depth):
    rules = [rule for rule in GRAMMAR[symbol] if depth > 0 or not set(rule) & GRAMMAR.keys()]
    return "".join(expand(rng, c, depth - 1) if c in GRAMMAR else c for c in rng.choice(rules))


def test_templates_render_as_in_jinja2(tiny_model):
    rng, messages = random.Random(1), [{"role": "user", "content": "a, B\n"}]
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = json.dumps
    with binding.Model(tiny_model, vocabulary_only=True) as model:
        for _ in range(1500):
            template = (
                "{% set n = 2 %}<"
                + expand(rng, "T", 2)
                + "{{ "
                + expand(rng, rng.choice("NSLB"), 4)
                + " }}>"
            )
            expected = jinja.from_string(template).render(messages=messages)
            assert model.prompt_text(messages, chat_template=template) == expected, template


@pytest.mark.parametrize("seed", range(16))
@part("slow")
def test_a_model_of_any_shape_agrees_with_the_scalar_ops(sparkinfer, synth, tmp_path, seed):
    rng = random.Random(seed)
    preset = ["llama", "qwen3", "qwen3moe", "qwen35"][seed % 4]
    type, block = rng.choice(
        [("F16", 32), ("Q8_0", 32), ("Q4_1", 32), ("MXFP4", 32), ("Q5_K", 256)]
    )
    kv_heads, experts = rng.randint(1, 3), rng.randint(2, 5)
    sizes = {name: block * rng.randint(1, 768 // block) for name in ["embd", "ff", "expert_ff"]}
    sizes |= {"kv_heads": kv_heads, "heads": kv_heads * rng.randint(1, 5), "layers": 1}
    sizes |= {"head_dim": max(block, 32 * rng.randint(2, 4))}
    if preset == "qwen3moe":
        sizes |= {"experts": experts, "top_k": experts}  # so that rounding cannot change the choice
    if preset == "qwen35":
        sizes |= {
            "k_heads": 1,
            "v_heads": rng.randint(1, 3),
            "state": max(block, rng.choice([32, 96, 128])),
        }
    model = synth(f"tiny-{preset}", "--type", type, *sized(**sizes))

    def logits(batch, *flags):
        return logit_bits(sparkinfer, model, tmp_path, 40, batch, *flags).view(np.float32)

    expected = logits(1, "--backend", "cpu", "--kernels", "portable")
    for batch in [rng.randint(1, 16), rng.randint(17, 40)]:
        # Sums in another order make a few activations round the other way.
        assert np.median(row_errors(logits(batch, "--backend", "cpu"), expected)) < 0.01
