package sparkinfer_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	si "sparkinfer.invalid/sparkinfer"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	equal(t, os.WriteFile(path, []byte(text), 0o600), nil)
	return path
}

func TestOllamaNames(t *testing.T) {
	home := t.TempDir()
	store := filepath.Join(home, ".ollama/models")
	for name, contents := range map[string][]byte{
		"blobs/sha256-0a": must(os.ReadFile(tinyPath)),
		"manifests/registry.ollama.ai/library/tiny/latest": []byte(
			`{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:0a"}]}`),
	} {
		path := filepath.Join(store, name)
		equal(t, os.MkdirAll(filepath.Dir(path), 0o700), nil)
		equal(t, os.WriteFile(path, contents, 0o600), nil)
	}
	t.Setenv("HOME", home)
	t.Setenv("OLLAMA_MODELS", "")
	config := si.Config{Backend: si.BackendCPU, Threads: 1}
	equal(t, must(si.PlanMemory("ollama:tiny", &config)), must(si.PlanMemory(tinyPath, &config)))

	t.Setenv("HOME", "")
	t.Setenv("OLLAMA_MODELS", store)
	must(si.Load(t.Context(), "ollama:tiny", &config)).Close()
	config.Draft, config.DraftPath = si.DraftModel, "ollama:other"
	failsWith(t, errOf(si.Load(t.Context(), tinyPath, &config)), si.ErrIO, "Ollama has no model 'other'")
}

func TestTheMemoryPlanIsThatOfTheLoadedModel(t *testing.T) {
	config := si.Config{Backend: si.BackendCPU, Threads: 1, Devices: []int{0, 0}, Split: si.SplitLayers}
	model := must(si.Load(t.Context(), tinyPath, &config))
	defer model.Close()
	plan := must(si.PlanMemory(tinyPath, &config))
	equal(t, plan.Fits, true)
	equal(t, plan.DeviceBytes, must(model.Info()).DeviceBytes)
	config.MemoryBudget = 4096
	plan = must(si.PlanMemory(tinyPath, &config))
	equal(t, plan.Fits, false)
	equal(t, plan.AvailableBytes, config.MemoryBudget)
}

func TestFactsAreThePrograms(t *testing.T) {
	path := must(si.ParsePath("epilogue_q8"))
	config := si.Config{Backend: si.BackendCPU, Threads: 1, ContextLength: 96, KVType: si.KVQ8, DisablePaths: path}
	model := must(si.Load(t.Context(), tinyPath, &config))
	defer model.Close()
	var got, want map[string]any
	equal(t, json.Unmarshal(must(model.Describe(1)), &got), nil)
	equal(t, json.Unmarshal([]byte(program("info", "--context=96", "--kv=q8", "--disable="+path.String(), "--json")), &want), nil)
	equal(t, got, want)
	equal(t, must(model.Info()), si.ModelInfo{
		Architecture: "llama", Backend: si.BackendCPU, Device: want["device"].(string), VocabularySize: 512, ContextLength: 96,
		DeviceBytes: uint64(want["device_bytes"].(float64)), HostBytes: uint64(want["host_bytes"].(float64)),
		ChatTemplate: must(tiny.Info()).ChatTemplate,
	})
	equal(t, must(model.Path(si.PathEpilogueQ8)).State, si.PathStateOff)
	equal(t, must(model.Path(si.PathActivationMemo)).State, si.PathStateActive)
}

func TestTextWithNULsThatOutgrowsTheFirstBuffer(t *testing.T) {
	text := strings.Repeat("a\x00b é😀\r\n", 4000)
	tokens := must(tiny.Tokenize(text, 0))
	equal(t, strings.Trim(fmt.Sprint(tokens), "[]"), strings.TrimSpace(program("tokenize", "--file", writeFile(t, text))))
	equal(t, must(tiny.Detokenize(tokens)), text)
	equal(t, must(tiny.Tokenize("", 0)), []int32{})
	equal(t, must(tiny.Detokenize(nil)), "")
	var joined []byte
	for _, token := range must(tiny.Tokenize("é😀", 0)) {
		joined = append(joined, must(tiny.TokenBytes(token))...)
	}
	equal(t, string(joined), "é😀")
}

func TestPrompts(t *testing.T) {
	text := "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
	equal(t, must(tiny.PromptText(si.Request{Messages: hello})), text)
	equal(t, must(tiny.PromptTokens(si.Request{RawText: text})), must(tiny.Tokenize(text, si.TokenizeParseControl)))
	equal(t, must(tiny.PromptText(si.Request{
		Messages: hello, Think: si.ThinkOff, Tools: []si.Tool{{Name: "f"}},
		ChatTemplate: "{{ enable_thinking }} {{ tools[0].function.name }}",
	})), "False f")
}

func TestLogitsAreThePrograms(t *testing.T) {
	tokens := []int32{3, 1, 4, 1, 5}
	out := writeFile(t, "")
	program("logits", "--tokens", writeFile(t, fmt.Sprint(3, 1, 4, 1, 5)), "--out", out)
	want := make([]float32, 5*512)
	must(binary.Decode(must(os.ReadFile(out)), binary.LittleEndian, want))

	sequence := must(tiny.NewContext())
	defer sequence.Close()
	equal(t, len(must(sequence.Eval(t.Context(), tokens[:2], 0))), 0)
	equal(t, must(sequence.Eval(t.Context(), tokens[2:], 2)), [][]float32{want[3*512 : 4*512], want[4*512:]})
	equal(t, must(sequence.Length()), 5)
	equal(t, sequence.Reset(), nil)
	best := int32(slices.Index(want[4*512:], slices.Max(want[4*512:])))
	equal(t, must(sequence.Generate(t.Context(), tokens, 1, &si.Sampling{})), []int32{best})
	biased := &si.Sampling{LogitBias: map[int32]float32{7: 1000, 8: -1000}}
	equal(t, must(sequence.Generate(t.Context(), tokens, 2, biased)), []int32{7, 7})
	stages := must(sequence.Profile(t.Context(), tokens))
	equal(t, slices.ContainsFunc(stages, func(s si.Stage) bool { return s.Name != "" && s.Kernel != "" && s.Bytes > 0 }), true)
}

func TestProgressAndLog(t *testing.T) {
	var logged bytes.Buffer
	var last [2]uint64
	model := must(si.Load(t.Context(), tinyPath, &si.Config{
		Logger:   slog.New(slog.NewTextHandler(&logged, nil)),
		Progress: func(done, total uint64) { last = [2]uint64{done, total} },
	}))
	defer model.Close()
	equal(t, last[0] == last[1] && last[0] > 0, true)
	equal(t, strings.Contains(logged.String(), `level=INFO msg="using `), true)
}

func TestDevices(t *testing.T) {
	cpu := must(si.ListDevices(nil))[0]
	equal(t, cpu.Backend == si.BackendCPU && cpu.Available && cpu.Name != "" && cpu.TotalBytes >= cpu.FreeBytes, true)
}

func TestSelftest(t *testing.T) {
	config := &si.Config{Backend: si.BackendCPU}
	equal(t, errors.Is(errOf(si.SelftestOnly(config, "nothing")), si.ErrInvalidArgument), true)
	checks := must(si.SelftestOnly(config, "^norm/"))
	equal(t, len(checks) > 0, true)
	for _, check := range checks {
		if !check.Passed || !strings.HasPrefix(check.Name, "norm/") {
			t.Errorf("%+v", check)
		}
	}
}

func TestBadInput(t *testing.T) {
	load := func(path string, config si.Config) error { return errOf(si.Load(t.Context(), path, &config)) }
	var detail *si.Error
	equal(t, errors.As(load("absent.gguf", si.Config{}), &detail), true)
	failsWith(t, detail, si.ErrIO, "absent.gguf")
	failsWith(t, load("go.mod", si.Config{}), si.ErrBadModel, "go.mod")
	failsWith(t, load(tinyPath+"\x00", si.Config{}), si.ErrInvalidArgument, "NUL")
	failsWith(t, load(tinyPath, si.Config{Threads: 1<<32 + 1}), si.ErrInvalidArgument, "Threads")
	failsWith(t, load(tinyPath, si.Config{Devices: []int{-1}}), si.ErrInvalidArgument, "index")
	failsWith(t, load(tinyPath, si.Config{MemoryBudget: 1}), si.ErrOutOfMemory, "budget")
	failsWith(t, errOf(si.ParsePath("fast")), si.ErrInvalidArgument, `"fast"`)
	failsWith(t, errOf(tiny.Describe(-1)), si.ErrInvalidArgument, "width")

	sequence := must(tiny.NewContext())
	defer sequence.Close()
	one := []int32{1}
	failsWith(t, errOf(sequence.Eval(t.Context(), []int32{512}, 1)), si.ErrInvalidArgument, "512")
	failsWith(t, errOf(sequence.Eval(t.Context(), one, -1)), si.ErrInvalidArgument, "logitRows")
	failsWith(t, errOf(sequence.Eval(t.Context(), one, math.MaxInt)), si.ErrInvalidArgument, "logitRows")
	failsWith(t, errOf(sequence.Generate(t.Context(), one, math.MaxInt, nil)), si.ErrContextFull, "count")
	equal(t, must(sequence.Length()), 0)
}
