package sparkinfer

// #include <sparkinfer.h>
import "C"

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
	"unsafe"
)

type contextPointer = *C.sparkinfer_context

// Context is a sequence of tokens, with no template. Its calls run one at a time.
type Context struct {
	handle *handle[contextPointer]
	model  ModelInfo
}

func cancelContext(pointer contextPointer) { C.sparkinfer_context_cancel(pointer) }

// NewContext gives an empty context.
func (m *Model) NewContext() (*Context, error) {
	info, err := m.Info()
	if err != nil {
		return nil, err
	}
	return get(m.handle.use, func(model modelPointer) (*Context, error) {
		var pointer contextPointer
		if err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_context_create(model, &pointer, stored)
		}); err != nil {
			return nil, err
		}
		free := func(pointer contextPointer) { C.sparkinfer_context_free(pointer) }
		return &Context{newHandle(pointer, m.handle.logs, free, cancelContext), info}, nil
	})
}

// Close releases the context. A call in progress gives ErrClosed.
func (c *Context) Close() error { return c.handle.close() }

// Eval appends tokens, and gives one row of logits for each of the last logitRows of them.
func (c *Context) Eval(ctx context.Context, tokens []int32, logitRows int) ([][]float32, error) {
	if logitRows > len(tokens) {
		return nil, fail(ErrInvalidArgument, "logitRows is %d, but there are %d tokens", logitRows, len(tokens))
	}
	if err := c.requireRoom(logitRows, "logitRows"); err != nil {
		return nil, err
	}
	ids, count := cTokens(tokens)
	width := c.model.VocabularySize
	logits := make([]float32, logitRows*width)
	if err := c.run(ctx, func(pointer contextPointer) error {
		return check(func(stored failure) C.sparkinfer_status {
			floats := (*C.float)(unsafe.SliceData(logits))
			return C.sparkinfer_context_eval(pointer, ids, count, C.uint64_t(logitRows), floats, C.uint64_t(len(logits)), stored)
		})
	}); err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(logits, width)), nil
}

// Generate appends tokens, and then samples count more, going past end tokens. The last one is
// not yet appended: pass it in to continue.
func (c *Context) Generate(ctx context.Context, tokens []int32, count int, sampling *Sampling) ([]int32, error) {
	var a arguments
	defer a.Unpin()
	settings := sampling.toC(&a)
	if err := cmp.Or(a.err, c.requireRoom(count, "count")); err != nil {
		return nil, err
	}
	generated := make([]int32, count)
	if err := c.run(ctx, func(pointer contextPointer) error {
		return check(func(stored failure) C.sparkinfer_status {
			ids, length := cTokens(tokens)
			results, wanted := cTokens(generated)
			return C.sparkinfer_context_generate(pointer, ids, length, settings, results, wanted, stored)
		})
	}); err != nil {
		return nil, err
	}
	return generated, nil
}

// Stage is one launch, or parallel step, of a pass.
type Stage struct {
	Name     string
	Kernel   string
	Bytes    uint64 // the bytes of weights and state that the stage reads
	Duration time.Duration
}

func readStage(stage *C.sparkinfer_stage) Stage {
	return Stage{
		Name:     goText(stage.name, stage.name_length),
		Kernel:   goText(stage.kernel, stage.kernel_length),
		Bytes:    uint64(stage.bytes),
		Duration: time.Duration(float64(stage.seconds) * float64(time.Second)),
	}
}

// Profile appends tokens as one pass, and times its stages.
func (c *Context) Profile(ctx context.Context, tokens []int32) (stages []Stage, err error) {
	ids, count := cTokens(tokens)
	err = c.run(ctx, func(pointer contextPointer) (err error) {
		stages, err = collect(readStage, func(user unsafe.Pointer, stored failure) C.sparkinfer_status {
			return C.sparkinfer_context_profile(pointer, ids, count, stageCallback, user, stored)
		})
		return err
	})
	return stages, err
}

// Length gives the number of tokens held. A failed or cancelled call may have appended some.
func (c *Context) Length() (int, error) {
	return get(c.handle.useAlone, func(pointer contextPointer) (int, error) {
		var length C.uint64_t
		err := check(func(stored failure) C.sparkinfer_status {
			return C.sparkinfer_context_length(pointer, &length, stored)
		})
		return int(length), err
	})
}

// Reset empties the context.
func (c *Context) Reset() error {
	return c.handle.useAlone(func(pointer contextPointer) error {
		return check(func(stored failure) C.sparkinfer_status { return C.sparkinfer_context_reset(pointer, stored) })
	})
}

// requireRoom refuses a result before memory is taken for it.
func (c *Context) requireRoom(count int, name string) error {
	switch {
	case c.handle == nil:
		return ErrClosed
	case count < 0:
		return fail(ErrInvalidArgument, "%s is out of range: %d", name, count)
	case count > c.model.ContextLength:
		return fail(ErrContextFull, "%s is %d, but the context holds %d", name, count, c.model.ContextLength)
	}
	return nil
}

// run cancels call when ctx ends, and never the call after it.
func (c *Context) run(ctx context.Context, call func(contextPointer) error) error {
	return c.handle.useAlone(func(pointer contextPointer) error {
		if ctx.Err() != nil {
			return cancelled(ctx)
		}
		returned := make(chan struct{})
		stop := whenDone(ctx, func() {
			for {
				cancelContext(pointer)
				select {
				case <-returned:
					return
				case <-time.After(cancelPeriod):
				}
			}
		})
		err := call(pointer)
		close(returned)
		stop()
		switch {
		case !errors.Is(err, ErrCancelled):
			return err
		case ctx.Err() != nil:
			return cancelled(ctx)
		}
		return ErrClosed
	})
}

// whenDone runs cancel when ctx ends. Once stop returns, cancel is not running and never will.
func whenDone(ctx context.Context, cancel func()) (stop func()) {
	finished := make(chan struct{})
	prevent := context.AfterFunc(ctx, func() {
		defer close(finished)
		cancel()
	})
	return func() {
		if !prevent() {
			<-finished
		}
	}
}
