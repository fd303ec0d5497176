// Go's side of bindings/benchmark/compare.py.
package main

import (
	"bufio"
	"context"
	"fmt"
	"hash/adler32"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"sparkinfer.invalid/sparkinfer"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: stream MODEL, with a line of TOKENS PAUSE_MS for each reply")
	}
	ctx := context.Background()
	chat := must(must(sparkinfer.Load(ctx, os.Args[1], nil)).NewChat())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		tokens, pause := must(strconv.Atoi(words[0])), must(strconv.Atoi(words[1]))
		request := sparkinfer.Request{
			RawText: "Once upon a time", Sampling: &sparkinfer.Sampling{},
			MaxTokens: tokens, IgnoreEnd: true, NoReuse: true,
		}
		start, events, checksum := time.Now(), 0, adler32.New()
		for event, err := range chat.Send(ctx, request) {
			if text, ok := must(event, err).(sparkinfer.Text); ok {
				checksum.Write([]byte(text.Text))
				if events++; events == 1 && pause > 0 {
					time.Sleep(time.Duration(pause) * time.Millisecond)
					start = time.Now()
				}
			}
		}
		fmt.Println(time.Since(start).Seconds(), events, checksum.Sum32())
	}
}
