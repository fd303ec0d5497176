"""Python's side of compare.py: stream.py [--async] MODEL"""

import asyncio
import sys
import time
import zlib

import sparkinfer


class Tally:
    def __init__(self, pause_ms: int) -> None:
        self.pause_ms = pause_ms
        self.events = 0
        self.checksum = 1
        self.start = time.perf_counter()

    def add(self, event: sparkinfer.Event) -> None:
        if isinstance(event, sparkinfer.Text):
            self.checksum = zlib.adler32(event.text.encode(), self.checksum)
            self.events += 1
            if self.events == 1 and self.pause_ms:
                time.sleep(self.pause_ms / 1000)
                self.start = time.perf_counter()


async def main() -> None:
    chat = sparkinfer.Model(sys.argv[-1]).chat()
    prompt = sparkinfer.Raw("Once upon a time")
    for line in sys.stdin:
        tokens, pause_ms = map(int, line.split())
        tally = Tally(pause_ms)
        reply = chat.send(prompt, temperature=0, max_tokens=tokens, ignore_end=True, reuse=False)
        if "--async" in sys.argv:
            async for event in reply:
                tally.add(event)
        else:
            for event in reply:
                tally.add(event)
        print(time.perf_counter() - tally.start, tally.events, tally.checksum, flush=True)


if __name__ == "__main__":
    asyncio.run(main())
