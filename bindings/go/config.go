package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"log/slog"
	"time"
)

// Config says how a model is loaded. Nil, or the zero of any field, is the default.
type Config struct {
	Backend          Backend
	Devices          []int // indices within the backend; none means its best device
	Split            Split
	Offload          Offload
	FileAccess       FileAccess
	Chats            int           // how many chats and contexts are sure to have memory
	RankTimeout      time.Duration // how long an MPI rank waits for the others
	Kernels          Kernels
	Threads          int
	ContextLength    int
	MemoryBudget     uint64 // bytes on each device
	CheckpointBudget uint64 // host bytes for each chat's checkpoints
	KVType           KVType
	Quantize         Quantize
	EnablePaths      Path
	DisablePaths     Path
	Draft            Draft
	DraftPath        string // for DraftModel
	DraftWidth       int    // drafts in a round plus one; 0 adapts
	VocabularyOnly   bool   // tokenizer and template, with no weights and no device
	ModuleDirectory  string
	CacheDirectory   string // where a backend may keep compiled pipelines

	// Logger is called from the library's threads, and must not call this package.
	Logger *slog.Logger
	// Progress is called on the goroutine that called Load.
	Progress func(doneBytes, totalBytes uint64)
}

// with gives body the C struct, and the sink that its log goes to.
func (c *Config) with(body func(*C.sparkinfer_config, *logSink) error) error {
	if c == nil {
		c = &Config{}
	}
	draftPath, err := localPath(c.DraftPath)
	if err != nil {
		return err
	}
	var a arguments
	defer a.Unpin()
	config := new(C.sparkinfer_config)
	C.sparkinfer_config_init(config, C.sizeof_sparkinfer_config)

	devices := make([]C.uint32_t, len(c.Devices))
	for i, index := range c.Devices {
		devices[i] = a.uint32(index, "a device's index")
	}
	config.backend = C.int32_t(c.Backend)
	config.devices = pinned[C.uint32_t](&a, devices)
	config.device_count = a.uint32(len(devices), "the number of devices")
	config.split = C.int32_t(c.Split)
	config.file_access = C.int32_t(c.FileAccess)
	config.offload = C.int32_t(c.Offload)
	config.chats = a.uint32(c.Chats, "Chats")
	config.rank_timeout_ms = a.uint32(int(c.RankTimeout.Milliseconds()), "RankTimeout")
	config.kernels = C.int32_t(c.Kernels)
	config.threads = a.uint32(c.Threads, "Threads")
	config.context_length = a.uint32(c.ContextLength, "ContextLength")
	config.memory_budget = C.uint64_t(c.MemoryBudget)
	config.checkpoint_budget = C.uint64_t(c.CheckpointBudget)
	config.kv_type = C.int32_t(c.KVType)
	config.quantize = C.int32_t(c.Quantize)
	config.enable_paths = C.uint64_t(c.EnablePaths)
	config.disable_paths = C.uint64_t(c.DisablePaths)
	config.draft = C.int32_t(c.Draft)
	config.draft_path, config.draft_path_length = a.optionalText(draftPath)
	config.draft_width = a.uint32(c.DraftWidth, "DraftWidth")
	config.module_directory, config.module_directory_length = a.optionalText(c.ModuleDirectory)
	config.cache_directory, config.cache_directory_length = a.optionalText(c.CacheDirectory)
	if c.VocabularyOnly {
		config.vocabulary_only = 1
	}
	if a.err != nil {
		return a.err
	}

	logs := newLogSink(c.Logger)
	defer logs.release()
	if logs != nil {
		config.log, config.log_user = logCallback, logs.user
	}
	return body(config, logs)
}
