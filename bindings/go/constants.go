package sparkinfer

// #include <sparkinfer.h>
import "C"

// Status is the kind of a failure. Test for one with errors.Is.
type Status int32

const (
	ErrInvalidArgument Status = C.SPARKINFER_ERROR_INVALID_ARGUMENT
	ErrIO              Status = C.SPARKINFER_ERROR_IO
	ErrBadModel        Status = C.SPARKINFER_ERROR_BAD_MODEL
	ErrUnsupported     Status = C.SPARKINFER_ERROR_UNSUPPORTED
	ErrOutOfMemory     Status = C.SPARKINFER_ERROR_OUT_OF_MEMORY
	ErrDevice          Status = C.SPARKINFER_ERROR_DEVICE
	ErrContextFull     Status = C.SPARKINFER_ERROR_CONTEXT_FULL
	ErrTemplate        Status = C.SPARKINFER_ERROR_TEMPLATE
	ErrCancelled       Status = C.SPARKINFER_ERROR_CANCELLED
	ErrNumeric         Status = C.SPARKINFER_ERROR_NUMERIC
	ErrBusy            Status = C.SPARKINFER_ERROR_BUSY
	ErrBufferTooSmall  Status = C.SPARKINFER_ERROR_BUFFER_TOO_SMALL
	ErrInternal        Status = C.SPARKINFER_ERROR_INTERNAL
	ErrBadChatFile     Status = C.SPARKINFER_ERROR_BAD_CHAT_FILE
	ErrStateMismatch   Status = C.SPARKINFER_ERROR_STATE_MISMATCH
	ErrRankFinished    Status = C.SPARKINFER_ERROR_RANK_FINISHED
)

// Backend is a family of devices.
type Backend int32

const (
	BackendAuto   Backend = C.SPARKINFER_BACKEND_AUTO
	BackendCPU    Backend = C.SPARKINFER_BACKEND_CPU
	BackendCUDA   Backend = C.SPARKINFER_BACKEND_CUDA
	BackendHIP    Backend = C.SPARKINFER_BACKEND_HIP
	BackendVulkan Backend = C.SPARKINFER_BACKEND_VULKAN
)

// Split says how several devices share a model.
type Split int32

// With SplitMPI, [Load] on every rank but the first serves that one, then gives ErrRankFinished.
const (
	SplitLayers Split = C.SPARKINFER_SPLIT_LAYERS
	SplitTensor Split = C.SPARKINFER_SPLIT_TENSOR
	SplitMPI    Split = C.SPARKINFER_SPLIT_MPI
)

// FileAccess says how the weights that stay on the host are held. Zero means FileAccessCopy.
// With FileAccessMap, changing a loaded model's file in place gives wrong results or ends the process.
type FileAccess int32

const (
	FileAccessCopy FileAccess = C.SPARKINFER_FILE_ACCESS_COPY
	FileAccessMap  FileAccess = C.SPARKINFER_FILE_ACCESS_MAP
)

// Offload says whether the CPU takes what does not fit on a GPU.
type Offload int32

const (
	OffloadAuto Offload = C.SPARKINFER_OFFLOAD_AUTO
	OffloadNone Offload = C.SPARKINFER_OFFLOAD_NONE
)

// Kernels is a build of a backend's kernels. One that the device lacks is an error.
type Kernels int32

const (
	KernelsBest     Kernels = C.SPARKINFER_KERNELS_BEST
	KernelsPortable Kernels = C.SPARKINFER_KERNELS_PORTABLE
	KernelsAVX2     Kernels = C.SPARKINFER_KERNELS_AVX2
	KernelsAVX512   Kernels = C.SPARKINFER_KERNELS_AVX512
)

// KVType is how the attention cache is stored.
type KVType int32

const (
	KVF16 KVType = C.SPARKINFER_KV_F16
	KVQ8  KVType = C.SPARKINFER_KV_Q8
)

// Quantize is the type that matrices stored as floats take while loading.
type Quantize int32

const (
	QuantizeNone  Quantize = C.SPARKINFER_QUANTIZE_NONE
	QuantizeQ8_0  Quantize = C.SPARKINFER_QUANTIZE_Q8_0
	QuantizeQ4_K  Quantize = C.SPARKINFER_QUANTIZE_Q4_K
	QuantizeMQ4V2 Quantize = C.SPARKINFER_QUANTIZE_MQ4V2
)

// Draft is the source of guessed tokens.
type Draft int32

const (
	DraftNone  Draft = C.SPARKINFER_DRAFT_NONE
	DraftMTP   Draft = C.SPARKINFER_DRAFT_MTP
	DraftNgram Draft = C.SPARKINFER_DRAFT_NGRAM
	DraftModel Draft = C.SPARKINFER_DRAFT_MODEL
)

// Path is a kernel path, or several joined with |.
type Path uint64

const (
	PathEpilogueQ8       Path = C.SPARKINFER_PATH_EPILOGUE_Q8
	PathActivationMemo   Path = C.SPARKINFER_PATH_ACTIVATION_MEMO
	PathMoEDeviceTilemap Path = C.SPARKINFER_PATH_MOE_DEVICE_TILEMAP
	PathExactShapeGateup Path = C.SPARKINFER_PATH_EXACT_SHAPE_GATEUP
	PathPrefillInt8      Path = C.SPARKINFER_PATH_PREFILL_INT8
	PathPrefillFP8       Path = C.SPARKINFER_PATH_PREFILL_FP8
	PathMoEPreparedA8W4  Path = C.SPARKINFER_PATH_MOE_PREPARED_A8W4
	PathPrefillFP4       Path = C.SPARKINFER_PATH_PREFILL_FP4
)

// PathState says whether a loaded model uses a kernel path.
type PathState int32

const (
	PathStateOff      PathState = C.SPARKINFER_PATH_STATE_OFF
	PathStateActive   PathState = C.SPARKINFER_PATH_STATE_ACTIVE
	PathStateDeclined PathState = C.SPARKINFER_PATH_STATE_DECLINED
)

// TokenizeFlags add the model's BOS token, and turn the spellings of control tokens into those.
type TokenizeFlags uint32

const (
	TokenizeAddBOS       TokenizeFlags = C.SPARKINFER_TOKENIZE_ADD_BOS
	TokenizeParseControl TokenizeFlags = C.SPARKINFER_TOKENIZE_PARSE_CONTROL
)

// Think turns reasoning on or off, where the model's template allows.
type Think int32

const (
	ThinkDefault Think = C.SPARKINFER_THINK_DEFAULT
	ThinkOn      Think = C.SPARKINFER_THINK_ON
	ThinkOff     Think = C.SPARKINFER_THINK_OFF
)

// ToolChoice says whether the reply may, must not or must call a tool.
type ToolChoice int32

const (
	ToolChoiceAuto     ToolChoice = C.SPARKINFER_TOOL_CHOICE_AUTO
	ToolChoiceNone     ToolChoice = C.SPARKINFER_TOOL_CHOICE_NONE
	ToolChoiceRequired ToolChoice = C.SPARKINFER_TOOL_CHOICE_REQUIRED
)

// EndReason says why a reply ended.
type EndReason int32

const (
	EndNone        EndReason = C.SPARKINFER_END_NONE
	EndOfTurn      EndReason = C.SPARKINFER_END_OF_TURN
	EndStopString  EndReason = C.SPARKINFER_END_STOP_STRING
	EndTokenLimit  EndReason = C.SPARKINFER_END_TOKEN_LIMIT
	EndContextFull EndReason = C.SPARKINFER_END_CONTEXT_FULL
	EndCancelled   EndReason = C.SPARKINFER_END_CANCELLED
	EndToolCalls   EndReason = C.SPARKINFER_END_TOOL_CALLS
	EndWarmed      EndReason = C.SPARKINFER_END_WARMED
)

// MaxTopLogprobs is the limit of [Request.TopLogprobs].
const MaxTopLogprobs = C.SPARKINFER_MAX_TOP_LOGPROBS
