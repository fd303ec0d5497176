package sparkinfer

// #include <sparkinfer.h>
import "C"

// Status is the kind of a failure. Test for one with errors.Is.
type Status int32

// Backend is a family of devices.
type Backend int32

// Split says how several devices share a model. With SplitMPI, [Load] on every rank but the first
// serves that one, then gives ErrRankFinished.
type Split int32

// FileAccess says how the weights that stay on the host are held. Zero means FileAccessCopy.
// With FileAccessMap, changing a loaded model's file in place gives wrong results or ends the process.
type FileAccess int32

// Offload says whether the CPU takes what does not fit on a GPU.
type Offload int32

// Kernels is a build of a backend's kernels. One that the device lacks is an error.
type Kernels int32

// KVType is how the attention cache is stored.
type KVType int32

// Quantize is the type that matrices stored as floats take while loading.
type Quantize int32

// Draft is the source of guessed tokens.
type Draft int32

// Path is a kernel path, or several joined with |.
type Path uint64

// PathState says whether a loaded model uses a kernel path.
type PathState int32

// Capability is something that a model can be asked for, or several joined with |.
type Capability uint64

// TokenizeFlags add the model's BOS token, and turn the spellings of control tokens into those.
type TokenizeFlags uint32

// Think turns reasoning on or off, where the model's template allows.
type Think int32

// ToolChoice says whether the reply may, must not or must call a tool.
type ToolChoice int32

// EndReason says why a reply ended.
type EndReason int32

// MaxTopLogprobs is the limit of [Request.TopLogprobs].
const MaxTopLogprobs = C.SPARKINFER_MAX_TOP_LOGPROBS
