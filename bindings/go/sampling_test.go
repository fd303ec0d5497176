package sparkinfer_test

import (
	"path/filepath"
	"testing"

	si "sparkinfer.invalid/sparkinfer"
)

// loadPublished gives the tiny model's weights in a file that recommends its own sampling.
func loadPublished(t *testing.T) *si.Model {
	path := filepath.Join(t.TempDir(), "published.gguf")
	t.Setenv("PYTHONPATH", root+"/tests/tools")
	output(python, "-c", `
import sys, synth_gguf
model = synth_gguf.build(synth_gguf.preset("tiny-llama", []), None)
sampling = dict(temp=1.5, top_k=7, top_p=0.8, min_p=0.1, penalty_repeat=1.5, penalty_last_n=5)
model.meta |= {f"general.sampling.{name}": value for name, value in sampling.items()}
with open(sys.argv[1], "wb") as file:
    synth_gguf.write(model, file, 1)`, path)
	model := must(si.Load(t.Context(), path, &si.Config{Backend: si.BackendCPU, Threads: 1}))
	t.Cleanup(func() { model.Close() })
	return model
}

func TestEachUnsetSettingIsThePublishers(t *testing.T) {
	chat := must(loadPublished(t).NewChat())
	defer chat.Close()
	reply := func(sampling si.Sampling, change func(*si.Sampling)) string {
		request := sampled(1, 80)
		sampling.Seed = request.Sampling.Seed
		change(&sampling)
		request.Sampling = &sampling
		return ask(t, chat, request).Text
	}
	published := si.Sampling{Temperature: 1.5, TopK: 7, TopP: 0.8, MinP: 0.1, RepetitionPenalty: 1.5, PenaltyWindow: 5}
	unchanged := func(*si.Sampling) {}
	want := reply(published, unchanged)
	equal(t, reply(*si.DefaultSampling(), unchanged), want)

	for name, change := range map[string]func(*si.Sampling){
		"Temperature":   func(s *si.Sampling) { s.Temperature = 0 },
		"TopK":          func(s *si.Sampling) { s.TopK = 0 },
		"TopP":          func(s *si.Sampling) { s.TopP = 0 },
		"MinP":          func(s *si.Sampling) { s.MinP = 0.9 },
		"PenaltyWindow": func(s *si.Sampling) { s.PenaltyWindow = 64 },
	} {
		t.Run(name, func(t *testing.T) {
			got := reply(*si.DefaultSampling(), change)
			equal(t, got, reply(published, change))
			equal(t, got != want, true)
		})
	}
}
