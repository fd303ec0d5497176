package sparkinfer_test

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	si "sparkinfer.invalid/sparkinfer"
)

const (
	root          = "../.."
	toolsTemplate = "../testdata/tools.jinja"
	python        = root + "/.venv/bin/python"
)

var (
	tinyPath string
	// Its weights are random. Its context is so long that a reply without a limit outlasts a test.
	tiny  *si.Model
	hello = []si.Message{{Role: "user", Content: "Hello"}}
)

func TestMain(m *testing.M) {
	folder := must(os.MkdirTemp("", "sparkinfer"))
	defer os.RemoveAll(folder)
	tinyPath = filepath.Join(folder, "tiny.gguf")
	output(python, root+"/tests/tools/synth_gguf.py", "tiny-llama", tinyPath)
	tiny = must(si.Load(context.Background(), tinyPath, &si.Config{Backend: si.BackendCPU, Threads: 1, ContextLength: 65536}))
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func output(name string, arguments ...string) string {
	var diagnostics strings.Builder
	command := exec.Command(name, arguments...)
	command.Stderr = &diagnostics
	text, err := command.Output()
	if err != nil {
		log.Panicf("%s: %v\n%s", name, err, &diagnostics)
	}
	return string(text)
}

// program runs the sparkinfer program, the reference, on the tiny model.
func program(command string, flags ...string) string {
	build := cmp.Or(os.Getenv("SPARKINFER_BUILD"), root+"/build")
	return output(build+"/bin/sparkinfer", append([]string{command, tinyPath, "--backend=cpu", "--threads=1"}, flags...)...)
}

func newChat(t *testing.T) *si.Chat {
	chat := must(tiny.NewChat())
	t.Cleanup(func() { chat.Close() })
	return chat
}

func ask(t *testing.T, chat *si.Chat, request si.Request) si.Result {
	t.Helper()
	result, err := si.Collect(chat.Send(t.Context(), request))
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// untimed gives the parts of a result that are the same in every run.
func untimed(result si.Result) si.Result {
	result.End.PromptTime, result.End.GenerationTime = 0, 0
	return result
}

// sampled asks for a number of tokens, or for ever more with 0.
func sampled(seed uint64, tokens int) si.Request {
	sampling := si.DefaultSampling()
	sampling.Seed = &seed
	return si.Request{Messages: hello, Sampling: sampling, MaxTokens: tokens, IgnoreEnd: true}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

func failsWith(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %v with %q", err, kind, words)
	}
}
