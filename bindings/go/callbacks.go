package sparkinfer

/*
#include <sparkinfer.h>
#include <stdlib.h>

void sparkinferGoLog(void*, int32_t, char*, uint64_t);
int32_t sparkinferGoProgress(void*, uint64_t, uint64_t);
void sparkinferGoReport(void*, void*);
*/
import "C"

import (
	"context"
	"log/slog"
	"runtime/cgo"
	"sync/atomic"
	"unsafe"
)

var (
	logCallback      = C.sparkinfer_log_callback(C.sparkinferGoLog)
	progressCallback = C.sparkinfer_progress_callback(C.sparkinferGoProgress)
	deviceCallback   = C.sparkinfer_device_callback(C.sparkinferGoReport)
	checkCallback    = C.sparkinfer_check_callback(C.sparkinferGoReport)
	stageCallback    = C.sparkinfer_stage_callback(C.sparkinferGoReport)
)

// newUser gives a callback's `user` pointer. It is C memory, so the library may keep it.
func newUser(value any) unsafe.Pointer {
	user := C.malloc(C.size_t(unsafe.Sizeof(cgo.Handle(0))))
	*(*cgo.Handle)(user) = cgo.NewHandle(value)
	return user
}

func freeUser(user unsafe.Pointer) {
	(*cgo.Handle)(user).Delete()
	C.free(user)
}

// logSink lives until a model and all its chats and contexts are freed. Nil logs nothing.
type logSink struct {
	user    unsafe.Pointer
	holders atomic.Int64
}

func newLogSink(logger *slog.Logger) *logSink {
	if logger == nil {
		return nil
	}
	sink := &logSink{user: newUser(logger)}
	sink.retain()
	return sink
}

func (s *logSink) retain() {
	if s != nil {
		s.holders.Add(1)
	}
}

func (s *logSink) release() {
	if s != nil && s.holders.Add(-1) == 0 {
		freeUser(s.user)
	}
}

//export sparkinferGoLog
func sparkinferGoLog(user unsafe.Pointer, level C.int32_t, text *C.char, length C.uint64_t) {
	// A panic must not unwind through the library, and its threads have no caller to give one to.
	defer func() { _ = recover() }()
	severity := slog.LevelError
	switch level {
	case C.SPARKINFER_LOG_DEBUG:
		severity = slog.LevelDebug
	case C.SPARKINFER_LOG_INFO:
		severity = slog.LevelInfo
	case C.SPARKINFER_LOG_WARNING:
		severity = slog.LevelWarn
	case C.SPARKINFER_LOG_ERROR:
		severity = slog.LevelError
	}
	(*cgo.Handle)(user).Value().(*slog.Logger).Log(context.Background(), severity, goText(text, length))
}

type progressFunc = func(done, total uint64) (goOn bool)

//export sparkinferGoProgress
func sparkinferGoProgress(user unsafe.Pointer, done, total C.uint64_t) C.int32_t {
	if (*cgo.Handle)(user).Value().(progressFunc)(uint64(done), uint64(total)) {
		return 0
	}
	return 1
}

//export sparkinferGoReport
func sparkinferGoReport(user, item unsafe.Pointer) {
	(*cgo.Handle)(user).Value().(func(unsafe.Pointer))(item)
}

// collect gathers the structs that a call reports through its callback.
func collect[From, To any](read func(*From) To, call func(unsafe.Pointer, failure) C.sparkinfer_status) ([]To, error) {
	var items []To
	user := newUser(func(item unsafe.Pointer) { items = append(items, read((*From)(item))) })
	defer freeUser(user)
	err := check(func(stored failure) C.sparkinfer_status { return call(user, stored) })
	return items, err
}
