package sparkinfer

import (
	"runtime"
	"sync"
	"time"
)

// A cancel that comes just before its call begins is lost, so it is repeated.
const cancelPeriod = 2 * time.Millisecond

// handle owns a C handle, which it frees once, and never during a call on it.
type handle[P any] struct {
	*guarded[P]
	turn sync.Mutex // held during the calls that the library takes one at a time
	logs *logSink
}

// guarded is apart from handle so that it can outlive it, for the cleanup.
type guarded[P any] struct {
	pointer P
	free    func(P)
	cancel  func(P)

	mutex  sync.Mutex
	closed bool
	calls  int
	freed  sync.Once
}

func newHandle[P any](pointer P, logs *logSink, free, cancel func(P)) *handle[P] {
	logs.retain()
	h := &handle[P]{logs: logs, guarded: &guarded[P]{pointer: pointer, cancel: cancel}}
	h.free = func(pointer P) {
		free(pointer)
		logs.release()
	}
	runtime.AddCleanup(h, func(g *guarded[P]) { go g.release() }, h.guarded)
	return h
}

// use gives body the pointer, which stays valid until it returns.
func (h *handle[P]) use(body func(P) error) error {
	if h == nil || !h.enter() {
		return ErrClosed
	}
	defer runtime.KeepAlive(h)
	defer h.leave()
	return body(h.pointer)
}

func (h *handle[P]) useAlone(body func(P) error) error {
	if h == nil {
		return ErrClosed
	}
	h.turn.Lock()
	defer h.turn.Unlock()
	return h.use(body)
}

// signal is for the calls that mean nothing once the handle is closed.
func (h *handle[P]) signal(call func(P)) {
	_ = h.use(func(pointer P) error {
		call(pointer)
		return nil
	})
}

func (h *handle[P]) close() error {
	if h != nil {
		h.release()
	}
	return nil
}

func (g *guarded[P]) enter() bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if !g.closed {
		g.calls++
	}
	return !g.closed
}

func (g *guarded[P]) leave() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.calls--
}

func (g *guarded[P]) isClosed() bool {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.closed
}

func (g *guarded[P]) refuseCalls() (idle bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.closed = true
	return g.calls == 0
}

func (g *guarded[P]) release() {
	g.freed.Do(func() {
		for !g.refuseCalls() {
			g.cancel(g.pointer)
			time.Sleep(cancelPeriod)
		}
		g.free(g.pointer)
	})
}

// get is use or useAlone, for a body that has a result.
func get[P, T any](use func(func(P) error) error, body func(P) (T, error)) (result T, err error) {
	err = use(func(pointer P) (err error) {
		result, err = body(pointer)
		return err
	})
	return result, err
}
