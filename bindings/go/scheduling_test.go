package sparkinfer_test

import (
	"iter"
	"slices"
	"testing"

	si "sparkinfer.invalid/sparkinfer"
)

func TestWarmOnlyProcessesThePromptForTheNextRequest(t *testing.T) {
	chat, request := newChat(t), sampled(1, 20)
	request.WarmOnly = true
	warm := ask(t, chat, request)
	equal(t, []any{warm.Text, warm.End.Reason, warm.End.GeneratedTokens}, []any{"", si.EndWarmed, 0})
	equal(t, must(chat.Messages()), hello)

	request.WarmOnly = false
	got, cold := ask(t, chat, request), ask(t, newChat(t), request)
	equal(t, got.Text, cold.Text)
	equal(t, cold.End.ReusedTokens, 0)
	equal(t, got.End.ReusedTokens > 0, true)
}

func TestABackgroundChatWaitsForAnothersPrompt(t *testing.T) {
	background := newChat(t)
	equal(t, background.SetBackground(true), nil)
	prompt := slices.Repeat([]int32{1, 2, 3}, 1000)
	next, stop := iter.Pull2(newChat(t).Send(t.Context(), si.Request{RawTokens: prompt, WarmOnly: true}))
	defer stop()
	event, err, _ := next()
	equal(t, err, nil)
	got := ask(t, background, sampled(1, 2))

	// A newer progress event replaces an unread one, so this shows how far the prompt has come.
	if _, ended := event.(si.End); !ended {
		event, err, _ = next()
		equal(t, err, nil)
	}
	if progress, ok := event.(si.PromptProgress); ok {
		equal(t, progress.ProcessedTokens, len(prompt))
	}
	equal(t, untimed(got), untimed(ask(t, newChat(t), sampled(1, 2))))
}

func TestSetBackgroundWorksDuringAReplyButNotAfterClose(t *testing.T) {
	chat, background := newChat(t), false
	for _, err := range chat.Send(t.Context(), sampled(1, 20)) {
		equal(t, err, nil)
		background = !background
		equal(t, chat.SetBackground(background), nil)
	}
	chat.Close()
	failsWith(t, chat.SetBackground(true), si.ErrClosed, "")
}
