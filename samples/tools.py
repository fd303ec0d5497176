"""Lets a model call a tool, and answer from its result.

python tools.py MODEL "What is 1234 times 5678?"

The model's chat template must know tools, as those of Qwen3 and Llama 3.1 do.
"""

import argparse
import sys

import sparkinfer

FACTOR = {"type": "integer", "minimum": -1000000, "maximum": 1000000}
MULTIPLY = {
    "type": "function",
    "function": {
        "name": "multiply",
        "description": "Multiplies two whole numbers.",
        "parameters": {
            "type": "object",
            "properties": {"a": FACTOR, "b": FACTOR},
            "required": ["a", "b"],
            "additionalProperties": False,
        },
    },
}
OPTIONS = sparkinfer.RequestOptions(tools=[MULTIPLY], temperature=0, think=False, max_tokens=256)


def multiply(a: int, b: int) -> int:
    return a * b


def answer(chat: sparkinfer.Chat, question: str) -> None:
    # A small model needs to be made to call; with "auto", the model decides.
    calling = chat.send(question, **OPTIONS | {"tool_choice": "required"}).result()
    if not calling.tool_calls:
        sys.exit(f"the model made no whole call: {calling.end.reason.name}")

    messages = chat.messages
    for call in calling.tool_calls:
        result = multiply(**call.arguments)
        print(f"{call.name}({call.arguments_json}) = {result}")
        messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})

    for event in chat.send(messages, **OPTIONS | {"tool_choice": "none"}):
        if isinstance(event, sparkinfer.Text):
            print(event.text, end="", flush=True)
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
