package sparkinfer_test

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	si "sparkinfer.invalid/sparkinfer"
)

var longPrompt = make([]int32, 60000)

func TestUseAfterClose(t *testing.T) {
	model := must(si.Load(t.Context(), tinyPath, nil))
	chat, sequence := must(model.NewChat()), must(model.NewContext())
	model.Close()
	equal(t, ask(t, chat, sampled(1, 3)).End.GeneratedTokens, 3)
	var last error
	for _, last = range chat.Send(t.Context(), sampled(1, 0)) {
		chat.Close()
	}
	failsWith(t, last, si.ErrClosed, "")
	sequence.Close()

	check := func(model *si.Model, chat *si.Chat, sequence *si.Context) {
		chat.Cancel()
		chat.Stop()
		equal(t, []error{model.Close(), chat.Close(), sequence.Close()}, []error{nil, nil, nil})
		for _, err := range []error{
			errOf(model.NewChat()), errOf(model.NewContext()), errOf(model.Tokenize("a", 0)),
			errOf(si.Collect(chat.Send(t.Context(), sampled(1, 3)))), errOf(chat.Fork()), errOf(chat.Messages()),
			errOf(sequence.Eval(t.Context(), []int32{1}, 1)), sequence.Reset(),
		} {
			failsWith(t, err, si.ErrClosed, "")
		}
	}
	check(model, chat, sequence)
	check(&si.Model{}, &si.Chat{}, &si.Context{})
}

func TestCloseFromAnotherGoroutine(t *testing.T) {
	for attempt := range 20 {
		streaming, waiting, sequence := newChat(t), newChat(t), must(tiny.NewContext())
		failures := make(chan error)
		go func() { failures <- errOf(si.Collect(streaming.Send(t.Context(), sampled(1, 0)))) }()
		go func() { failures <- errOf(si.Collect(waiting.Send(t.Context(), si.Request{RawTokens: longPrompt}))) }()
		go func() { failures <- errOf(sequence.Generate(t.Context(), []int32{1}, 60000, nil)) }()
		time.Sleep(time.Duration(attempt) * 100 * time.Microsecond)
		for _, release := range []func() error{streaming.Close, waiting.Close, sequence.Close} {
			go release()
			go release()
		}
		for range 3 {
			failsWith(t, <-failures, si.ErrClosed, "")
		}
	}
}

func TestADeadlineEndsItsCallAndNotTheNext(t *testing.T) {
	chat, sequence := newChat(t), must(tiny.NewContext())
	defer sequence.Close()
	for attempt := range 20 {
		soon := func() context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(attempt)*50*time.Microsecond)
			t.Cleanup(cancel)
			return ctx
		}
		failsWith(t, errOf(si.Collect(chat.Send(soon(), si.Request{RawTokens: longPrompt}))), context.DeadlineExceeded, "")
		equal(t, ask(t, chat, sampled(1, 3)).End.Reason, si.EndTokenLimit)
		failsWith(t, errOf(sequence.Eval(soon(), longPrompt, 1)), context.DeadlineExceeded, "")
		equal(t, sequence.Reset(), nil)
		equal(t, len(must(sequence.Generate(t.Context(), []int32{1}, 3, nil))), 3)
	}
}

func TestCancellingALoad(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failsWith(t, errOf(si.Load(ctx, tinyPath, &si.Config{Progress: func(_, _ uint64) { cancel() }})), context.Canceled, "")
}

type panickingWriter struct{ calls *int }

func (w panickingWriter) Write([]byte) (int, error) {
	*w.calls++
	panic("log")
}

func TestPanicsStayOutOfTheLibrary(t *testing.T) {
	recovered := func(body func()) (value any) {
		defer func() { value = recover() }()
		body()
		return nil
	}
	equal(t, recovered(func() {
		must(si.Load(t.Context(), tinyPath, &si.Config{Progress: func(_, _ uint64) { panic("progress") }}))
	}), "progress")

	calls := 0
	must(si.Load(t.Context(), tinyPath, &si.Config{Logger: slog.New(slog.NewTextHandler(panickingWriter{&calls}, nil))})).Close()
	equal(t, calls > 0, true)

	chat := newChat(t)
	equal(t, recovered(func() {
		for range chat.Send(t.Context(), sampled(1, 0)) {
			panic("loop")
		}
	}), "loop")
	equal(t, ask(t, chat, sampled(1, 3)).End.Reason, si.EndTokenLimit)
}

func TestDroppedHandlesAreFreedButNotWhileInUse(t *testing.T) {
	path := writeFile(t, string(must(os.ReadFile(tinyPath))))
	mapped := func() bool { return strings.Contains(string(must(os.ReadFile("/proc/self/maps"))), path) }
	copied := must(si.Load(t.Context(), path, &si.Config{Backend: si.BackendCPU}))
	equal(t, mapped(), false)
	copied.Close()
	config := &si.Config{Backend: si.BackendCPU, FileAccess: si.FileAccessMap}
	chat := must(must(si.Load(t.Context(), path, config)).NewChat())
	for event, err := range chat.Send(t.Context(), sampled(1, 20)) {
		runtime.GC()
		if _, ended := must(event, err).(si.End); !ended {
			equal(t, mapped(), true)
		}
	}
	for mapped() {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
}
