package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"cmp"
	"maps"
	"slices"
)

// Sampling says how tokens are chosen. A nil *Sampling is [DefaultSampling]. A setting that is
// zero is off, so the zero value takes the likeliest token.
type Sampling struct {
	Temperature       float32
	TopK              int
	TopP              float32
	MinP              float32
	RepetitionPenalty float32
	PresencePenalty   float32
	FrequencyPenalty  float32
	PenaltyWindow     int               // the latest tokens that RepetitionPenalty sees; 0 is the model's default
	Seed              *uint64           // nil is random
	LogitBias         map[int32]float32 // minus infinity bans a token
}

// Unset, as the value of a setting of [Sampling], takes the model's default.
const Unset = C.SPARKINFER_UNSET

// DefaultSampling gives a Sampling whose settings are all [Unset], to be changed.
func DefaultSampling() *Sampling {
	return &Sampling{
		Temperature: Unset, TopK: Unset, TopP: Unset, MinP: Unset,
		RepetitionPenalty: Unset, PresencePenalty: Unset, FrequencyPenalty: Unset,
	}
}

// Sampling gives the values that the model takes for settings that are [Unset].
func (m *Model) Sampling() (Sampling, error) {
	return get(m.handle.use, func(model modelPointer) (Sampling, error) {
		sampling := C.sparkinfer_sampling{size: C.sizeof_sparkinfer_sampling}
		err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_model_get_sampling(model, &sampling, stored)
		})
		return Sampling{
			Temperature:       float32(sampling.temperature),
			TopK:              int(sampling.top_k),
			TopP:              float32(sampling.top_p),
			MinP:              float32(sampling.min_p),
			RepetitionPenalty: float32(sampling.repetition_penalty),
			PresencePenalty:   float32(sampling.presence_penalty),
			FrequencyPenalty:  float32(sampling.frequency_penalty),
			PenaltyWindow:     int(sampling.penalty_window),
		}, err
	})
}

func (s *Sampling) toC(a *arguments) *C.sparkinfer_sampling {
	if s == nil {
		return nil
	}
	sampling := new(C.sparkinfer_sampling)
	C.sparkinfer_sampling_init(sampling, C.sizeof_sparkinfer_sampling)
	a.Pin(sampling)
	sampling.temperature = C.float(s.Temperature)
	sampling.top_k = a.uint32(s.TopK, "TopK")
	sampling.top_p = C.float(cmp.Or(s.TopP, 1))
	sampling.min_p = C.float(s.MinP)
	sampling.repetition_penalty = C.float(cmp.Or(s.RepetitionPenalty, 1))
	sampling.presence_penalty = C.float(s.PresencePenalty)
	sampling.frequency_penalty = C.float(s.FrequencyPenalty)
	if s.PenaltyWindow != 0 {
		sampling.penalty_window = C.uint64_t(a.uint32(s.PenaltyWindow, "PenaltyWindow"))
	}
	sampling.seed = C.SPARKINFER_RANDOM_SEED
	if s.Seed != nil {
		sampling.seed = C.uint64_t(*s.Seed)
	}

	tokens := slices.Sorted(maps.Keys(s.LogitBias))
	values := make([]float32, len(tokens))
	for i, token := range tokens {
		values[i] = s.LogitBias[token]
	}
	sampling.bias_tokens = pinned[C.int32_t](a, tokens)
	sampling.bias_values = pinned[C.float](a, values)
	sampling.bias_count = C.uint64_t(len(tokens))
	return sampling
}
