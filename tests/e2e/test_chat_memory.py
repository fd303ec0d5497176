"""Chats that share a prefix and a budget, through the Python binding. The weights are random."""

import random

import pytest
import sparkinfer as si
from backend_checks import sized
from conftest import TEMPLATE

SHAPE = sized(layers=4, embd=64, ff=64)
MODELS = {
    "dense": ["tiny-llama", *sized(layers=2, embd=64, ff=64, heads=2, kv_heads=1)],
    "hybrid": ["tiny-qwen35", *SHAPE, *sized(state=16, heads=1, kv_heads=1, k_heads=1, v_heads=2)],
    "windows": ["tiny-laguna", *SHAPE, *sized(expert_ff=32)],
}
OPTIONS = {"chat_template": TEMPLATE.read_text(), "max_tokens": 6, "seed": 1, "ignore_end": True}


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


INSTRUCTIONS = system("Answer briefly, and never guess. " * 8)


@pytest.fixture(params=MODELS)
def load(request, synth):
    path = synth(*MODELS[request.param], "--type", "F32")
    return lambda **options: si.Model(path, **{"backend": "cpu", "threads": 1, **options})


def held(model):
    return model.describe()["state_bytes"]


def ask(chat, messages, **options):
    return chat.send(messages, **{**OPTIONS, **options}).result()


def said(result):
    return result.reasoning + result.text


def bits(chat, messages):
    events = chat.send(messages, **OPTIONS, top_logprobs=5)
    return [(e.token, e.logprob, e.top) for e in events if isinstance(e, si.Logprobs)]


def test_a_second_chat_takes_the_prefix_and_gets_the_same_bits(load):
    messages = [INSTRUCTIONS, user("second")]
    with load() as alone, load() as shared:
        ask(shared.chat(), [INSTRUCTIONS, user("first")])
        assert bits(shared.chat(), messages) == bits(alone.chat(), messages) != []
        counts = ask(shared.chat(), messages).end.counts
        assert counts.reused_tokens > counts.prompt_tokens - 40 > 100


def test_users_messages_are_never_shared(load):
    secret = "My password is a long and secret one. " * 8
    with load() as model:
        for opening in ([], [INSTRUCTIONS]):
            first = model.chat()
            ask(first, [*opening, user(secret)])
            same = ask(model.chat(), [*opening, user(secret)]).end.counts.reused_tokens
            assert same == ask(model.chat(), [*opening, user("other")]).end.counts.reused_tokens


def test_chats_behind_a_prefix_hold_only_their_own_tokens(load):
    with load() as model:
        chats = [model.chat() for _ in range(20)]
        assert held(model) == 0
        ask(chats[0], [user("x")])
        own = held(model)
        ask(chats[0], [INSTRUCTIONS, user("x")])
        first = held(model)
        for chat in chats[1:]:
            ask(chat, [INSTRUCTIONS, user("x")])
        # A chat's own tokens may start within a page of the prefix, which it then copies.
        assert 0 < held(model) - first <= 19 * 1.5 * own


def test_a_fork_copies_nothing(load):
    with load() as model, model.chat() as chat:
        ask(chat, [user("a long message " * 30)])
        before = held(model)
        forks = [chat.fork() for _ in range(5)]
        assert held(model) == before
        following = [*chat.messages, user("more")]
        assert bits(forks[0], following) == bits(chat, following) == bits(forks[1], following)


@pytest.mark.parametrize("messages", [[INSTRUCTIONS], [INSTRUCTIONS, user("question")]])
def test_a_request_can_only_warm_a_chat(load, messages):
    with load() as model, model.chat() as chat:
        end = ask(chat, messages, warm_only=True).end
        assert (end.reason, end.counts.generated_tokens) == (si.EndReason.WARMED, 0)
        assert chat.messages == messages
        full = [INSTRUCTIONS, user("question")]
        assert ask(chat, full).end.counts.reused_tokens >= end.counts.prompt_tokens - 30 > 100


def test_a_background_chat_waits_for_the_others(load):
    with load(context_length=60000) as model, model.chat() as front, model.chat() as behind:
        behind.set_background()
        # Nobody reads this reply, and a reply pauses once many events wait. So it is given work
        # that makes few events: a long prompt.
        model_is_busy = front.send([user("word " * 9000)], **OPTIONS)
        waiting = behind.send([user("x")], **OPTIONS)
        assert waiting.poll(0.05) is None
        behind.set_background(False)
        assert waiting.result().end.counts.generated_tokens == 6
        model_is_busy.cancel()


def test_a_reply_that_finds_no_memory_ends_and_the_others_go_on(load):
    with load(context_length=512) as model:
        budget = model.describe()["device_bytes"]
    with load(context_length=512, memory_budget=budget) as model:
        chats, messages = [model.chat() for _ in range(3)], [user("ab " * 100)]
        replies = [chat.send(messages, **{**OPTIONS, "max_tokens": 100}) for chat in chats]
        ends = []
        for reply in replies:
            try:
                ends.append(reply.result().end.counts.generated_tokens)
            except si.OutOfMemoryError as error:
                assert "the budget leaves" in str(error)
        assert ends == [100]


@pytest.fixture
def load_tightly(synth):
    """Loads a model with no more memory than its plan, and perhaps a little to spare."""

    def run(*preset, spare=0, **options):
        path, options = synth(*preset), {"backend": "cpu", "threads": 1, **options}
        budget = si.plan_memory(path, **options).device_bytes + spare
        return si.Model(path, memory_budget=budget, **options)

    return run


def test_a_context_that_outgrows_its_guarantee_leaves_the_other_its_own(load_tightly):
    with load_tightly(*MODELS["dense"], "--set", "layers=1", chats=2, spare=600_000) as model:
        greedy, modest = model.context(), model.context()
        assert model.info.context_length > 8192
        greedy.eval([1] * model.info.context_length)
        modest.eval([1] * 8192)


def test_a_prefix_gives_way_to_the_planned_chat(load_tightly):
    with load_tightly(*MODELS["dense"], "--set", "vocab=4096", context_length=512) as model:
        for bias in ({}, {5: 1.0}):
            with model.chat() as chat:
                end = ask(chat, [INSTRUCTIONS, user("x")], logit_bias=bias, max_tokens=0).end
                assert end.reason == si.EndReason.CONTEXT_FULL


def test_a_reset_context_holds_nothing(load_tightly):
    with load_tightly(*MODELS["hybrid"], context_length=512) as model:
        first, second = model.context(), model.context()
        first.eval([1] * 512)
        first.reset()
        assert held(model) == 0
        second.eval([1] * 512)


def test_a_checkpoint_that_finds_no_room_is_reported_once(load_tightly, caplog):
    with load_tightly(*MODELS["hybrid"], context_length=512) as model, model.chat() as chat:
        for text in ("one", "two"):
            ask(chat, [user(text)])
    assert caplog.text.count("a checkpoint was not taken") == 1


@pytest.mark.parametrize("spare", range(100_000, 200_000, 15_000))
def test_a_context_keeps_its_tokens_when_its_drafter_finds_no_room(load_tightly, spare):
    preset = [*MODELS["hybrid"], "--set", "mtp=1"]
    with load_tightly(*preset, draft="mtp", context_length=512, spare=spare) as model:
        first, second = model.context(), model.context()
        first.eval([1] * 480)
        with pytest.raises(si.OutOfMemoryError):
            while True:
                held_before = second.length
                second.eval([1] * 32)
        assert second.length >= held_before > 0


def test_a_random_walk_under_a_tight_budget_matches_fresh_chats(load, tmp_path):
    with load(context_length=1024, chats=2) as model:
        budget = model.describe()["device_bytes"] + model.describe()["sequence_bytes"]
    walk = random.Random(20)
    openings = [[], [INSTRUCTIONS], [system("Be kind to every reader. " * 5)]]
    refused = compared = shared = 0
    with load() as fresh, load(context_length=1024, chats=2, memory_budget=budget) as model:
        chats, files = [model.chat()], []

        def next_messages(chat):
            past = chat.messages
            turns = [i for i, message in enumerate(past) if message["role"] == "user"]
            if len(turns) > 3 or not turns:
                past = walk.choice(openings)
            elif walk.random() < 0.3 or past[-1]["role"] == "user":
                past = past[: walk.choice(turns)]
            return [*past, user(str(walk.random()) * walk.randint(1, 3))]

        for step in range(300):
            chat, action = walk.choice(chats), walk.random()
            try:
                if action < 0.55:
                    group = walk.sample(chats, min(len(chats), walk.randint(1, 3)))
                    sent = [(each, next_messages(each)) for each in group]
                    for reply, messages in [(c.send(m, **OPTIONS), m) for c, m in sent]:
                        try:
                            result = reply.result()
                        except si.OutOfMemoryError:
                            refused += 1
                            continue
                        with fresh.chat() as other:
                            assert said(result) == said(ask(other, messages, reuse=False))
                        compared += 1
                        shared += result.end.counts.reused_tokens > 0
                elif action < 0.65:
                    reply = chat.send(next_messages(chat), **OPTIONS)
                    for _ in range(walk.randint(0, 4)):
                        reply.poll(0.01)
                    walk.choice([reply.stop, reply.cancel])()
                    reply.result()
                elif action < 0.8:
                    chats.append(walk.choice([chat.fork, model.chat])())
                elif action < 0.86:
                    chat.save(tmp_path / str(step))
                    files.append(tmp_path / str(step))
                elif action < 0.92 and files:
                    chat.load(walk.choice(files))
                elif len(chats) > 1:
                    chats.remove(chat)
                    chat.close()
            except si.OutOfMemoryError:
                refused += 1
        assert compared > 100 and shared > 10 and refused > 0

        # Contexts that grow until they are refused make the model give up every prefix.
        for chat in chats:
            chat.close()
        contexts = []
        with pytest.raises(si.OutOfMemoryError):
            while True:
                contexts.append(model.context())
                contexts[-1].eval([1] * 1024)
        for context in contexts:
            context.close()
        assert held(model) == 0
