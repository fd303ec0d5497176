// Lets a model call a tool, and answer from its result: tools MODEL "What is 1234 times 5678?"
// The model's chat template must know tools, as those of Qwen3 and Llama 3.1 do.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/signal"

	"sparkinfer.invalid/sparkinfer"
)

var multiplyTool = sparkinfer.Tool{
	Name:        "multiply",
	Description: "Multiplies two whole numbers.",
	Parameters: json.RawMessage(`{
		"type": "object",
		"properties": {
			"a": {"type": "integer", "minimum": -1000000, "maximum": 1000000},
			"b": {"type": "integer", "minimum": -1000000, "maximum": 1000000}
		},
		"required": ["a", "b"],
		"additionalProperties": false
	}`),
}

func multiply(arguments json.RawMessage) (string, error) {
	var factors struct{ A, B int64 }
	err := json.Unmarshal(arguments, &factors)
	return fmt.Sprint(factors.A * factors.B), err
}

func answer(ctx context.Context, path, question string) error {
	model, err := sparkinfer.Load(ctx, path, nil)
	if err != nil {
		return err
	}
	defer model.Close()
	chat, err := model.NewChat()
	if err != nil {
		return err
	}
	defer chat.Close()

	// A small model needs to be made to call; with ToolChoiceAuto, the model decides.
	request := sparkinfer.Request{
		Messages:   []sparkinfer.Message{{Role: "user", Content: question}},
		Tools:      []sparkinfer.Tool{multiplyTool},
		ToolChoice: sparkinfer.ToolChoiceRequired,
		Sampling:   &sparkinfer.Sampling{},
		Think:      sparkinfer.ThinkOff,
		MaxTokens:  256,
	}
	calling, err := sparkinfer.Collect(chat.Send(ctx, request))
	if err != nil {
		return err
	}
	if len(calling.ToolCalls) == 0 {
		return fmt.Errorf("the model made no whole call: %v", calling.End.Reason)
	}

	if request.Messages, err = chat.Messages(); err != nil {
		return err
	}
	for _, call := range calling.ToolCalls {
		result, err := multiply(call.Arguments)
		if err != nil {
			return err
		}
		fmt.Printf("%s(%s) = %s\n", call.Name, call.Arguments, result)
		request.Messages = append(request.Messages, sparkinfer.Message{Role: "tool", ToolCallID: call.ID, Content: result})
	}

	request.ToolChoice = sparkinfer.ToolChoiceNone
	for event, err := range chat.Send(ctx, request) {
		if err != nil {
			return err
		}
		if text, ok := event.(sparkinfer.Text); ok {
			fmt.Print(text.Text)
		}
	}
	fmt.Println()
	return nil
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: tools MODEL QUESTION")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := answer(ctx, os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
