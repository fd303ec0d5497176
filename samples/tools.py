"""Lets a model call a tool, and answer from its result.

python tools.py MODEL "What is 1234 times 5678?"

The model's chat template must know tools, as those of Granite, Qwen3 and Llama 3.1 do.
"""

import argparse
import sys
from typing import Annotated

import sparkinfer
from pydantic import Field

Factor = Annotated[int, Field(ge=-1000000, le=1000000)]


def multiply(a: Factor, b: Factor) -> int:
    """Multiplies two whole numbers."""
    print(f"multiply({a}, {b}) = {a * b}")
    return a * b


def show(event: sparkinfer.Event) -> None:
    if isinstance(event, sparkinfer.Text):
        print(event.text, end="", flush=True)


def answer(chat: sparkinfer.Chat, question: str) -> None:
    # A small model needs to be made to call, and then to stop. By default, the model decides.
    chat.run(
        question,
        tools=[multiply],
        tool_choice="required",
        max_rounds=1,
        on_event=show,
        temperature=0,
        think=False,
        max_tokens=256,
    )
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description="Lets a model call a tool.")
    parser.add_argument("model")
    parser.add_argument("question")
    arguments = parser.parse_args()
    try:
        with sparkinfer.Model(arguments.model) as model, model.chat() as chat:
            answer(chat, arguments.question)
    except sparkinfer.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
