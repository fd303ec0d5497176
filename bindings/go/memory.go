package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"errors"
	"math"
	"runtime"
	"unsafe"
)

// arguments turns Go values into the fields of a C struct. It pins what they point to, as cgo
// requires, and keeps the first error.
type arguments struct {
	runtime.Pinner
	err error
}

func (a *arguments) refuse(format string, values ...any) {
	if a.err == nil {
		a.err = fail(ErrInvalidArgument, format, values...)
	}
}

func (a *arguments) uint32(value int, name string) C.uint32_t {
	if value < 0 || uint64(value) > math.MaxUint32 {
		a.refuse("%s is out of range: %d", name, value)
	}
	return C.uint32_t(value)
}

// optionalText gives null for the empty string.
func (a *arguments) optionalText(value string) (*C.char, C.uint64_t) {
	if value == "" {
		return nil, 0
	}
	return a.text(value)
}

func (a *arguments) text(value string) (*C.char, C.uint64_t) {
	pointer, length := cText(value)
	a.Pin(pointer)
	return pointer, length
}

// texts gives an array of strings, an array of their lengths, and their number.
func (a *arguments) texts(values []string) (**C.char, *C.uint64_t, C.uint64_t) {
	pointers, lengths := make([]*C.char, len(values)), make([]C.uint64_t, len(values))
	for i, value := range values {
		pointers[i], lengths[i] = a.text(value)
	}
	return pinned[*C.char](a, pointers), pinned[C.uint64_t](a, lengths), C.uint64_t(len(values))
}

func pinned[To, From any](a *arguments, values []From) *To {
	if len(values) == 0 {
		return nil
	}
	a.Pin(&values[0])
	return (*To)(unsafe.Pointer(&values[0]))
}

// cText is never null, and may be passed to C as a parameter.
func cText(value string) (*C.char, C.uint64_t) {
	return (*C.char)(unsafe.Pointer(&append([]byte(value), 0)[0])), C.uint64_t(len(value))
}

func cTokens(tokens []int32) (*C.int32_t, C.uint64_t) {
	return (*C.int32_t)(unsafe.SliceData(tokens)), C.uint64_t(len(tokens))
}

func goText(text *C.char, length C.uint64_t) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(text)), length))
}

// filler is a call that fills its caller's buffer.
type filler[T any] func(buffer *T, capacity C.uint64_t, count *C.uint64_t, stored failure) C.sparkinfer_status

func fetch[To, From any](fill filler[From]) ([]To, error) {
	for count := C.uint64_t(16384); ; {
		buffer := make([]To, count)
		err := check(func(stored failure) C.sparkinfer_status {
			return fill((*From)(unsafe.Pointer(&buffer[0])), count, &count, stored)
		})
		if err == nil {
			return append([]To{}, buffer[:count]...), nil
		}
		if !errors.Is(err, ErrBufferTooSmall) {
			return nil, err
		}
	}
}

func fetchText(fill filler[C.char]) ([]byte, error)       { return fetch[byte](fill) }
func fetchTokens(fill filler[C.int32_t]) ([]int32, error) { return fetch[int32](fill) }
