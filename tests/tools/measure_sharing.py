#!/usr/bin/env python3
"""Times the first token of chats behind one system prompt, and gives the memory that they hold."""

import argparse
import statistics
import time

import sparkinfer

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
FILLER = "The quick brown fox jumps over the lazy dog. "


def text_of(model: sparkinfer.Model, opening: str, tokens: int) -> str:
    return model.detokenize(model.tokenize(opening + FILLER * tokens, add_bos=False)[:tokens])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--chats", type=int, default=1000)
    parser.add_argument("--system", type=int, default=4000, help="tokens")
    parser.add_argument("--user", type=int, default=200, help="tokens")
    args = parser.parse_args()
    with sparkinfer.Model(args.model, backend=args.backend) as model:
        # The first request of a process also pays for the device's first launches.
        with model.context() as context:
            context.eval([1] * 200)
            context.eval([1] * 8)
        system = {"role": "system", "content": text_of(model, "", args.system)}
        chats, seconds = [], []
        for number in range(args.chats):
            user = {"role": "user", "content": text_of(model, f"{number}. ", args.user)}
            chats.append(model.chat())
            start = time.perf_counter()
            end = chats[-1].send([system, user], chat_template=TEMPLATE, max_tokens=1).result().end
            seconds.append(time.perf_counter() - start)
        later, sizes = statistics.median(seconds[1:]), model.describe()
        print(f"prompt        {end.counts.prompt_tokens} tokens, {end.counts.reused_tokens} shared")
        print(f"first chat    {1000 * seconds[0]:.1f} ms")
        print(f"later chats   {1000 * later:.1f} ms, {seconds[0] / later:.1f} times sooner")
        print(f"state         {sizes['state_bytes'] >> 20} MiB for {args.chats} chats")
        print(f"checkpoint    {sizes['checkpoint_bytes'] >> 20} MiB")


if __name__ == "__main__":
    main()
