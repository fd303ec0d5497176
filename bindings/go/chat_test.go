package sparkinfer_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	si "sparkinfer.invalid/sparkinfer"
)

func TestAReplyIsThePrograms(t *testing.T) {
	seed := uint64(1<<63 + 1)
	result := ask(t, newChat(t), si.Request{Messages: hello, MaxTokens: 60, Sampling: &si.Sampling{
		Temperature: 1.3, TopK: 30, TopP: 0.8, MinP: 0.02, RepetitionPenalty: 1.2, PresencePenalty: 0.3,
		FrequencyPenalty: 0.1, PenaltyWindow: 9, Seed: &seed,
	}})
	events := json.NewDecoder(strings.NewReader(program("run", strings.Fields(`--json --prompt=Hello --max-tokens=60
		--temperature=1.3 --top-k=30 --top-p=0.8 --min-p=0.02 --repetition-penalty=1.2 --presence-penalty=0.3
		--frequency-penalty=0.1 --penalty-window=9 --seed=9223372036854775809`)...)))
	var text string
	var event map[string]any
	for events.More() {
		event = nil
		equal(t, events.Decode(&event), nil)
		if event["type"] == "text" {
			text += event["text"].(string)
		}
	}
	equal(t, result.Text, text)
	equal(t, float64(result.End.GeneratedTokens), event["generated_tokens"])
	equal(t, float64(result.End.PromptTokens), event["prompt_tokens"])
}

func TestNULsInTextAndStops(t *testing.T) {
	chat := newChat(t)
	request := si.Request{Messages: hello, MaxTokens: 3, Sampling: &si.Sampling{LogitBias: map[int32]float32{0: 1000}}}
	equal(t, ask(t, chat, request).Text, "\x00\x00\x00")
	request.Stops = []string{"\x00x", "\x00\x00"}
	end := ask(t, chat, request).End
	equal(t, []any{end.Reason, end.GeneratedTokens}, []any{si.EndStopString, 2})
}

func TestLogprobsFollowTheLogits(t *testing.T) {
	tokens := []int32{1, 2, 3}
	sequence := must(tiny.NewContext())
	defer sequence.Close()
	logits := must(sequence.Eval(t.Context(), tokens, 1))[0]
	var sum float64
	for _, logit := range logits {
		sum += math.Exp(float64(logit))
	}
	event := ask(t, newChat(t), si.Request{RawTokens: tokens, MaxTokens: 1, TopLogprobs: 3, Sampling: &si.Sampling{}}).Logprobs[0]
	equal(t, len(event.Top), 3)
	equal(t, event.Top[0], si.Logprob{Token: int32(slices.Index(logits, slices.Max(logits))), Logprob: event.Logprob})
	equal(t, event.Token, event.Top[0].Token)
	for _, top := range event.Top {
		equal(t, math.Abs(float64(top.Logprob-logits[top.Token])+math.Log(sum)) < 1e-5, true)
	}
}

func TestSchemasAndTools(t *testing.T) {
	chat := newChat(t)
	schema := json.RawMessage(`{"type": "object", "properties": {"zip": {"const": "00501"}}, "required": ["zip"], "additionalProperties": false}`)
	zip := func(text []byte) (object map[string]string) {
		equal(t, json.Unmarshal(text, &object), nil)
		return object
	}
	want := map[string]string{"zip": "00501"}
	equal(t, zip([]byte(ask(t, chat, si.Request{Messages: hello, Schema: schema, MaxTokens: 400}).Text)), want)
	equal(t, ask(t, chat, si.Request{Messages: hello, Schema: schema, MaxTokens: 2}).End.CutShort, true)

	result := ask(t, chat, si.Request{
		ChatTemplate: string(must(os.ReadFile(toolsTemplate))),
		Messages:     hello, MaxTokens: 400, ToolChoice: si.ToolChoiceRequired, ToolName: "b",
		Tools: []si.Tool{{Name: "a", Parameters: schema}, {Name: "b", Parameters: schema}},
	})
	call := result.ToolCalls[0]
	equal(t, []any{call.Name, zip(call.Arguments), result.End.Reason}, []any{"b", want, si.EndToolCalls})
	equal(t, must(chat.Messages())[1].ToolCalls, result.ToolCalls)
}

func TestReasoningIsApartFromTheAnswer(t *testing.T) {
	result := ask(t, newChat(t), si.Request{
		Messages: hello, ThinkBudget: 3, MaxTokens: 30, Sampling: &si.Sampling{LogitBias: map[int32]float32{'z': 1000}},
		ChatTemplate: "{{ messages[0].content }}{% if add_generation_prompt %}<think>\n{% endif %}",
	})
	equal(t, []string{result.Reasoning, result.Text[:1]}, []string{"zzz", "z"})
}

func TestMessagesTakeEveryOpenAIShape(t *testing.T) {
	var messages, again []si.Message
	equal(t, json.Unmarshal([]byte(`[
		{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
		{"role": "assistant", "content": null, "tool_calls": [
			{"id": "1", "function": {"name": "f", "arguments": "{\"x\": 1}"}}, {"name": "g", "arguments": {"y": 2}}]}
	]`), &messages), nil)
	equal(t, messages, []si.Message{{Role: "user", Content: "ab"}, {Role: "assistant", ToolCalls: []si.ToolCall{
		{ID: "1", Name: "f", Arguments: json.RawMessage(`{"x": 1}`)}, {Name: "g", Arguments: json.RawMessage(`{"y": 2}`)},
	}}})
	equal(t, json.Unmarshal(must(json.Marshal(messages)), &again), nil)
	equal(t, again, messages)
	equal(t, json.Unmarshal([]byte(`[{"content": [{"type": "image_url"}]}]`), &again) != nil, true)
}

func TestForkSaveAndLoad(t *testing.T) {
	chat, reopened, path := newChat(t), newChat(t), filepath.Join(t.TempDir(), "é.chat")
	request := sampled(1, 20)
	text := ask(t, chat, request).Text
	equal(t, chat.Save(path), nil)
	equal(t, reopened.Load(path), nil)
	failsWith(t, reopened.Load("go.mod"), si.ErrBadChatFile, "go.mod")
	fork := must(chat.Fork())
	defer fork.Close()

	request.Messages = must(si.ReadMessages(path))
	equal(t, request.Messages, []si.Message{hello[0], {Role: "assistant", Content: text}})
	request.Messages = append(request.Messages, hello...)
	want := untimed(ask(t, chat, request))
	equal(t, want.End.ReusedTokens > 0, true)
	equal(t, untimed(ask(t, fork, request)), want)
	equal(t, untimed(ask(t, reopened, request)), want)
}

func TestEachWayToHalt(t *testing.T) {
	chat := newChat(t)
	cause := errors.New("the user left")
	for _, way := range []string{"break", "context", "method"} {
		for _, keep := range []bool{false, true} {
			ctx, cancel := context.WithCancelCause(t.Context())
			request := sampled(1, 0)
			request.KeepPartial = keep
			want := slices.Clone(hello)
			var last si.Event
			var err error
			for last, err = range chat.Send(ctx, request) {
				text, ok := last.(si.Text)
				if !ok {
					continue
				}
				failsWith(t, errOf(chat.Messages()), si.ErrBusy, "in progress")
				failsWith(t, errOf(si.Collect(chat.Send(ctx, request))), si.ErrBusy, "in progress")
				if keep {
					want = append(want, si.Message{Role: "assistant", Content: text.Text})
				}
				if way == "break" {
					break
				} else if way == "context" {
					cancel(cause)
				} else if keep {
					chat.Stop()
				} else {
					chat.Cancel()
				}
			}
			cancel(nil)
			equal(t, must(chat.Messages()), want)
			if way == "method" {
				equal(t, last.(si.End).Reason, si.EndCancelled)
			} else if way == "context" {
				for _, kind := range []error{cause, context.Canceled, si.ErrCancelled} {
					failsWith(t, err, kind, "")
				}
			}
		}
	}
}

func TestBadRequests(t *testing.T) {
	chat := newChat(t)
	for words, request := range map[string]si.Request{
		"exactly one":  {},
		"both":         {Messages: hello, MessagesJSON: json.RawMessage("[]")},
		"line 1":       {MessagesJSON: json.RawMessage("[,")},
		"not UTF-8":    {Messages: []si.Message{{Role: "user", Content: "\xff"}}},
		"MaxTokens":    {Messages: hello, MaxTokens: -1},
		"temperature":  {Messages: hello, Sampling: &si.Sampling{Temperature: -1}},
		"Tools: json:": {Messages: hello, Tools: []si.Tool{{Name: "f", Parameters: json.RawMessage("{")}}},
	} {
		failsWith(t, errOf(si.Collect(chat.Send(t.Context(), request))), si.ErrInvalidArgument, words)
	}
	equal(t, ask(t, chat, sampled(1, 2)).End.Reason, si.EndTokenLimit)
}

func TestChatsTogetherGiveWhatEachGivesAlone(t *testing.T) {
	var together [4]si.Result
	var group sync.WaitGroup
	for seed := range together {
		group.Add(1)
		go func() {
			defer group.Done()
			together[seed] = must(si.Collect(newChat(t).Send(t.Context(), sampled(uint64(seed), 300))))
		}()
	}
	group.Wait()
	for seed, result := range together {
		equal(t, untimed(result), untimed(ask(t, newChat(t), sampled(uint64(seed), 300))))
	}
}

func TestTheToolSampleCallsItsToolAndAnswers(t *testing.T) {
	t.Setenv("PYTHONPATH", root+"/bindings/python")
	model := output(python, "-c", "import sparkinfer; print(end=str(sparkinfer.fetch_model('hf:HuggingFaceTB/SmolLM2-135M-Instruct')))")
	folder := t.TempDir()
	for _, file := range must(os.ReadDir(model)) {
		equal(t, os.Symlink(filepath.Join(model, file.Name()), filepath.Join(folder, file.Name())), nil)
	}
	equal(t, os.Symlink(must(filepath.Abs(toolsTemplate)), filepath.Join(folder, "chat_template.jinja")), nil)
	text := output("go", "run", "./samples/tools", folder, "What is 12 times 34?")
	call := regexp.MustCompile(`(?s)^multiply\((\{.*?\})\) = (-?\d+)\n\s*\S`).FindStringSubmatch(text)
	if call == nil {
		t.Fatal(text)
	}
	var factors struct{ A, B int }
	equal(t, json.Unmarshal([]byte(call[1]), &factors), nil)
	equal(t, call[2], strconv.Itoa(factors.A*factors.B))
}
