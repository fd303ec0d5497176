package sparkinfer_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	si "sparkinfer.invalid/sparkinfer"
)

func TestVariablesAndAnOpenMessage(t *testing.T) {
	request := si.Request{
		Messages:     append(slices.Clone(hello), si.Message{Role: "assistant", Content: "1. Fig"}),
		ChatTemplate: "{{ effort }}{% for m in messages %} {{ m.content }}.{% endfor %}",
		Variables:    map[string]any{"effort": "low"},
		ContinueLast: true,
		MaxTokens:    5,
	}
	equal(t, must(tiny.PromptText(request)), "low Hello. 1. Fig")
	chat := newChat(t)
	result := ask(t, chat, request)
	equal(t, must(chat.Messages())[1:], []si.Message{{Role: "assistant", Content: "1. Fig" + result.Text}})

	request.Variables["efort"] = 1
	failsWith(t, errOf(tiny.PromptText(request)), si.ErrUnsupported, "efort")
	request.Variables = map[string]any{"effort": "\xff"}
	failsWith(t, errOf(tiny.PromptText(request)), si.ErrInvalidArgument, "UTF-8")
}

func TestCompletion(t *testing.T) {
	completion := &si.Completion{Prefix: "a<|im_end|>"}
	equal(t, must(tiny.PromptTokens(si.Request{Completion: completion})), must(tiny.Tokenize(completion.Prefix, si.TokenizeAddBOS)))
	completion.Suffix = new(string)
	failsWith(t, errOf(tiny.PromptTokens(si.Request{Completion: completion})), si.ErrUnsupported, "fill in the middle")
}

func TestRegexAndChoices(t *testing.T) {
	chat := newChat(t)
	result := ask(t, chat, si.Request{Messages: hello, Regex: `[A-Z]{3}-\d{4}`})
	equal(t, regexp.MustCompile(`^[A-Z]{3}-\d{4}$`).MatchString(result.Text), true)
	equal(t, result.End.PromptTime > 0 && result.End.GenerationTime > 0, true)

	choices := []string{"yes", "nö"}
	equal(t, slices.Contains(choices, ask(t, chat, si.Request{Messages: hello, Choices: choices}).Text), true)
	none := si.Request{Messages: hello, Choices: choices[:0]}
	failsWith(t, errOf(si.Collect(chat.Send(t.Context(), none))), si.ErrInvalidArgument, "empty")
}

func TestWhatAModelTells(t *testing.T) {
	info := must(tiny.Info())
	equal(t, info.Capabilities&si.CapabilityInfill, si.Capability(0))
	equal(t, strings.Contains(info.ChatTemplate, "<|im_start|>"), true)
	equal(t, must(tiny.Sampling()), si.Sampling{Temperature: 0.7, TopK: 40, TopP: 0.95, RepetitionPenalty: 1, PenaltyWindow: 64})
}
