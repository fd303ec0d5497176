package sparkinfer

// #include <sparkinfer.h>
import "C"

import "encoding/json"

type modelPointer = *C.sparkinfer_model

// Model is a loaded model.
type Model struct {
	handle *handle[modelPointer]
}

// Close releases the model. Its chats and contexts go on, and keep the weights until they close.
func (m *Model) Close() error { return m.handle.close() }

// ModelInfo holds a model's main facts.
type ModelInfo struct {
	Architecture   string
	Backend        Backend
	Device         string
	VocabularySize int
	ContextLength  int
	DeviceBytes    uint64 // as in the memory plan, for one context or chat
	HostBytes      uint64
	Capabilities   Capability
	ChatTemplate   string // Jinja source; empty if the model has none
}

// Info gives the model's main facts.
func (m *Model) Info() (ModelInfo, error) {
	return get(m.handle.use, func(model modelPointer) (ModelInfo, error) {
		info := C.sparkinfer_model_info{size: C.sizeof_sparkinfer_model_info}
		err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_model_get_info(model, &info, stored)
		})
		return ModelInfo{
			Architecture:   goText(info.architecture, info.architecture_length),
			Backend:        Backend(info.backend),
			Device:         goText(info.device, info.device_length),
			VocabularySize: int(info.vocabulary_size),
			ContextLength:  int(info.context_length),
			DeviceBytes:    uint64(info.device_bytes),
			HostBytes:      uint64(info.host_bytes),
			Capabilities:   Capability(info.capabilities),
			ChatTemplate:   goText(info.chat_template, info.chat_template_length),
		}, err
	})
}

// PathInfo says whether a model uses a kernel path, and why not.
type PathInfo struct {
	State  PathState
	Reason string
}

// Path gives the state of one kernel path.
func (m *Model) Path(path Path) (PathInfo, error) {
	return get(m.handle.use, func(model modelPointer) (PathInfo, error) {
		info := C.sparkinfer_path_info{size: C.sizeof_sparkinfer_path_info}
		err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_model_get_path(model, C.uint64_t(path), &info, stored)
		})
		return PathInfo{PathState(info.state), goText(info.reason, info.reason_length)}, err
	})
}

// Describe gives the model's facts, its memory plan, and the kernels chosen for width rows.
func (m *Model) Describe(width int) (json.RawMessage, error) {
	var a arguments
	rows := a.uint32(width, "the width")
	if a.err != nil {
		return nil, a.err
	}
	return get(m.handle.use, func(model modelPointer) ([]byte, error) {
		return fetchText(func(text *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_model_describe(model, rows, text, capacity, length, stored)
		})
	})
}

// Tokenize gives the tokens of a text.
func (m *Model) Tokenize(text string, flags TokenizeFlags) ([]int32, error) {
	bytes, length := cText(text)
	return get(m.handle.use, func(model modelPointer) ([]int32, error) {
		return fetchTokens(func(tokens *C.int32_t, capacity C.uint64_t, count *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_tokenize(model, bytes, length, C.uint32_t(flags), tokens, capacity, count, stored)
		})
	})
}

// Detokenize spells tokens, control tokens included. Bytes that are not UTF-8 become U+FFFD.
func (m *Model) Detokenize(tokens []int32) (string, error) {
	ids, count := cTokens(tokens)
	text, err := get(m.handle.use, func(model modelPointer) ([]byte, error) {
		return fetchText(func(text *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_detokenize(model, ids, count, text, capacity, length, stored)
		})
	})
	return string(text), err
}

// TokenBytes gives what a token adds to a text, which may be part of a character.
func (m *Model) TokenBytes(token int32) ([]byte, error) {
	return get(m.handle.use, func(model modelPointer) ([]byte, error) {
		return fetchText(func(bytes *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_token_bytes(model, C.int32_t(token), bytes, capacity, length, stored)
		})
	})
}

// PromptText gives the prompt that a chat would process for this request.
func (m *Model) PromptText(request Request) (string, error) {
	var a arguments
	defer a.Unpin()
	given := request.toC(&a)
	if a.err != nil {
		return "", a.err
	}
	text, err := get(m.handle.use, func(model modelPointer) ([]byte, error) {
		return fetchText(func(text *C.char, capacity C.uint64_t, length *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_prompt_text(model, given, text, capacity, length, stored)
		})
	})
	return string(text), err
}

// PromptTokens gives the tokens of that prompt.
func (m *Model) PromptTokens(request Request) ([]int32, error) {
	var a arguments
	defer a.Unpin()
	given := request.toC(&a)
	if a.err != nil {
		return nil, a.err
	}
	return get(m.handle.use, func(model modelPointer) ([]int32, error) {
		return fetchTokens(func(tokens *C.int32_t, capacity C.uint64_t, count *C.uint64_t, stored failure) C.sparkinfer_status {
			return C.sparkinfer_prompt_tokens(model, given, tokens, capacity, count, stored)
		})
	})
}
