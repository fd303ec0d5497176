"""ask.py MODEL QUESTION prints the likeliest answer."""

import sys

import sparkinfer

path, question = sys.argv[1:]
with sparkinfer.Model(path) as model, model.chat() as chat:
    messages = [{"role": "user", "content": question}]
    print(chat.send(messages, temperature=0, max_tokens=16).result().text)
