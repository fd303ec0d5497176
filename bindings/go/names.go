package sparkinfer

// #include <sparkinfer.h>
import "C"

import "fmt"

func nameOf[T ~int32](value T, names map[T]string) string {
	if name, known := names[value]; known {
		return name
	}
	return fmt.Sprintf("unknown (%d)", int32(value))
}

func (s Status) Error() string {
	return "sparkinfer: " + nameOf(s, map[Status]string{
		ErrInvalidArgument: "invalid argument",
		ErrIO:              "input or output failed",
		ErrBadModel:        "bad model",
		ErrUnsupported:     "unsupported",
		ErrOutOfMemory:     "out of memory",
		ErrDevice:          "device failure",
		ErrContextFull:     "context full",
		ErrTemplate:        "template failure",
		ErrCancelled:       "cancelled",
		ErrNumeric:         "numeric failure",
		ErrBusy:            "busy",
		ErrBufferTooSmall:  "buffer too small",
		ErrInternal:        "internal fault",
		ErrBadChatFile:     "bad chat file",
		ErrStateMismatch:   "saved state does not fit",
		ErrRankFinished:    "this rank has finished",
	})
}

func (b Backend) String() string {
	return nameOf(b, map[Backend]string{
		BackendAuto:   "auto",
		BackendCPU:    "cpu",
		BackendCUDA:   "cuda",
		BackendHIP:    "hip",
		BackendVulkan: "vulkan",
	})
}

func (s PathState) String() string {
	return nameOf(s, map[PathState]string{
		PathStateOff:      "off",
		PathStateActive:   "active",
		PathStateDeclined: "declined",
	})
}

func (r EndReason) String() string {
	return nameOf(r, map[EndReason]string{
		EndNone:        "none",
		EndOfTurn:      "end of turn",
		EndStopString:  "stop string",
		EndTokenLimit:  "token limit",
		EndContextFull: "context full",
		EndCancelled:   "cancelled",
		EndToolCalls:   "tool calls",
		EndWarmed:      "warmed",
	})
}

// String gives the name of one path, such as "epilogue_q8".
func (p Path) String() string {
	if name := C.sparkinfer_path_name(C.uint64_t(p)); name != nil {
		return C.GoString(name)
	}
	return fmt.Sprintf("%#x", uint64(p))
}

// ParsePath gives the kernel path that has this name.
func ParsePath(name string) (Path, error) {
	for path := Path(1); path != 0; path <<= 1 {
		if known := C.sparkinfer_path_name(C.uint64_t(path)); known != nil && C.GoString(known) == name {
			return path, nil
		}
	}
	return 0, fail(ErrInvalidArgument, "unknown kernel path %q", name)
}
