// ask MODEL QUESTION prints the likeliest answer.
package main

import (
	"context"
	"fmt"
	"os"

	"sparkinfer.invalid/sparkinfer"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	model := must(sparkinfer.Load(context.Background(), os.Args[1], nil))
	defer model.Close()
	chat := must(model.NewChat())
	defer chat.Close()
	request := sparkinfer.Request{
		Messages:  []sparkinfer.Message{{Role: "user", Content: os.Args[2]}},
		Sampling:  &sparkinfer.Sampling{},
		MaxTokens: 16,
	}
	for event, err := range chat.Send(context.Background(), request) {
		if text, ok := must(event, err).(sparkinfer.Text); ok {
			fmt.Print(text.Text)
		}
	}
}
